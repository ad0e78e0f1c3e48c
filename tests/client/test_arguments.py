"""Ids may be ints or UUIDs as well as text, and durations timedeltas as well as seconds."""

from datetime import timedelta
from uuid import UUID

import pytest

from sagacity import Config, EventRouter, Retry, Runtime, Send, Start, WaitTimeout, step, workflow
from sagacity.testing import Scenario, Simulation
from tests.logbook import PATIENCE, Gate, Write, Written, logbook, running

Log, Copy = logbook(), logbook("copy")
each_id = pytest.mark.parametrize("id", [0, 7, UUID(int=7)], ids=str)


@each_id
def test_a_caller_can_give_any_id_so(id):
    with Simulation([Log]) as sim:
        first = sim.ref(Log, id).ask(Write("x"), command_id=id, correlation_id=id)
        sim.ref(Log, "other").ask(Write("y"))

        assert sim.ref(Log, str(id)).ask(Write("x"), command_id=str(id)) == first
        assert [event.root for event in sim.events(root=id)] == [str(id)]
        assert [event.root for event in sim.events(correlation_id=id)] == [str(id)]
        assert sim.dead_letters.list(correlation_id=id) == []


@each_id
def test_so_can_a_saga_and_a_step(id):
    flow = workflow("flow", [step("a", lambda ctx: ctx.ask(Copy, id, Write("step")).next_sequence)])
    saga = EventRouter("saga", source=Log).on(
        Written,
        lambda event, destination: [Send(Copy, id, Write("saga")), Start(flow, None, id=id)],
        prepares=lambda event: (Copy, id),
    )
    with Simulation([Log, Copy, saga, flow]) as sim:
        sim.ref(Log, "a").ask(Write("x"))
        sim.drain()

        assert sorted(sim.ref(Copy, str(id)).state().lines) == ["saga", "step"]
        assert sim.run(id) == sim.start(flow, None, id=id) == sim.run(str(id))
    Scenario(saga, id).when(Written("x")).then(Send(Copy, id, Write("saga")), Start(flow, None, id))


def test_a_timedelta_bounds_a_wait():
    short, long, gate = timedelta(milliseconds=10), timedelta(seconds=PATIENCE), Gate()
    Door = logbook(gate=gate)
    runtime = running(":memory:", Door)
    with gate.holding(runtime.ref(Door, "a")) as held:
        with pytest.raises(WaitTimeout):
            runtime.drain(short)
        with pytest.raises(TimeoutError):
            runtime.drain(block=False).get(timeout=short)
    held.get(timeout=long)

    assert runtime.ref(Door, "a").ask(Write("x"), timeout=long).next_sequence == 2
    assert runtime.ref(Door, "a").state(timeout=long).next_sequence == 2
    runtime.close(long)


def test_a_timedelta_is_a_setting():
    assert Retry(delay=timedelta(minutes=1), max_delay=timedelta(hours=1)) == Retry(3, 60, 2, 3600)
    with Runtime([], store=":memory:", config=Config(claim_time=timedelta(minutes=1))) as runtime:
        assert runtime._registry.setup.config.claim_time == 60
