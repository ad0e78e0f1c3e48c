"""An erasure that is not forced loses no money in flight."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagacity import (
    BY_ROOT,
    ProcessManager,
    Rejected,
    RunContext,
    SagaState,
    Schedule,
    Send,
    StepContext,
    handles,
    workflow,
)
from sagacity.domains import bank
from sagacity.domains.bank import Account, Deposit, OpenAccount, SendMoney, Withdraw, Withdrawn
from sagacity.testing import Simulation, schedules
from tests.testing.search import examples, quick

TEN, FOR_ESCROW = Decimal(10), Decimal(7)
ROOTS = "ann", "bob", "cy"


@dataclass(frozen=True)
class Settle:
    amount: Decimal


class Escrow(ProcessManager, name="escrow", sources=[Account], key=BY_ROOT):
    """Holds a purchase's money in a timer, and then pays the shop."""

    @handles
    def hold(self, event: Withdrawn, context) -> Schedule | None:
        is_purchase = event.amount == FOR_ESCROW
        return Schedule(context.new_id(), Settle(event.amount), after=100) if is_purchase else None

    @handles
    def settle(self, message: Settle) -> Send:
        return Send(Account, "shop", Deposit(message.amount))


def take(ctx: StepContext, root: str) -> bool:
    return bool(ctx.ask(Account, root, Withdraw(TEN)))


def give_back(ctx: StepContext, result: bool | None, root: str) -> None:
    if result:
        ctx.ask(Account, root, Deposit(TEN))


@workflow("taking")
async def taking(run: RunContext, root: str) -> None:
    await run.ask(Account, root, Withdraw(TEN), compensate=Deposit(TEN))


@dataclass(frozen=True)
class Payment:
    how: str
    source: str
    to: str


@workflow("paying")
async def paying(run: RunContext, payment: Payment) -> None:
    if payment.how == "command":
        await run.ask(Account, payment.source, Withdraw(TEN), compensate=Deposit(TEN))
    elif payment.how == "step":
        await run.step(take, payment.source, compensate=give_back, idempotent=True)
    else:
        await run.child(taking, payment.source, id=run.id)
    await run.sleep(100)
    await run.ask(Account, payment.to, Deposit(TEN))


COMPONENTS = [*bank.COMPONENTS, Escrow, taking, paying]


def opened(schedule=None):
    sim = Simulation(COMPONENTS, schedule)
    for root in (*ROOTS, "shop"):
        sim.ref(Account, root).ask(OpenAccount(root, Decimal(1000)))
    return sim


def test_a_pending_timer_is_refused_by_name():
    with opened() as sim:
        sim.ref(Account, "ann").ask(Withdraw(FOR_ESCROW))
        sim.drain()
        with pytest.raises(Rejected, match=r"its timer '\w+' is to send Settle"):
            sim.erase(Escrow, "ann", reason="a request")

        assert sim.erase(Account, "ann", reason="a request").caused == [("escrow", "ann")]
        assert len(sim.erase(Escrow, "ann", reason="a request", force=True).dropped) == 1


@pytest.mark.parametrize("how", ["command", "step", "child"])
def test_a_run_that_may_compensate_is_refused_by_name_until_it_has_ended(how):
    with opened() as sim:
        run = sim.start(paying, Payment(how, "ann", "bob"), id="r")
        sim.drain()
        name = "taking" if how == "child" else "paying"
        with pytest.raises(Rejected, match=f"the run {name}/r may yet send it a compensation"):
            sim.erase(Account, "ann", reason="a request")
        if how == "child":
            with pytest.raises(Rejected, match="its parent may yet undo it"):
                sim.erase(taking, "r", reason="a request")
        sim.erase(Account, "bob", reason="a request")
        sim.advance(200)

        assert run.result().state is SagaState.FAILED
        assert sim.ref(Account, "ann").state().balance == 1000
        assert sim.erase(Account, "ann", reason="a request").dropped == []


def test_an_open_run_keeps_only_the_streams_that_its_current_generation_has_asked():
    @workflow("holding")
    async def holding(run: RunContext, root: str) -> None:
        await run.ask(Account, root, Withdraw(TEN))
        if root == "ann":
            return run.continue_as_new("bob")
        try:
            await run.receive(str)
        finally:
            await run.ask(Account, root, Deposit(TEN))

    with Simulation([Account, holding]) as sim:
        for root in ROOTS:
            sim.ref(Account, root).ask(OpenAccount(root, TEN))
        sim.start(holding, "ann", id="r")
        sim.drain()

        assert sim.erase(Account, "ann", reason="a request").caused == [("holding", "r")]
        with pytest.raises(Rejected, match="holding/r may yet send it a compensation"):
            sim.erase(Account, "bob", reason="a request")


def test_a_process_manager_with_only_a_timer_is_masked_and_still_pays():
    with opened() as sim:
        sim.ref(Account, "ann").ask(Withdraw(FOR_ESCROW), metadata={"user": "ann"})
        sim.drain()
        masks = {"mask_message": lambda each: each, "mask_metadata": lambda _: {}}
        sim.rewrite(Escrow, "ann", lambda event: event, reason="a request", **masks)
        sim.advance(200)

        *_, paid = sim.events(root="shop")
        assert (paid.data.amount, paid.metadata) == (FOR_ESCROW, {})


ACTIONS = ["send", "buy", "command", "step", "child", "wait", "cancel"]
ACTIONS += ["erase an account", "erase an escrow", "erase a run", "erase a child"]
roots = st.sampled_from(ROOTS)


@quick(examples(15))
@given(
    st.lists(st.tuples(st.sampled_from(ACTIONS), roots, roots), min_size=8, max_size=30),
    schedules(slow_steps=False, outages=False, clock_steps=False),
)
def test_the_banks_total_holds_through_erasures_that_are_not_forced(actions, schedule):
    with opened(schedule) as sim:
        paid_out, runs = 0, []
        for action, root, other in actions:
            account, last = sim.ref(Account, root), str(len(runs) - 1)
            with suppress(Rejected, LookupError):
                if action == "send":
                    account.ask(SendMoney(other, TEN))
                elif action == "buy":
                    account.ask(Withdraw(FOR_ESCROW))
                elif action == "wait":
                    sim.advance(60, settle=False)
                elif action == "cancel":
                    # A step that is in doubt has no result, so `give_back` would keep the money.
                    [run for how, run in runs if how != "step"][-1].cancel()
                elif action == "erase an account":
                    balance = sim.states(Account)[root].balance
                    sim.erase(Account, root, reason="a request")
                    paid_out += balance
                elif action == "erase an escrow":
                    sim.erase(Escrow, root, reason="a request")
                elif action.startswith("erase"):
                    sim.erase(
                        paying if action == "erase a run" else taking, last, reason="a request"
                    )
                else:
                    run = sim.start(paying, Payment(action, root, other), id=str(len(runs)))
                    runs.append((action, run))
        sim.advance(10_000)

        assert paid_out + sum(each.balance for each in sim.states(Account).values()) == 4000
