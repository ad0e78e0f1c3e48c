"""`sagacity replay` and `sagacity verify` rebuild state, report damage and write nothing."""

import re
from contextlib import closing

import pytest

from sagacity import Config, Runtime
from sagacity.components.state import Evolver
from sagacity.journal.checksums import sealed
from sagacity.journal.opening import open_store
from sagacity.journal.records import Changes, SnapshotRow
from tests.cli.conftest import on_sqlite
from tests.inspection.shop import Order, Pad, Write, purchase

LIST = "tests.inspection.shop:COMPONENTS"
FUNCTION = "tests.inspection.shop:open_shop"
PAD = "--domain=pad", "--root=p"


@pytest.fixture
def pads(store):
    """Store two pads with snapshots, using only `Pad`. Return the receipts of p's five lines."""
    with Runtime([Pad], store=store, config=Config(snapshot_every=2)) as runtime:
        runtime.ref(Pad, "q").ask(Write("other"))
        return [runtime.ref(Pad, root).ask(Write(n)) for n in range(5) for root in "pq"][::2]


def tamper(store, sql):
    with closing(open_store(store)) as opened, opened.transaction() as transaction:
        transaction.wrote = True
        transaction.session.sql.run(sql)


def bookkeeping(store):
    with closing(open_store(store)) as opened, opened.read() as session:
        return session.heads(), session.components(), session.cursors()


@pytest.mark.parametrize("app", [LIST, FUNCTION])
def test_replay_and_verify_write_nothing_even_with_components_that_are_new(
    sagacity, store, pads, app
):
    before = bookkeeping(store)
    (now,) = sagacity.json("replay", *PAD, "--app", app)
    assert (now["state"], now["snapshot"]) == ({"lines": 5, "last": 4}, "matches")
    (totals,) = sagacity.json("verify", SAGACITY_APP=app)
    assert (totals["streams"], totals["events"], totals["snapshots"]) == (2, 11, 2)
    assert bookkeeping(store) == before


def test_a_replay_stops_at_a_sequence_or_a_time(sagacity, pads):
    def lines(at):
        return sagacity.json("replay", *PAD, "--app", LIST, "--at", at)[0]["state"]["lines"]

    assert [lines(0), lines(3), lines(4)] == [1, 4, 5]
    assert [lines("2000-01-01"), lines(pads[2].events[0].recorded_at)] == [0, 3]
    assert "ends at sequence 4" in sagacity("replay", *PAD, "--at=5", status=1).stderr
    assert "no events" in sagacity("replay", "--domain=pad", "--root=x", status=1).stderr


@on_sqlite
def test_without_its_code_a_replay_gives_the_history_and_says_what_is_missing(sagacity, pads):
    (result,) = sagacity.json("replay", *PAD)
    assert result["state"] is None
    assert [event["data"]["value"] for event in result["history"]] == [0, 1, 2, 3, 4]
    assert "SAGACITY_APP" in sagacity("replay", *PAD).stderr
    assert "only checked for gaps" in sagacity("verify", status=1).stderr


@on_sqlite
def test_a_run_needs_no_app(sagacity, shop):
    shop.start(purchase, Order("alice"), id="r").result(10)
    (run,) = sagacity.json("replay", "--domain=purchase", "--root=r")
    assert run["state"]["state"] == "completed"
    assert run["state"]["operations"]["charge"]["result"] == "paid"


@on_sqlite
def test_an_example_domain_needs_an_app_like_any_other(sagacity, shop):
    alice, app = ("--domain=account", "--root=alice"), "sagacity.domains.bank:COMPONENTS"
    (without_code,) = sagacity.json("replay", *alice)
    assert (without_code["state"], without_code["code"]) == (None, None)
    assert "account were only checked for gaps" in sagacity("verify", status=1).stderr
    (account,) = sagacity.json("replay", *alice, "--app", app)
    assert (account["state"]["balance"], account["code"]) == ("100", app)


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (
            "UPDATE snapshots SET state = (SELECT state FROM snapshots WHERE key = 'q')",
            "snapshot cannot be read",
        ),
        ("DELETE FROM stored_events WHERE key = 'p' AND sequence = 1", "lacks"),
        ("DELETE FROM stored_events WHERE key = 'p' AND sequence > 1", "in the snapshot"),
        ("UPDATE stored_events SET type = 'Lost' WHERE key = 'p' AND sequence = 4", "is damaged"),
    ],
    ids=["wrong snapshot", "gap", "lost tail", "wrong type"],
)
def test_damage_is_named_and_fails_the_command(sagacity, store, pads, damage, problem):
    tamper(store, damage)
    *rows, found, totals = sagacity.json("verify", "--app", LIST, status=1)
    assert (found["root"], totals["problems"]) == ("p", 1 + len(rows))
    assert [row["root"] for row in rows] == ["p"] * damage.startswith("UPDATE")
    assert problem in found["problem"]
    assert problem in sagacity("replay", *PAD, "--app", LIST, status=1).stderr


def test_a_snapshot_that_the_events_do_not_lead_to_is_named(sagacity, store, pads, monkeypatch):
    restore = Evolver.restore
    monkeypatch.setattr(
        Evolver, "restore", lambda e, s, *row: restore(e, s, *row) or setattr(s, "lines", 9)
    )

    found, *_ = sagacity.json("verify", "--app", LIST, status=1)

    # The snapshot is taken in the background, after the fourth event or the fifth.
    assert re.search(r"\['lines'\] is [45] by the events but 9 in the snapshot", found["problem"])


def test_verify_notices_a_stream_that_is_gone_and_passes_over_an_old_snapshot(
    sagacity, store, pads
):
    with closing(open_store(store)) as opened, opened.transaction() as transaction:
        old = SnapshotRow("pad", "q", 2, "old", sealed(b"\x90", "pad", "q", 2, "old"))
        transaction.write(Changes(rows=[old]))
    assert sagacity.json("verify", "--app", LIST)[0]["unused_snapshots"] == 1
    tamper(store, "DELETE FROM stored_events WHERE key = 'p'")
    assert "pad/p: it has a snapshot but no" in sagacity("verify", "--app", LIST, status=1).stdout
