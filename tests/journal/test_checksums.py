"""Checksums detect damage, even if the damaged bytes are still a valid value."""

from contextlib import closing
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple
from typer.testing import CliRunner

from sagacity import CorruptRecord, DeadLettered, Projector, Rejected, handles
from sagacity.cli import app
from sagacity.domains.bank import COMPONENTS, Account, Deposit, OpenAccount, SendMoney
from sagacity.journal.opening import open_store
from sagacity.journal.records import (
    TABLES,
    EventRow,
    InboxRow,
    JournalRow,
    Outcome,
    SnapshotRow,
    decode_message,
    encode_message,
)
from sagacity.journal.sql import key_of, placeholders
from sagacity.model import ASK, Message
from tests.logbook import PATIENCE, Write, Written, answers, eventually, logbook, running
from tests.testing.search import quick

Log = logbook()


def damage(store, kind, field, change):
    with closing(open_store(store)) as opened, opened.transaction() as tx:
        (rows,) = tx.session.sql.pages(kind)
        before = [getattr(row, field) for row in rows]
        for row in rows:
            setattr(row, field, change(getattr(row, field)))
        assert [getattr(row, field) for row in rows] != before
        for row in rows:
            key = astuple(row)[: TABLES[kind][1]]
            where = f"({key_of(kind)}) = ({placeholders(key, 2)})"
            sql = f"UPDATE {TABLES[kind][0]} SET {field} = $1 WHERE {where}"
            tx.session.sql.run(sql, [getattr(row, field), *key])
        tx.wrote = True


def one_to_nine(stored):
    return stored.replace(b"1099", b"9099")


@pytest.fixture
def bank(store):
    with running(store, *COMPONENTS, snapshot_every=1) as runtime:
        runtime.ref(Account, "a").ask(OpenAccount("Ann", Decimal(1099)), command_id="open")
        runtime.ref(Account, "b").ask(OpenAccount("Ben"))
    return store


@pytest.mark.parametrize(
    ("field", "change"), [("state", one_to_nine), ("next_sequence", (2).__add__)]
)
def test_a_damaged_snapshot_is_ignored(bank, field, change):
    damage(bank, SnapshotRow, field, change)

    with running(bank, *COMPONENTS) as runtime:
        receipt = runtime.ref(Account, "a").ask(Deposit(Decimal(1)))
        assert (receipt.next_sequence, runtime.ref(Account, "a").state().balance) == (2, 1100)


def test_a_damaged_event_stops_its_own_root_and_no_other(bank):
    damage(bank, SnapshotRow, "fingerprint", str.upper)
    damage(bank, EventRow, "payload", one_to_nine)

    with running(bank, *COMPONENTS) as runtime:
        with pytest.raises(CorruptRecord, match="account/a"):
            runtime.ref(Account, "a").state()
        with pytest.raises(DeadLettered, match="CorruptRecord"):
            runtime.ref(Account, "a").ask(Deposit(Decimal(1)))
        assert runtime.ref(Account, "b").ask(Deposit(Decimal(1))).next_sequence == 2
        assert [event.type for event in runtime.events(root="a")] == ["(damaged)"]


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("payload", lambda payload: payload.replace(b"77", b"97")),
        ("type", lambda name: name.replace("MoneySent", "Deposited")),
        ("correlation_id", lambda id: id.replace("pay", "say")),
    ],
)
def test_a_saga_gets_a_damaged_event_as_a_dead_letter(bank, field, change):
    with running(bank, *COMPONENTS, background=False) as script:
        script.ref(Account, "a").ask(SendMoney("b", Decimal(77)), correlation_id="pay")
    damage(bank, EventRow, field, change)

    with running(bank, *COMPONENTS) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.ref(Account, "b").state().balance == 0
        assert {letter.error.split(":")[0] for letter in runtime.dead_letters.list()} == {
            "CorruptRecord"
        }


