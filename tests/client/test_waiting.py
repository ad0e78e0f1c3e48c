"""What callers can count on from a wait, and from its answer."""

import asyncio
import gc
import weakref

import pytest

from sagacity import EventRouter, Projector, Retry, Runtime, WaitTimeout, handles
from sagacity.journal.queries import Session
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    eventually,
    logbook,
    refuse,
    run_script,
    running,
)
from tests.workflows.scripted import ROME, trip


def test_drain_does_not_wait_for_a_poll_to_pass_over_an_unwanted_event(sqlite_store):
    Log, Other, gate = logbook(), logbook("other"), Gate()
    saga = EventRouter("idle", source=Other).on(Written, lambda _: None)
    Door = logbook("door", gate=lambda: (gate(), refuse()))
    with running(sqlite_store, Log, Other, Door, saga, poll_interval=10 * PATIENCE) as runtime:
        with gate.holding(runtime.ref(Door, "a")):
            runtime.ref(Log, "a").ask(Write("x"), block=False)
            drained = runtime.drain(PATIENCE, block=False)
        drained.get()
        assert runtime.ref(Log, "a").state().lines == ["x"]


def test_a_callback_that_raises_keeps_nobody_from_a_reply(caplog):
    gate = Gate()
    Log = logbook(gate=gate)
    with running(":memory:", Log) as runtime:
        with gate.holding(runtime.ref(Log, "door")):
            runtime.ref(Log, "a").ask(Write("x"), block=False).when_done(Fault())
            neighbour = runtime.ref(Log, "b").ask(Write("x"), block=False)
        assert neighbour.get(timeout=PATIENCE).next_sequence == 1
    assert "a future's callback raised" in caplog.text


def test_a_runs_result_honours_its_timeout_while_the_store_is_busy():
    flow, gate = trip("a"), Gate()
    Log = logbook(gate=gate)
    with running(":memory:", Log, flow, background=False, retry=Retry(attempts=1)) as runtime:
        run = runtime.start(flow, ROME)
        with gate.holding(runtime.ref(Log, "door")) as held:
            with pytest.raises(WaitTimeout):
                run.result(timeout=0.01)
            assert not held.done


def test_a_service_that_keeps_a_receipt_is_freed_with_its_runtime():
    Log, service = logbook(), Fault()
    with Runtime([Log], store=":memory:", services=[service]) as runtime:
        service.receipt = runtime.ref(Log, "a").ask(Write("x"))
    kept = weakref.ref(service)
    del runtime, service

    eventually(lambda: gc.collect() >= 0 and kept() is None)


def test_a_wait_that_is_given_up_costs_nothing_and_can_be_taken_up_again(sqlite_store, monkeypatch):
    Book, fault = logbook(), Fault()

    class View(Projector, name="view", sources=[Book]):
        @handles
        def show(self, event: Written) -> None:
            fault()

    async def cancel(waits):
        timed = [asyncio.wait_for(wait, 0.01) for wait in waits]
        return await asyncio.gather(*timed, return_exceptions=True)

    with running(sqlite_store, Book, View) as runtime:
        position = runtime.ref(Book, "a").ask(Write("x")).position
        waits = [runtime.wait_for(View, position, block=False) for _ in range(50)]
        assert {type(each) for each in asyncio.run(cancel(waits[1:]))} == {TimeoutError}
        with pytest.raises(WaitTimeout):
            waits[0].get(timeout=0.01)
        runtime.drain(PATIENCE)

        checks, event_at = [], Session.event_at
        monkeypatch.setattr(Session, "event_at", lambda *at: checks.append(1) or event_at(*at))
        runtime.ref(Book, "a").ask(Write("y"))
        runtime.drain(PATIENCE)
        assert checks == []

        fault.mend()
        runtime.dead_letters.replay()
        assert [wait.get(timeout=PATIENCE) for wait in waits[:2]] == [None, None]


def stalled(gate):
    Log = logbook()

    class View(Projector, name="view", sources=[Log]):
        @handles
        def written(self, event: Written) -> None:
            gate()

    return Log, View


def is_answered_at_once(future):
    try:
        future.get(timeout=0)
    except WaitTimeout:
        return False
    return True


@pytest.mark.parametrize("wait", ["wait_for", "rebuild"])
def test_a_wait_that_is_left_is_forgotten_and_can_still_be_polled(wait):
    Log, View = stalled(gate := Gate())
    with running(":memory:", Log, View, claim_time=0.3) as runtime:
        position = runtime.ref(Log, "a").ask(Write("x")).position
        arguments = [position] if wait == "wait_for" else []
        future = getattr(runtime, wait)(View, *arguments, block=False)
        watches = runtime._host._dispatcher._watches
        eventually(watches.awaits_background)
        assert not is_answered_at_once(future)
        eventually(lambda: not watches.awaits_background())

        gate.open()
        eventually(lambda: is_answered_at_once(future))


def test_a_reply_is_not_lost_if_it_comes_during_a_collection_in_the_waiting_thread():
    program = """
        import gc, queue
        from sagacity.engine.lanes.mailbox import Reply

        class Garbage:
            def __del__(self):
                thread = threading.Thread(target=self.reply.set)
                thread.start()
                thread.join()

        dicts, _ = [], [Reply() for _ in range(100)]
        for number in range(100):
            gc.disable()
            garbage, reply = Garbage(), Reply()
            garbage.cycle, garbage.reply, reply.resend_id = garbage, reply, "id"
            dicts.append([{} for _ in range(100)])  # Empties CPython's free list of dicts.
            del garbage
            gc.set_threshold(gc.get_count()[0] + number % 4)
            gc.enable()
            reply.when_done(int)
            gc.collect()
            assert reply.done
    """
    assert run_script(program).returncode == 0
