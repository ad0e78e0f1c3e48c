"""A run's result gives the refusal that made the run fail, and can raise it."""

import copy
from contextlib import suppress
from decimal import Decimal

import pytest

from sagacity import (
    Rejected,
    RunContext,
    RunFailed,
    SagaState,
    StepContext,
    UsageError,
    step,
    workflow,
)
from sagacity.domains.bank import Account, Deposit, OpenAccount
from sagacity.testing import Simulation
from tests.logbook import PATIENCE, running

DEPOSIT = Deposit(Decimal(1))


class SoldOut(Rejected):
    def __init__(self, item: str, left: Decimal) -> None:
        super().__init__(f"no {item} is left", "sold_out")
        self.item, self.left = item, left


def sell(ctx: StepContext) -> None:
    raise SoldOut("tea", Decimal("0.5"))


def deposit(ctx: StepContext) -> None:
    ctx.ask(Account, "nobody", DEPOSIT)


def post(ctx: StepContext) -> None:
    ctx.ask_all([(Account, "ann", OpenAccount("Ann")), (Account, "nobody", DEPOSIT)])


def nothing(ctx: StepContext) -> None: ...


def crash(ctx: StepContext, *_: object) -> None:
    raise OSError("the line is down")


listed = workflow("listed", [step("sell", sell)])


@workflow("flow")
async def flow(run: RunContext, how: str) -> int:
    match how:
        case "body":
            raise SoldOut("tea", Decimal("0.5"))
        case "step":
            await run.step(sell)
        case "gather":
            await run.gather(run.sleep(3600), run.step(sell))
        case "child":
            await run.child(flow, "gather")
        case "list":
            await run.child(listed, None)
        case "run.ask":
            await run.ask(Account, "nobody", DEPOSIT)
        case "ctx.ask":
            await run.step(deposit)
        case "ctx.ask_all":
            await run.step(post)
        case "wait":
            await run.sleep(3600)
        case _:
            with suppress(SoldOut):
                await run.step(sell)
            if how == "stuck":
                await run.step(nothing, compensate=crash)
            if how != "caught":
                await run.step(crash)
    return 7


@pytest.fixture
def sim():
    with Simulation([Account, flow, listed]) as sim:
        yield sim


@pytest.mark.parametrize("how", ["body", "step", "gather", "child", "list"])
def test_a_refusal_keeps_its_class_and_its_fields(sim, how):
    result = sim.start(flow, how).result()
    with pytest.raises(SoldOut, match="no tea is left") as raised:
        result.raise_for_failure()
    assert raised.value is result.refusal
    assert (result.refusal.code, result.refusal.left) == ("sold_out", Decimal("0.5"))


@pytest.mark.parametrize("how", ["run.ask", "ctx.ask", "ctx.ask_all"])
def test_an_aggregates_refusal_is_the_runs(sim, how):
    refusal = sim.start(flow, how).result().refusal
    assert (refusal.code, refusal.reason) == ("no_such_account", "the account is not open")


def test_a_refusal_that_the_body_caught_is_not_the_runs(sim):
    result = sim.start(flow, "caught").result()
    assert (result.refusal, result.raise_for_failure()) == (None, 7)

    result = sim.start(flow, "crash", id="r").result()
    with pytest.raises(RunFailed, match=r"'r' of flow did not complete: .*line is down") as raised:
        result.raise_for_failure()
    assert result.refusal is None
    assert (raised.value.state, raised.value.error) == (SagaState.FAILED, result.error)


def test_the_error_names_what_could_not_be_undone(sim):
    with pytest.raises(RunFailed, match="undoing nothing failed too") as raised:
        sim.start(flow, "stuck").result().raise_for_failure()
    assert raised.value.state is SagaState.COMPENSATION_FAILED


def test_a_run_that_is_unfinished_or_cancelled_gives_no_value(sim):
    run = sim.start(flow, "wait")
    with pytest.raises(UsageError, match="is still running"):
        run.progress().raise_for_failure()
    run.cancel()
    with pytest.raises(RunFailed, match="cancelled"):
        run.result().raise_for_failure()


def test_a_later_runtime_that_lacks_the_workflow_reads_the_same_refusal(store):
    with running(store, flow, listed) as runtime:
        first = runtime.start(flow, "child", id="r").result(PATIENCE)
    with running(store) as runtime:
        again = runtime.run("r").result(PATIENCE)

    assert again == copy.deepcopy(first)
    assert (type(again.refusal), vars(again.refusal)) == (SoldOut, vars(first.refusal))
