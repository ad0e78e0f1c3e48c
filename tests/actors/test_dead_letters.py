"""Failures are retried, contained and, in the end, kept where an operator can decide on them."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from sagacity import DeadLettered, EventRouter, Rejected, Retry, Send, limits
from tests.forks import exit_code_of
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    answers,
    copier,
    logbook,
    refuse,
    running,
)


def test_a_failure_is_retried_after_growing_pauses():
    times, fault = [], Fault(2)
    Log = logbook(x=lambda: (times.append(time.time()), fault()))
    with running(":memory:", Log, retry=Retry(delay=0.03, factor=3)) as runtime:
        sent = time.time()
        assert runtime.ref(Log, "a").ask(Write("x")).next_sequence == 1
    assert len(times) == 3
    assert times[1] - sent > 0.02
    assert times[2] - sent > 0.11


def test_others_go_on_while_one_aggregate_waits_to_retry(store):
    Log = logbook(bad=(fault := Fault()))
    with running(store, Log, retry=Retry(delay=30), close_timeout=0.05) as runtime:
        stuck = runtime.ref(Log, "a").ask(Write("bad"), block=False)
        for text in "xyz":
            runtime.ref(Log, "a").tell(Write(text))
            runtime.ref(Log, "b").ask(Write(text))
        assert (stuck.done, fault.calls) == (False, 1)
        assert runtime.status().components["log"].backlog == 4


def test_a_components_own_retry_overrides_the_runtimes():
    Log = logbook(retry=Retry(attempts=5, delay=0), bad=(fault := Fault()))
    with running(":memory:", Log) as runtime, pytest.raises(DeadLettered):
        runtime.ref(Log, "a").ask(Write("bad"))
    assert fault.calls == 5


def test_a_refusal_is_never_retried():
    Log = logbook(no=(fault := Fault(error=Rejected("no"))))
    with running(":memory:", Log) as runtime, pytest.raises(Rejected):
        runtime.ref(Log, "a").ask(Write("no"))
    assert fault.calls == 1


def test_a_refusal_of_a_class_with_its_own_fields_is_an_answer_like_any_other():
    @dataclass
    class Short(Rejected):
        missing: int

    Log = logbook(no=Fault(error=Short(3)))
    with running(":memory:", Log, outage_wait=0.1) as runtime:
        with pytest.raises(Short):
            runtime.ref(Log, "a").ask(Write("no"))
        assert runtime.ref(Log, "a").ask(Write("x")).next_sequence == 1


def test_an_exhausted_command_is_a_full_dead_letter_and_does_not_block_its_aggregate(store):
    Log = logbook(bad=Fault())
    with running(store, Log) as runtime:
        with pytest.raises(DeadLettered, match="RuntimeError: broken") as raised:
            runtime.ref(Log, "a").ask(Write("bad"), correlation_id="visit")
        assert runtime.ref(Log, "a").ask(Write("next")).next_sequence == 1
    with running(store, Log) as runtime:
        [letter] = runtime.dead_letters.list()
        assert runtime.status().dead_letters == {"log": 1}
    assert letter.id == raised.value.letter_id
    assert (letter.domain, letter.root, letter.component) == ("log", "a", "log")
    assert (letter.event_type, letter.payload) == ("Write", Write("bad"))
    assert (letter.correlation_id, letter.attempts, letter.waiting) == ("visit", 3, 0)
    assert letter.first_failed < letter.last_failed
    assert "in write" in letter.traceback


class Unprintable(Exception):
    """An error that cannot be turned into text."""

    def __str__(self):
        raise ValueError


def test_any_error_is_parked_readably(store):
    errors = {
        "empty": (ValueError(), "ValueError"),
        "huge": (ValueError("x" * 10_000_000), "characters cut"),
        "nul": (ValueError("a\0b"), r"a\x00b"),
        "surrogate": (ValueError("a\ud800b"), r"a\ud800b"),
        "unprintable": (Unprintable(), "Unprintable"),
        "exit": (SystemExit(3), "SystemExit: 3"),
        "recursion": (RecursionError("deep"), "RecursionError"),
    }
    Log = logbook(**{name: Fault(error=error) for name, (error, _) in errors.items()})
    with running(store, Log, retry=Retry(attempts=1)) as runtime:
        for name, (_, shown) in errors.items():
            with pytest.raises(DeadLettered) as raised:
                runtime.ref(Log, "a").ask(Write(name))
            [letter] = runtime.dead_letters.list(raised.value.letter_id)
            assert shown in letter.error
            assert len(letter.error + letter.traceback) < 20_000


def test_a_refused_tell_is_a_dead_letter_that_can_be_replayed(store):
    Log = logbook(x=Fault(1, Rejected("not yet", code="early")))
    with running(store, Log) as runtime:
        runtime.ref(Log, "a").tell(Write("x"))
        runtime.drain(PATIENCE)
        [letter] = runtime.dead_letters.list()
        assert letter.error == "Rejected (early): not yet"
        runtime.dead_letters.replay(letter.id)
        runtime.drain(PATIENCE)
        assert runtime.ref(Log, "a").state().lines == ["x"]


def test_a_sagas_lane_waits_behind_its_dead_letter_while_others_flow(store):
    Log, Copy, fault = logbook(), logbook("copy"), Fault()
    with running(store, Log, Copy, copier(Log, Copy, a1=fault)) as runtime:
        for text in "a1", "a2", "b1":
            runtime.ref(Log, text[0]).ask(Write(text))
        runtime.drain(PATIENCE)
        runtime.ref(Log, "a").ask(Write("a3"))
        runtime.drain(PATIENCE)
        assert [runtime.ref(Copy, root).state().lines for root in "ab"] == [[], ["b1"]]
        [letter] = runtime.dead_letters.list()
        assert (letter.domain, letter.root, letter.component) == ("log", "a", "copier")
        assert (letter.payload, letter.waiting) == (Written("a1"), 2)

        fault.mend()
        assert runtime.dead_letters.replay(letter.id) == 1
        runtime.drain(PATIENCE)
        assert runtime.ref(Copy, "a").state().lines == ["a1", "a2", "a3"]
        assert runtime.dead_letters.list() == []


def test_discarding_a_sagas_dead_event_lets_its_lane_go_on(store):
    Log, Copy = logbook(), logbook("copy")
    with running(store, Log, Copy, copier(Log, Copy, bad=Fault())) as runtime:
        answers([runtime.ref(Log, "a").ask(Write(t), block=False) for t in ("bad", "next")])
        runtime.drain(PATIENCE)
        assert runtime.dead_letters.discard(component="copier") == 1
        runtime.drain(PATIENCE)
        assert runtime.ref(Copy, "a").state().lines == ["next"]


def test_replaying_twice_or_from_two_runtimes_delivers_once(store):
    Log = logbook(x=Fault(3))
    with running(store, Log) as one, running(store, Log) as other:
        with pytest.raises(DeadLettered) as raised:
            one.ref(Log, "a").ask(Write("x"))
        id = raised.value.letter_id
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda runtime: runtime.dead_letters.replay(id), (one, other)))
        one.drain(PATIENCE)
        assert one.dead_letters.replay(id) == 0
        assert one.ref(Log, "a").state().lines == ["x"]


def test_a_replay_that_fails_again_has_fresh_attempts_and_is_a_new_letter(store):
    Log = logbook(bad=(fault := Fault()))
    with running(store, Log) as runtime:
        with pytest.raises(DeadLettered) as raised:
            runtime.ref(Log, "a").ask(Write("bad"))
        assert runtime.dead_letters.replay() == 1
        runtime.drain(PATIENCE)
        [letter] = runtime.dead_letters.list()
        assert letter.id != raised.value.letter_id
        assert (letter.attempts, fault.calls) == (3, 6)


def test_letters_are_filtered_and_paged(store):
    Log, Other = logbook(no=refuse), logbook("other", no=refuse)
    with running(store, Log, Other) as runtime:
        letters = runtime.dead_letters
        answers([runtime.ref(Log, str(n)).tell(Write("no"), block=False) for n in range(210)])
        runtime.drain(PATIENCE)
        runtime.ref(Other, "a").tell(Write("no"), correlation_id="visit")
        runtime.drain(PATIENCE)
        [last] = letters.list(domain="other")
        assert letters.list(component="other") == letters.list(correlation_id="visit") == [last]
        assert len(letters.list(before=last.last_failed)) == 210
        with pytest.raises(TypeError, match="domian is not a filter"):
            letters.discard(domian="log")
        with pytest.raises(TypeError, match="needs an id or a filter"):
            letters.discard(domain=None)
        with pytest.raises(TypeError, match="ids= takes a collection"):
            letters.discard(ids=last.id)
        with pytest.raises(TypeError, match="id= takes a str, not a DeadLetter"):
            letters.replay(last)
        assert letters.discard(domain="log", before=datetime.now(UTC), timeout=PATIENCE) == 210
        runtime.drain(PATIENCE)
        assert letters.list() == [last]


def test_a_loop_of_causes_ends_in_a_dead_letter(monkeypatch):
    monkeypatch.setattr(limits, "HOPS", 30)
    Log = logbook()
    echo = EventRouter("echo", source=Log).on(Written, lambda e: Send(Log, "a", Write(e.text)))
    with running(":memory:", Log, echo) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
        runtime.drain(PATIENCE)
        [letter] = runtime.dead_letters.list()
        assert "is there a loop?" in letter.error
        assert runtime.ref(Log, "a").state().next_sequence == 31


def test_a_message_that_keeps_killing_the_process_is_parked_and_its_neighbours_run(store):
    gate, sent = Gate(), [("b", "beside"), ("a", "fatal"), ("a", "behind")]
    Log = logbook(gate=gate)
    with running(store, Log, background=False) as script:
        with gate.holding(script.ref(Log, "door")):
            told = [script.ref(Log, root).tell(Write(text), block=False) for root, text in sent]
        answers(told)
    program = """
        Log = logbook(fatal=lambda: os.kill(os.getpid(), 9))
        with running(sys.argv[1], Log, max_crashes=1) as runtime:
            runtime.drain(PATIENCE)
    """
    exits = [exit_code_of(program, store) for _ in range(3)]
    assert exits == [-signal.SIGKILL, -signal.SIGKILL, 0]
    with running(store, Log) as runtime:
        [letter] = runtime.dead_letters.list()
        assert letter.payload == Write("fatal")
        assert "the process died" in letter.error
        assert [runtime.ref(Log, root).state().lines for root in "ab"] == [["behind"], ["beside"]]
