"""A step that holds a permit may wait for a run that needs one, unless the wait cannot end."""

import asyncio

from sagacity import Limit, SagaState, StepContext, WaitTimeout, step, workflow
from sagacity.testing import Simulation
from tests.logbook import PATIENCE, Gate, eventually, running

pair = Limit("pair", concurrency=2)
REFUSAL = "UsageError: this step holds a permit of the limit pair"


async def call(ctx: StepContext[int]) -> None:
    await asyncio.sleep(ctx.input)


inner = workflow("inner", [step("a", call, limit=pair)])


async def delegate(ctx: StepContext[int]) -> None:
    """Wait for an inner run, for at most `ctx.input` seconds if that is not 0."""
    await asyncio.sleep(1)
    run = await ctx.resolve("runtimes")[0].start(inner, 0, block=False)
    try:
        await run.result(ctx.input or None, block=False)
    except WaitTimeout:
        await asyncio.sleep(5)


outer = workflow("outer", [step("a", delegate, limit=pair)])


def simulation():
    runtimes = []
    runtimes.append(Simulation([pair, inner, outer], services={"runtimes": runtimes}))
    return runtimes[0]


def test_the_wait_goes_on_while_another_holder_will_return_its_permit():
    with simulation() as sim:
        sim.start(inner, 5)
        assert sim.start(outer, 0).result().state is SagaState.COMPLETED


def test_when_every_holder_waits_only_one_of_them_gets_the_error():
    with simulation() as sim:
        runs = [sim.start(outer, 0) for _ in range(2)]
        errors = [error for run in runs if (error := run.result(timeout=2).error)]

        assert len(errors) == 1
        assert REFUSAL in errors[0]


def test_a_holder_that_has_given_its_wait_up_no_longer_counts_as_waiting():
    with simulation() as sim:
        impatient = sim.start(outer, 1)
        sim.advance(0.5)
        sim.start(inner, 1)  # This run keeps the limit full as the first step begins to wait.
        sim.advance(0.4)
        sim.start(inner, 1)
        patient = sim.start(outer, 0)

        assert [run.result().error for run in (impatient, patient)] == [None, None]


def test_holders_that_wait_in_different_processes_return_their_permits_once_they_time_out(store):
    gates, errors = [Gate(), Gate()], []

    def delegate(ctx: StepContext[int]) -> None:
        gates[ctx.input]()
        try:
            runtimes[ctx.input].start(inner, 0).result(PATIENCE)
        except Exception as error:
            errors.append(f"{type(error).__name__}: {error}")

    flows = [workflow(name, [step("a", delegate, limit=pair, timeout=1)]) for name in "xy"]
    with (
        running(store, pair, inner, flows[0]) as first,
        running(store, pair, inner, flows[1]) as second,
    ):
        runtimes = first, second
        for number, gate in enumerate(gates):
            runtimes[number].start(flows[number], number)
            gate.wait_until_reached()
        for gate in gates:
            gate.open()

        eventually(lambda: first.status().runs.get("inner") == {"completed": 2})
        assert REFUSAL in errors[0]
