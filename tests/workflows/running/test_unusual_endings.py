"""Only an attempt whose function cannot have had an effect is run again with no attempt counted."""

import asyncio

from sagacity import Runtime, SagaState, StepContext, step, workflow
from sagacity.errors import Postponed
from sagacity.testing import Simulation
from tests.logbook import PATIENCE
from tests.workflows.leftovers import leftovers


def test_a_plain_step_that_raises_postponed_is_in_doubt_and_is_not_run_again():
    calls = []

    def pay(ctx: StepContext) -> None:
        calls.append("pay")
        if len(calls) == 1:
            raise Postponed("not now")

    flow = workflow("flow", [step("pay", pay, lambda *_: calls.append("refund"))])
    with Simulation([flow]) as sim:
        result = sim.start(flow, None).result()

    assert (result.state, result.error) == (SagaState.FAILED, "pay: Postponed: not now")
    assert calls == ["pay", "refund"]


def test_an_async_attempt_whose_task_is_cancelled_before_it_starts_begins_anew(sqlite_store):
    attempts, cancelled = [], []

    async def pay(ctx: StepContext) -> None:
        attempts.append(ctx.attempt)

    def cancel_the_first(loop, coroutine, **options):
        task = asyncio.Task(coroutine, loop=loop, **options)
        if not cancelled:
            cancelled.append(task.cancel())
        return task

    async def main():
        async with Runtime([flow], store=sqlite_store) as runtime:
            asyncio.get_running_loop().set_task_factory(cancel_the_first)
            run = await runtime.start(flow, None, block=False)
            return await run.result(PATIENCE, block=False), leftovers(runtime)

    flow = workflow("flow", [step("pay", pay, timeout=3600)])
    result, left = asyncio.run(main())

    assert (result.state, left) == (SagaState.COMPLETED, {})
    assert (cancelled, attempts) == ([True], [1])
