"""Three bugs in a function workflow, each beside its fix."""

import contextlib
import time
from dataclasses import dataclass

import pytest
from hypothesis import given

from sagacity import Rejected, RunContext, SagaState, StepContext, workflow
from sagacity.testing import Plan, Simulation, schedules
from tests.testing.search import examples, quick
from tests.testing.test_planted_bugs import story_of


@dataclass(frozen=True)
class Approved:
    pass


def charge(ctx: StepContext, note: str) -> None:
    ctx.resolve("charges").setdefault(ctx.idempotency_key, 1)


def refund(ctx: StepContext, result: None, note: str) -> None:
    ctx.resolve("charges")[ctx.action_key] = 0


def body_reads_the_clock(fixed, schedule):
    @workflow("order")
    async def order(run: RunContext, input: None) -> None:
        await run.step(charge, f"at {run.now if fixed else time.time_ns()}", compensate=refund)

    with Simulation([order], schedule, services={"charges": {}}) as sim:
        sim.start(order, None, id="o").result()


def step_has_no_compensation(fixed, schedule):
    @workflow("order")
    async def order(run: RunContext, input: None) -> None:
        await run.step(charge, "", compensate=refund if fixed else None)

    with Simulation([order], schedule, services={"charges": (charges := {})}) as sim:
        has_completed = sim.start(order, None, id="o").result().state is SagaState.COMPLETED
        sim.drain()
        assert sum(charges.values()) == has_completed, "a failed order is charged"


def approval_races_its_timeout(fixed, schedule):
    """The bug: an approval is accepted just after the run has timed out, and is then ignored."""

    @workflow("order")
    async def order(run: RunContext, input: None) -> bool:
        if await run.receive(Approved, timeout=3600):
            return True
        await run.step(charge, "for expiring", idempotent=True)
        return fixed and await run.receive(Approved, timeout=0) is not None

    with Simulation([order], schedule, services={"charges": {}}) as sim:
        run = sim.start(order, None, id="o")
        sim.advance(3600, settle=False)
        sim.status(block=False).get()  # The approver looks first, and work goes on meanwhile.
        with contextlib.suppress(Rejected):
            run.send(Approved())
            assert run.result().value, "an approval was accepted and ignored"


BUGS = {
    body_reads_the_clock: "must do the same at every replay",
    step_has_no_compensation: "a failed order is charged",
    approval_races_its_timeout: "an approval was accepted and ignored",
}


def search(domain, count, *, fixed):
    @quick(count)
    @given(schedules())
    def run(schedule):
        domain(fixed, schedule)

    run()


@pytest.mark.parametrize("domain", BUGS)
def test_a_planted_bug_is_found_in_200_examples_and_shrinks_to_ten_steps(domain):
    with pytest.raises(AssertionError, match=BUGS[domain]) as failure:
        search(domain, 200, fixed=False)
    assert 1 <= len(story_of(failure.value).splitlines()[1:]) <= 10


@pytest.mark.parametrize("domain", BUGS)
def test_a_corrected_workflow_passes(domain):
    search(domain, examples(50), fixed=True)


@pytest.mark.parametrize("domain", [step_has_no_compensation, approval_races_its_timeout])
def test_the_races_do_not_show_in_the_plain_order(domain):
    domain(False, Plan())
