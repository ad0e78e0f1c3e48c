"""A command id has one final outcome on its target."""

from decimal import Decimal

import pytest

from sagacity import CommandIdConflict, DeadLettered, Rejected
from sagacity.domains.bank import Account, Deposit, OpenAccount, Withdraw
from tests.logbook import PATIENCE, Fault, Gate, Write, answers, logbook, running


def test_a_command_resent_after_a_restart_gets_its_first_answer(store):
    Log = logbook()
    with running(store, Log) as runtime:
        first = runtime.ref(Log, "a").ask(Write("x"), command_id="1", correlation_id="visit")
        runtime.ref(Log, "a").ask(Write("later"))
    with running(store, Log) as runtime:
        again = runtime.ref(Log, "a").ask(Write("x"), command_id="1", correlation_id="other")
        assert again == first
        assert again.events == first.events
        assert runtime.ref(Log, "a").state().lines == ["x", "later"]


def test_a_generated_id_can_be_resent_too(store):
    Log = logbook()
    with running(store, Log) as runtime:
        first = runtime.ref(Log, "a").ask(Write("x"))
        assert runtime.ref(Log, "a").ask(Write("x"), command_id=first.command_id) == first


def test_repeats_within_one_batch_take_effect_once(store):
    gate = Gate()
    Log = logbook(gate=gate)
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        with gate.holding(runtime.ref(Log, "door")):
            same = [log.ask(Write("x"), command_id="1", block=False) for _ in range(3)]
            other = log.ask(Write("y"), command_id="1", block=False)
        assert len(set(answers(same))) == 1
        with pytest.raises(CommandIdConflict):
            other.get()
        assert log.state().lines == ["x"]


def test_runtimes_that_race_with_the_same_ids_agree_on_every_answer(store):
    Log = logbook()
    with running(store, Log) as one, running(store, Log) as other:
        pairs = [
            [r.ref(Log, "a").ask(Write(id), command_id=id, block=False) for r in (one, other)]
            for id in map(str, range(50))
        ]
        assert all(len(set(answers(pair))) == 1 for pair in pairs)
        assert one.ref(Log, "a").state().lines == list(map(str, range(50)))


def test_a_refusal_stays_the_answer_when_the_command_would_now_succeed(store):
    Log = logbook(x=Fault(1, Rejected("not yet", code="early")))
    with running(store, Log) as runtime:
        for _ in range(2):
            with pytest.raises(Rejected) as raised:
                runtime.ref(Log, "a").ask(Write("x"), command_id="1")
            assert (raised.value.reason, raised.value.code) == ("not yet", "early")


def test_an_id_is_scoped_to_its_root_and_domain(store):
    Log, Other = logbook(), logbook("other")
    with running(store, Log, Other) as runtime:
        for ref in runtime.ref(Log, "a"), runtime.ref(Log, "b"), runtime.ref(Other, "a"):
            ref.ask(Write(str(ref)), command_id="1")
            assert ref.state().lines == [str(ref)]


def test_payloads_are_compared_as_values(store):
    with running(store, Account) as runtime:
        account = runtime.ref(Account, "a")
        account.ask(OpenAccount("A"))
        first = account.ask(Deposit(Decimal("5.0")), command_id="1")
        assert account.ask(Deposit(Decimal("5.00")), command_id="1") == first
        for different in Deposit(Decimal(6)), Withdraw(Decimal("5.0")):
            with pytest.raises(CommandIdConflict, match="'1' was already used on account/a"):
                account.ask(different, command_id="1")
        assert account.state().balance == 5


def test_a_told_command_is_deduplicated_and_its_conflict_is_reported(store):
    Log = logbook()
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        log.tell(Write("x"), command_id="1")
        log.tell(Write("x"), command_id="1")
        runtime.drain(PATIENCE)
        with pytest.raises(CommandIdConflict):
            log.tell(Write("y"), command_id="1")
        assert log.state().lines == ["x"]
        assert runtime.dead_letters.list() == []


def test_a_conflict_that_nobody_waits_to_hear_is_a_dead_letter(store):
    gate = Gate()
    Log = logbook(gate=gate)
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        with gate.holding(runtime.ref(Log, "door")):
            told = [log.tell(Write(text), command_id="1", block=False) for text in "xy"]
        answers(told)
        runtime.drain(PATIENCE)
        [letter] = runtime.dead_letters.list()
        assert (log.state().lines, letter.payload) == (["x"], Write("y"))
        assert "CommandIdConflict" in letter.error


def test_a_dead_command_that_is_resent_waits_for_the_operator(store):
    Log = logbook(x=(fault := Fault()))
    with running(store, Log) as runtime:
        log, letters = runtime.ref(Log, "a"), set()
        for _ in range(2):
            with pytest.raises(DeadLettered) as raised:
                log.ask(Write("x"), command_id="1")
            letters.add(raised.value.letter_id)
            fault.mend()
        assert letters == {letter.id for letter in runtime.dead_letters.list()}
        runtime.dead_letters.replay()
        assert log.ask(Write("x"), command_id="1").next_sequence == 1
        assert log.state().lines == ["x"]


def test_a_discarded_command_stays_discarded(store):
    Log = logbook(x=(fault := Fault()))
    with running(store, Log) as runtime:
        with pytest.raises(DeadLettered) as raised:
            runtime.ref(Log, "a").ask(Write("x"), command_id="1")
        fault.mend()
        runtime.dead_letters.discard(raised.value.letter_id)
        with pytest.raises(Rejected) as refusal:
            runtime.ref(Log, "a").ask(Write("x"), command_id="1")
        assert refusal.value.code == "discarded"
        assert runtime.dead_letters.list() == []