@pytest.mark.parametrize("lost", [(0,), (126,), (127,), (128,), range(128)], ids=str)
def test_an_event_that_is_missing_is_noticed_wherever_a_page_ends(store, lost):
    with running(store, Log, snapshot_every=1000) as runtime:
        answers([runtime.ref(Log, "a").ask(Write("x"), block=False) for _ in range(140)])
    with closing(open_store(store)) as opened, opened.transaction() as tx:
        for sequence in lost:
            tx.session.sql.run("DELETE FROM stored_events WHERE sequence = $1", [sequence])

    with running(store, Log) as runtime, pytest.raises(CorruptRecord, match="lacks an event"):
        runtime.ref(Log, "a").state()


def lines_seen(seen):
    class Lines(Projector, name="lines", sources=[Log]):
        @handles
        def written(self, event: Written) -> None:
            if event.text == "bad":
                raise ValueError(event.text)
            seen.append(event.text)

    return Lines


def test_an_event_whose_component_is_damaged_is_not_skipped_in_silence(store):
    seen = []
    with running(store, Log, lines_seen(seen), background=False) as script:
        script.ref(Log, "a").ask(Write("x"))
    damage(store, EventRow, "component", str.upper)

    with running(store, Log, lines_seen(seen)) as runtime:
        (letter,) = eventually(runtime.dead_letters.list)
        assert (letter.error.split(":")[0], seen) == ("CorruptRecord", [])


def test_discarding_a_projectors_damaged_message_does_not_rewind_it(store):
    seen = []
    with running(store, Log, lines_seen(seen)) as runtime:
        for text in ("one", "bad", "two"):
            runtime.ref(Log, "a").ask(Write(text))
        (letter,) = eventually(runtime.dead_letters.list)
    damage(store, InboxRow, "body", lambda body: body.replace(b"bad", b"bed"))

    with running(store, Log, lines_seen(seen)) as runtime:
        runtime.dead_letters.discard(letter.id)
        runtime.drain(PATIENCE)
    assert seen == ["one", "two"]


def test_a_trace_shows_a_damaged_outcome_as_such(bank):
    with running(bank, *COMPONENTS) as runtime:
        runtime.ref(Account, "b").ask(Deposit(Decimal(1099)), correlation_id="pay")
    damage(bank, JournalRow, "command", one_to_nine)

    shown = CliRunner().invoke(app, ["trace", "pay", "--store", str(bank)]).output
    assert "(damaged)" in shown
    assert "9099" not in shown


def test_a_damaged_message_is_a_dead_letter(bank):
    with running(bank, *COMPONENTS, background=False) as script:
        script.ref(Account, "b").tell(Deposit(Decimal(1099)))
    damage(bank, InboxRow, "body", one_to_nine)

    with running(bank, *COMPONENTS) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.ref(Account, "b").state().balance == 0
        assert runtime.dead_letters.list()[0].error.startswith("CorruptRecord")


def test_a_command_whose_outcome_is_damaged_neither_runs_again_nor_gets_a_wrong_answer(bank):
    opening = OpenAccount("Ann", Decimal(1099))
    with running(bank, *COMPONENTS) as runtime, pytest.raises(Rejected):
        runtime.ref(Account, "a").ask(opening, command_id="again")
    damage(bank, Outcome, "status", lambda _: "accepted")
    damage(bank, JournalRow, "command_events", lambda count: count and count + 1)

    with running(bank, *COMPONENTS) as runtime:
        for id in ("open", "again"):
            with pytest.raises(CorruptRecord, match="has run"):
                runtime.ref(Account, "a").ask(opening, command_id=id)


BODY = encode_message(Message("account", "a", ASK, "id", "Deposit", b"\x92\x01\x02", "c", 7))


@quick(200)
@given(st.integers(0, len(BODY) * 8 - 1))
def test_any_flipped_bit_of_a_message_is_found(bit):
    flipped = (int.from_bytes(BODY) ^ 1 << bit).to_bytes(len(BODY))

    with pytest.raises(CorruptRecord):
        decode_message(flipped)
