"""What callers can count on from a wait, and from its answer."""

import gc
import weakref

import pytest

from sagacity import EventRouter, Retry, Runtime, WaitTimeout
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    eventually,
    logbook,
    refuse,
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
