"""Threads, actors, mailboxes and batches are bounded, and what was accepted survives."""

import threading
import time

import pytest

from sagacity import Overloaded, Retry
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
    running,
)


def live_actors(runtime):
    return len(runtime._host._dispatcher._cache)


def test_threads_and_actors_do_not_grow_with_the_ids_touched():
    Log = logbook()
    with running(":memory:", Log, max_actors=50) as runtime:
        runtime.ref(Log, "first").ask(Write("x"))
        threads = threading.active_count()
        answers([runtime.ref(Log, str(n)).ask(Write("x"), block=False) for n in range(2_000)])
        runtime.drain(PATIENCE)
        assert threading.active_count() <= threads + 8  # A few threads run lone commands.
        assert live_actors(runtime) <= 50
        assert runtime.ref(Log, "first").ask(Write("y")).next_sequence == 2


def test_an_idle_actor_is_evicted_and_its_ref_still_works():
    Log = logbook()
    with running(":memory:", Log, idle_timeout=0.02) as runtime:
        log = runtime.ref(Log, "a")
        log.ask(Write("x"))
        eventually(lambda: live_actors(runtime) == 0)
        assert log.ask(Write("y")).next_sequence == 2


@pytest.mark.parametrize("method", ["ask", "tell"])
def test_a_mailbox_that_stays_full_raises_overloaded_and_stores_nothing(method):
    gate = Gate()
    Log = logbook(gate=gate)
    with running(":memory:", Log, mailbox_size=2, overload_wait=0.02) as runtime:
        log = runtime.ref(Log, "a")
        with gate.holding(runtime.ref(Log, "door")):
            accepted = [log.ask(Write(text), block=False) for text in "12"]
            with pytest.raises(Overloaded, match="log/a"):
                getattr(log, method)(Write("3"))
            accepted.append(runtime.ref(Log, "b").ask(Write("other"), block=False))
        answers(accepted)
        runtime.drain(PATIENCE)
        assert log.state().lines == ["1", "2"]


def test_a_caller_waits_for_room_and_keeps_its_order():
    Log, texts = logbook(), [str(number) for number in range(40)]
    with running(":memory:", Log, mailbox_size=2) as runtime:
        log = runtime.ref(Log, "a")
        answers([log.ask(Write(text), block=False) for text in texts])
        assert log.state().lines == texts


def test_all_mailboxes_together_are_bounded_in_bytes():
    gate = Gate()
    Log = logbook(gate=gate)
    with running(":memory:", Log, max_pending=100, overload_wait=0.02) as runtime:
        with gate.holding(runtime.ref(Log, "door")):
            large = runtime.ref(Log, "a").ask(Write("x" * 500_000), block=False)
            with pytest.raises(Overloaded):
                runtime.ref(Log, "b").ask(Write("y"))
        assert large.get().next_sequence == 1


def test_callers_who_wait_behind_a_retry_count_against_the_mailbox():
    Log = logbook(bad=Fault())
    settings = {"mailbox_size": 5, "overload_wait": 0.2, "close_timeout": 0.05}
    with running(":memory:", Log, retry=Retry(delay=30), **settings) as runtime:
        log = runtime.ref(Log, "a")
        log.ask(Write("bad"), block=False)
        with pytest.raises(Overloaded):
            [log.ask(Write("x"), block=False) for _ in range(100)]


def test_a_sagas_commands_wait_in_the_store_when_the_mailbox_is_small(store):
    Log, Copy = logbook(), logbook("copy")
    with running(store, Log, Copy, copier(Log, Copy)):
        pass
    with running(store, Log) as runtime:
        answers([runtime.ref(Log, "a").ask(Write(str(n)), block=False) for n in range(60)])
    settings = {"mailbox_size": 1, "max_pending": 1, "batch_size": 16}
    with running(store, Log, Copy, copier(Log, Copy), **settings) as runtime:
        runtime.drain(PATIENCE)
        assert runtime.ref(Copy, "a").state().lines == [str(n) for n in range(60)]


@pytest.mark.parametrize("cap", [{"batch_size": 4}, {"batch_time": 0.002}], ids=["size", "time"])
def test_a_flooded_aggregate_does_not_hold_up_another(store, cap):
    gate = Gate()
    Log = logbook(gate=gate, slow=lambda: time.sleep(0.001))
    with running(store, Log, **{"batch_time": 60, **cap}) as runtime:
        with gate.holding(runtime.ref(Log, "door")):
            flood = [runtime.ref(Log, "a").ask(Write("slow"), block=False) for _ in range(30)]
            other = runtime.ref(Log, "b").ask(Write("x"), block=False)
        assert other.get().position < answers(flood)[10].position


def test_commands_that_arrive_together_share_a_commit():
    gate, commits = Gate(), Fault(0)
    Log = logbook(gate=gate)
    # Avoid a snapshot, which would add a commit of its own.
    with running(":memory:", Log, batch_time=60, snapshot_every=1000) as runtime:
        with gate.holding(runtime.ref(Log, "door")):
            break_commits(runtime, commits)
            sent = [runtime.ref(Log, "a").ask(Write("x"), block=False) for _ in range(200)]
        answers(sent)
        assert commits.calls == 1


def test_a_batch_is_capped_in_bytes():
    gate, commits = Gate(), Fault(0)
    Log = logbook(gate=gate)
    with running(":memory:", Log, batch_time=60, batch_size=10_000) as runtime:
        with gate.holding(runtime.ref(Log, "door")):
            break_commits(runtime, commits)
            sent = [runtime.ref(Log, "a").ask(Write("x" * 10**6), block=False) for _ in range(10)]
        answers(sent)
        assert commits.calls > 1


def test_a_slow_handler_is_logged_with_its_stack(caplog):
    gate = Gate()
    Log = logbook(gate=gate)
    with (
        running(":memory:", Log, slow_handler=0.02) as runtime,
        gate.holding(runtime.ref(Log, "a")),
    ):
        eventually(lambda: any("in write" in str(vars(record)) for record in caplog.records))


def test_a_runtime_with_only_waiting_work_does_not_spin(store):
    Log, Copy = logbook(bad=Fault(), retry=Retry(delay=30)), logbook("copy")
    saga = copier(Log, Copy, dead=Fault())
    with running(store, Log, Copy, saga, poll_interval=0.05, close_timeout=0.05) as runtime:
        for root, text in ("a", "dead"), ("a", "held"), ("b", "bad"), ("b", "behind"):
            runtime.ref(Log, root).tell(Write(text))
        eventually(lambda: [letter for letter in runtime.dead_letters.list() if letter.waiting])
        dispatcher, steps = runtime._host._dispatcher, []
        step = dispatcher.run_once
        dispatcher.run_once = lambda: steps.append(time.monotonic()) or step()
        runtime.drain(block=False)
        eventually(lambda: steps and steps[-1] - steps[0] > 0.15)
        assert len(steps) < 25
