"""An actor handles one message at a time, in each sender's order."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sagacity import Retry, SequenceMismatch
from tests.logbook import PATIENCE, Fault, Write, answers, logbook, running


def send_from_threads(refs, count):
    """Send `count` lines to each ref from a thread of its own, mixing every way of sending."""
    start = threading.Barrier(len(refs))

    def send(sender):
        ref, futures = refs[sender], []
        start.wait()
        for number in range(count):
            method = ref.tell if number % 7 == 3 else ref.ask
            if number % 5:
                futures.append(method(Write(f"{sender} {number}"), block=False))
            else:
                method(Write(f"{sender} {number}"))
        answers(futures)

    with ThreadPoolExecutor(len(refs)) as pool:
        list(pool.map(send, range(len(refs))))


def assert_each_sender_in_order(lines, senders, count):
    for sender in range(senders):
        own = [int(line.split()[1]) for line in lines if line.startswith(f"{sender} ")]
        assert own == list(range(count))


@pytest.mark.parametrize("settings", [{}, {"batch_size": 3}], ids=["large", "small batches"])
def test_threads_that_activate_one_aggregate_at_once_each_keep_their_order(store, settings):
    Log = logbook()
    with running(store, Log, **settings) as runtime:
        send_from_threads([runtime.ref(Log, "a") for _ in range(6)], 30)
        runtime.drain(PATIENCE)
        assert_each_sender_in_order(runtime.ref(Log, "a").state().lines, 6, 30)


def test_runtimes_that_share_a_store_take_turns_at_one_aggregate(store):
    Log = logbook()
    with running(store, Log) as one, running(store, Log) as other:
        send_from_threads([runtime.ref(Log, "a") for runtime in (one, other) * 2], 30)
        one.drain(PATIENCE)
        assert_each_sender_in_order(one.ref(Log, "a").state().lines, 4, 30)
        assert [event.sequence for event in other.events(root="a")] == list(range(120))
        assert one.dead_letters.list() == []


def test_every_command_applies_once_while_actors_are_evicted_at_once(store):
    Log = logbook()
    with running(store, Log, max_actors=1, idle_timeout=1e-6, snapshot_every=7) as runtime:
        refs = [runtime.ref(Log, root) for root in "ababab"]
        send_from_threads(refs, 20)
        runtime.drain(PATIENCE)
        assert_each_sender_in_order(refs[0].state().lines + refs[1].state().lines, 6, 20)


def test_an_ask_queues_behind_a_stored_command_and_its_retries(store):
    Log = logbook(first=Fault(2))
    with running(store, Log, retry=Retry(delay=0.02)) as runtime:
        log = runtime.ref(Log, "a")
        log.tell(Write("first"))
        assert log.ask(Write("second")).next_sequence == 2
        assert log.state().lines == ["first", "second"]


def test_an_ask_queues_behind_more_stored_commands_than_a_batch_loads(store):
    Log, told = logbook(), [str(number) for number in range(40)]
    with running(store, Log, background=False, batch_size=10) as script:
        log = script.ref(Log, "a")
        answers([log.tell(Write(text), block=False) for text in told])
        log.ask(Write("last"))
        assert log.state().lines == [*told, "last"]


def test_a_refusal_rests_on_what_another_runtime_has_written(store):
    Log = logbook()
    with running(store, Log, poll_interval=60) as one, running(store, Log) as other:
        one.ref(Log, "a").ask(Write("cached"))
        other.ref(Log, "a").ask(Write("news"))
        assert one.ref(Log, "a").state().lines == ["cached", "news"]
        with pytest.raises(SequenceMismatch, match="expected sequence 0, but it is 2"):
            one.ref(Log, "a").ask(Write("stale"), expected_sequence=0)


def test_of_callers_who_expect_the_same_sequence_one_wins(store):
    Log = logbook()
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        first, *others = [log.ask(Write(t), expected_sequence=0, block=False) for t in "xyz"]
        assert first.get().next_sequence == 1
        for other in others:
            with pytest.raises(SequenceMismatch):
                other.get()
        assert log.state().lines == ["x"]
