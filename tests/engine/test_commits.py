"""Nothing is seen before it commits, a turn commits whole, and a failed commit is resolved."""

import logging

import pykka
import pytest

from sagacity import DeadLettered, OutcomeUnknown, Rejected, Retry, StoreUnavailable
from sagacity.journal.appends import NotAppended
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    answers,
    break_commits,
    copier,
    eventually,
    logbook,
    outage,
    refuse,
    running,
)


@pytest.mark.parametrize(("method", "text"), [("ask", "x"), ("ask", "no"), ("tell", "x")])
def test_nobody_sees_a_reply_a_state_or_an_event_before_the_commit(store, method, text):
    Log, commit = logbook(no=refuse), Gate()
    with running(store, Log) as runtime:
        break_commits(runtime, commit)
        log = runtime.ref(Log, "a")
        answer = getattr(log, method)(Write(text), block=False)
        commit.wait_until_reached()
        seen = answer.done, log.state().lines, list(runtime.events())
        commit.open()
        assert seen == (False, [], [])
        eventually(lambda: answer.done)


def test_one_bad_turn_does_not_fail_its_batch(store):
    gate = Gate()
    Log = logbook(gate=gate, bad=Fault(), no=refuse)
    with running(store, Log) as runtime:
        a, b = runtime.ref(Log, "a"), runtime.ref(Log, "b")
        with gate.holding(runtime.ref(Log, "door")):
            sent = [(a, "1"), (a, "bad"), (a, "2"), (b, "no"), (b, "3")]
            one, bad, two, no, three = [ref.ask(Write(text), block=False) for ref, text in sent]
        assert [receipt.next_sequence for receipt in answers([one, two, three])] == [1, 2, 1]
        with pytest.raises(DeadLettered):
            bad.get()
        with pytest.raises(Rejected):
            no.get()
        assert (a.state().lines, b.state().lines) == (["1", "2"], ["3"])


@pytest.mark.parametrize("after", [False, True], ids=["rolled back", "committed"])
def test_a_commit_that_raises_takes_effect_once_and_gives_its_receipt(store, after):
    Log = logbook(x=(handler := Fault(0)))
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        log.ask(Write("before"))
        break_commits(runtime, outage(1), after=after)
        receipt = log.ask(Write("x"))
        assert handler.calls == (1 if after else 2)
        assert [(event.sequence, event.data.text) for event in receipt.events] == [(1, "x")]
        assert log.ask(Write("after")).next_sequence == 3
        assert log.state().lines == ["before", "x", "after"]


@pytest.mark.parametrize("after", [False, True], ids=["rolled back", "committed"])
def test_tells_and_sagas_take_effect_once_when_every_other_commit_raises(store, after):
    Log, Copy, texts = logbook(), logbook("copy"), list("abcdef")
    commits = iter(range(10**6))

    def every_other():
        if next(commits) % 2 == 0:
            raise StoreUnavailable("the connection was lost")

    with running(store, Log, Copy, copier(Log, Copy)) as runtime:
        break_commits(runtime, every_other, after=after)
        for text in texts:
            runtime.ref(Log, "a").tell(Write(text))
        runtime.drain(PATIENCE)
        assert runtime.ref(Log, "a").state().lines == texts
        assert runtime.ref(Copy, "a").state().lines == texts
        assert runtime.dead_letters.list() == []


def test_a_command_that_is_put_back_stays_ahead_of_those_sent_meanwhile(store):
    gate = Gate()
    Log = logbook(gate=gate)
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        break_commits(runtime, outage(1))
        with gate.holding(log):
            later = log.ask(Write("later"), block=False)
        later.get()
        assert log.state().lines == ["gate", "later"]


def test_an_outage_uses_up_no_attempts_and_is_logged_once(store, caplog):
    Log = logbook(x=(flaky := Fault(5)))
    with running(store, Log, retry=Retry(attempts=2, delay=0)) as runtime:
        break_commits(runtime, outage(4))
        assert runtime.ref(Log, "a").ask(Write("x")).next_sequence == 1
    assert flaky.calls == 6
    assert len([record for record in caplog.records if record.levelno >= logging.ERROR]) == 1


def test_a_long_outage_gives_an_id_that_is_safe_to_resend(store):
    Log = logbook()
    with running(store, Log, outage_wait=0.03) as runtime:
        break_commits(runtime, fault := outage())
        log = runtime.ref(Log, "a")
        with pytest.raises(OutcomeUnknown, match="the store is down") as raised:
            log.ask(Write("x"))
        fault.mend()
        log.ask(Write("x"), command_id=raised.value.command_id)
        assert log.state().lines == ["x"]


def test_a_store_that_cannot_be_locked_is_unavailable_and_nothing_is_stored(store):
    Log = logbook()
    with running(store, Log, outage_wait=0.03) as runtime:
        runtime._store.transaction = lambda *_: outage()()
        runtime._store.append = lambda *_: Fault(error=NotAppended())()
        with pytest.raises(StoreUnavailable, match="the store is down"):
            runtime.ref(Log, "a").ask(Write("x"))
        assert list(runtime.events()) == []


def test_a_caller_whose_time_runs_out_can_resend_with_the_id_in_the_error(store):
    gate = Gate()
    Log = logbook(gate=gate)
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        with gate.holding(runtime.ref(Log, "door")):
            with pytest.raises(pykka.Timeout) as raised:
                log.ask(Write("x"), timeout=0.01)
            assert isinstance(raised.value, OutcomeUnknown)
            again = log.ask(Write("x"), command_id=raised.value.command_id, block=False)
        assert again.get().next_sequence == 1
        assert log.state().lines == ["x"]


def test_a_dead_letter_whose_write_fails_is_parked_later(store):
    Log, down = logbook(bad=(bad := Fault())), outage(1)
    with running(store, Log, retry=Retry(attempts=1)) as runtime:
        break_commits(runtime, lambda: bad.calls and down())
        runtime.ref(Log, "a").tell(Write("bad"))
        runtime.drain(PATIENCE)
        [letter] = runtime.dead_letters.list()
        assert (letter.payload, letter.attempts, bad.calls) == (Write("bad"), 1, 2)
