"""What a step can do: ask aggregates, await, and be started by an event."""

import asyncio
import threading
from decimal import Decimal

import pytest

from sagacity import (
    Config,
    Context,
    EventRouter,
    Rejected,
    Runtime,
    SagaState,
    Start,
    StepContext,
    step,
    workflow,
)
from sagacity.domains.bank import Account, Deposit, Deposited, OpenAccount, Withdraw
from tests.logbook import PATIENCE
from tests.workflows.scripted import QUICK, ROME, Script, Trip, trip

TEN = Decimal(10)


def test_a_step_that_runs_again_does_not_repeat_its_commands(store):
    def pay(context: StepContext[str]) -> None:
        context.ask(Account, context.input, Deposit(TEN))
        context.ask(Account, context.input, Deposit(TEN))
        if context.attempt == 1:
            raise OSError

    flow = workflow("pay", [step("pay", pay, idempotent=True)])
    with Runtime([Account, flow], store=store, retry=QUICK) as runtime:
        runtime.ref(Account, "ann").ask(OpenAccount("Ann"))
        result = runtime.start(flow, "ann", correlation_id="visit").result(PATIENCE)
        assert result.state is SagaState.COMPLETED
        assert runtime.ref(Account, "ann").state().balance == 20
        assert len(list(runtime.events(correlation_id="visit", type=Deposited))) == 2


def test_a_replayed_step_asks_again_for_what_was_refused_and_for_nothing_else(store):
    def move(context: StepContext[str]) -> None:
        context.ask(Account, "ann", Deposit(Decimal(1)))
        context.ask(Account, "bob", Withdraw(TEN))

    flow = workflow("move", [step("move", move, on_failure="dead_letter")])
    with Runtime([Account, flow], store=store) as runtime:
        ann, bob = runtime.ref(Account, "ann"), runtime.ref(Account, "bob")
        ann.ask(OpenAccount("Ann"))
        bob.ask(OpenAccount("Bob"))
        run = runtime.start(flow, "")
        for _ in range(2):
            runtime.drain(PATIENCE)
            (letter,) = runtime.dead_letters.list()
            assert "insufficient funds" in letter.error
            bob.ask(Deposit(TEN / 2))
            runtime.dead_letters.replay()
        assert run.result(PATIENCE).state is SagaState.COMPLETED
        assert (ann.state().balance, bob.state().balance) == (1, 0)


@pytest.mark.parametrize("deposits", [0, 1])
def test_a_refusal_that_follows_an_accepted_command_has_its_step_undone(sqlite_store, deposits):
    def move(context: StepContext[str]) -> None:
        for _ in range(deposits):
            context.ask(Account, "ann", Deposit(TEN))
        context.ask(Account, "nobody", Withdraw(TEN))

    undone = []
    flow = workflow("move", [step("move", move, lambda _, result: undone.append(result))])
    with Runtime([Account, flow], store=sqlite_store) as runtime:
        runtime.ref(Account, "ann").ask(OpenAccount("Ann"))
        assert runtime.start(flow, "").result(PATIENCE).state is SagaState.FAILED
    assert undone == [None] * deposits


def watched(loops):
    async def open_account(context: StepContext[str]) -> int:
        loops.append(asyncio.get_running_loop())
        receipt = await context.ask(Account, context.input, OpenAccount("Ann"), block=False)
        return receipt.next_sequence

    async def undo(context, result):
        loops.append(asyncio.get_running_loop())

    async def refuse():
        loops.append(asyncio.get_running_loop())
        raise Rejected("no")

    return workflow("w", [step("open", open_account, undo), step("refuse", lambda _: refuse())])


def test_under_async_with_the_hosts_loop_runs_async_steps_even_recovered_ones(sqlite_store):
    loops = []
    flow = watched(loops)
    with Runtime([Account, flow], store=sqlite_store, background=False) as runtime:
        runtime.start(flow, "ann", id="recovered")

    async def main():
        async with Runtime([Account, flow], store=sqlite_store) as runtime:
            for run in (runtime.run("recovered"), await runtime.start(flow, "bob", block=False)):
                result = await run.result(PATIENCE, block=False)
                assert (result.state, result.results) == (SagaState.FAILED, {"open": 1})
                await run.cancel(block=False)
        assert loops == [asyncio.get_running_loop()] * 6

    asyncio.run(main())


def test_under_a_plain_with_the_runtimes_own_loop_runs_them(sqlite_store):
    loops = []
    flow = watched(loops)

    async def main():
        with Runtime([Account, flow], store=sqlite_store) as runtime:
            assert runtime.start(flow, "ann").result(PATIENCE).state is SagaState.FAILED
        assert len(loops) == 3
        assert set(loops) == {loops[0]} != {asyncio.get_running_loop()}

    asyncio.run(main())


def test_an_async_step_that_hangs_is_cancelled_and_undone(sqlite_store):
    cancelled, undone = threading.Event(), []

    async def hang(context):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    flow = workflow("w", [step("hang", hang, lambda _, result: undone.append(result), timeout=0.3)])
    with Runtime([flow], store=sqlite_store, config=Config(late_result_wait=0.01)) as runtime:
        assert runtime.start(flow, None).result(PATIENCE).state is SagaState.FAILED
        assert cancelled.wait(PATIENCE)
    assert undone == [None]


def test_a_service_that_is_missing_is_named(sqlite_store):
    flow = workflow("w", [step("mail", lambda context: context.resolve("mailer"))])
    with Runtime([flow], store=sqlite_store, services={"payments": object()}) as runtime:
        error = runtime.start(flow, None).result(PATIENCE).error
    assert "'mailer'" in error
    assert "payments" in error


@pytest.mark.parametrize(("id", "runs"), [(None, 2), ("only", 1)])
def test_a_saga_starts_runs_in_its_events_correlation(store, id, runs):
    flow, script = trip("a"), Script()

    def book(event: Deposited, context: Context) -> Start:
        return Start(flow, Trip(context.source.root), id=id)

    saga = EventRouter("book", source=Account).on(Deposited, book)
    with Runtime([Account, saga, flow], store=store, services=[script]) as runtime:
        account = runtime.ref(Account, "Rome")
        account.ask(OpenAccount("Ann"))
        for _ in range(2):
            account.ask(Deposit(TEN), correlation_id="visit")
        runtime.drain(PATIENCE)
        assert len(runtime.runs(state=SagaState.COMPLETED)) == runs
    seen = [(context.input, context.correlation_id) for context in script.contexts["a"]]
    assert seen == [(ROME, "visit")] * runs


def test_a_turn_that_fails_starts_no_run(store):
    flow = trip("a")
    saga = EventRouter("book", source=Account).on(
        Deposited, lambda event: [Start(flow, ROME), Start(flow, "not a trip")]
    )
    with Runtime([Account, saga, flow], store=store, retry=QUICK) as runtime:
        runtime.ref(Account, "ann").ask(OpenAccount("Ann"))
        runtime.ref(Account, "ann").ask(Deposit(TEN))
        runtime.drain(PATIENCE)
        assert [letter.component for letter in runtime.dead_letters.list()] == ["book"]
        assert runtime.runs() == []
