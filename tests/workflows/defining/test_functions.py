"""Steps, commands and sleeps of a function workflow, and what their failures mean."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID, uuid4

import pydantic
import pytest
from hypothesis import given

from sagacity import (
    DeadLettered,
    EventRouter,
    Rejected,
    RunContext,
    RunEnded,
    SagaState,
    Send,
    StepContext,
    StepFailed,
    limits,
    workflow,
)
from sagacity.domains.bank import Account, Deposit, OpenAccount, Withdraw, Withdrawn
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE, Fault, Gate, Write, eventually, logbook, running
from tests.testing.search import examples, quick
from tests.workflows.bodies import do, flow, letters, started, undo, undoable
from tests.workflows.scripted import Script, opened


class Invoice(pydantic.BaseModel):
    """A pydantic model, whose field types must survive being stored by a run."""

    id: UUID
    due: datetime
    amounts: list[Decimal]


@dataclass
class Cart:
    """A mutable argument, to show that each attempt gets its own copy."""

    items: list[str]


class NoStock(Rejected):
    """A subclass of `Rejected` with an attribute of its own."""

    def __init__(self, sku):
        super().__init__(f"no {sku}", "no_stock")
        self.sku = sku


def test_arguments_results_and_the_value_keep_their_types(store):
    def surcharge(ctx: StepContext, invoice: Invoice, fee: Decimal) -> Invoice:
        assert (type(invoice.id), ctx.input.id) == (UUID, invoice.id)
        return invoice.model_copy(update={"amounts": [*invoice.amounts, fee]})

    @workflow("bill")
    async def bill(run: RunContext, invoice: Invoice) -> Invoice:
        for _ in range(2):
            invoice = await run.step(surcharge, invoice, Decimal("0.10"))
        return invoice

    invoice = Invoice(id=uuid4(), due=datetime(2030, 1, 1, tzinfo=UTC), amounts=[])
    with running(store, bill) as runtime:
        runtime.start(bill, invoice, id="r").result(PATIENCE)
    with running(store, bill) as runtime:
        value = runtime.run("r").result().value

    assert value == invoice.model_copy(update={"amounts": [Decimal("0.10")] * 2})


def test_workers_and_the_body_get_their_own_copies():
    def grab(ctx: StepContext, cart: Cart) -> Cart:
        cart.items.append("grabbed")
        return cart

    def look(ctx: StepContext, cart: Cart | None, first: Cart) -> None:
        undone.extend([cart.items, first.items])

    async def body(run):
        cart = Cart(["a"])
        result = await run.step(grab, cart, compensate=look)
        seen.append([*cart.items])
        result.items.clear()
        cart.items.clear()
        raise Rejected("enough")

    seen, undone = [], []
    with started(flow(body)):
        assert (seen[0], undone) == (["a"], [["a", "grabbed"], ["a"]])


def test_each_operation_has_a_key_of_its_own_that_holds_for_its_attempts():
    async def body(run):
        for _ in range(2):
            await run.step(do, "a", idempotent=True)

    with started(flow(body), script := Script(a=[OSError()])) as (_, run):
        first, again, second = script.keys("a")
        assert first == again != second
        assert run.result().results == {"do": "A", "do#2": "A"}


@quick(examples(40))
@given(schedules())
def test_the_time_and_new_ids_are_the_same_at_every_replay(schedule):
    async def body(run):
        seen = [run.now.isoformat(), run.new_id()]
        await run.sleep(1)
        await run.step(do, repr(seen), idempotent=True)
        return [*seen, run.now.isoformat(), run.new_id()]

    with started(flow(body), plan=schedule) as (sim, run):
        sim.advance(2)
        result = run.result()

        assert result.state is SagaState.FAILED or len(set(result.value)) == 4


def test_a_sleep_ends_on_time_through_a_crash():
    async def body(run):
        began = run.now
        await run.sleep(timedelta(days=30))
        await run.sleep(began + timedelta(days=31))
        await run.sleep(began)
        return (run.now - began).days

    with started(flow(body)) as (sim, run):
        sim.crash()
        sim.advance(timedelta(days=31, seconds=-1))
        assert run.state is SagaState.RUNNING
        sim.advance(1)
        assert run.result().value == 31


def test_a_step_raises_its_own_refusal_and_is_not_undone():
    async def body(run):
        try:
            await undoable(run, "a")
        except NoStock as error:
            return [error.sku, error.code]

    with started(flow(body), script := Script(a=[NoStock("lamp")])) as (_, run):
        assert (run.result().value, script.undone) == (["lamp", "no_stock"], [])


def catching(**options):
    async def body(run):
        try:
            await run.step(do, "a", **options)
        except StepFailed as error:
            await run.step(do, "next")
            return [error.step, error.error, str(error.in_doubt)]

    return flow(body)


def test_a_step_in_doubt_is_undone_before_it_raises():
    with started(catching(compensate=undo), script := Script(a=[OSError("cut")])) as (_, run):
        assert run.result().value == ["do", "OSError: cut", "False"]
        assert script.calls == ["a", "undo_a", "next"]


def test_a_step_with_no_compensation_raises_in_doubt():
    with started(catching(), Script(a=[OSError("cut")])) as (_, run):
        assert run.result().value[2] == "True"


@pytest.mark.parametrize(("resolution", "in_doubt"), [("replay", "False"), ("discard", "True")])
def test_the_body_waits_for_the_letter_of_an_exhausted_compensation(resolution, in_doubt):
    script = Script(a=[OSError()], undo_a=[OSError(), OSError()])
    with started(catching(compensate=undo), script) as (sim, run):
        assert (letters(sim), "next" in script.calls) == (["FailedCompensation"], False)
        assert [wait.kind for wait in run.waits()] == ["dead letter"]
        getattr(sim.dead_letters, resolution)(sim.dead_letters.list()[0].id)

        assert run.result().value[2] == in_doubt


def test_a_success_after_the_failure_was_raised_is_a_letter_whose_replay_undoes_it(sqlite_store):
    def slow(ctx: StepContext) -> str:
        gate()
        return "late"

    async def body(run):
        try:
            await run.step(slow, compensate=lambda _, result: undone.append(result), timeout=0.05)
        except StepFailed:
            return "went on"

    gate, undone, definition = Gate(), [], flow(body)
    with opened(sqlite_store, definition, Script(), late_result_wait=0.05) as runtime:
        assert runtime.start(definition, None, id="r").result(PATIENCE).value == "went on"
        gate.open()
        assert eventually(lambda: letters(runtime)) == ["LateSuccess"]
    with opened(sqlite_store, definition, Script()) as runtime:
        runtime.dead_letters.replay()
        runtime.drain(PATIENCE)

        assert (undone, runtime.run("r").state) == ([None, "late"], SagaState.COMPLETED)


@pytest.mark.parametrize(("resolution", "value"), [("replay", "A"), ("discard", "gave up")])
def test_a_step_can_wait_for_an_operator(resolution, value):
    async def body(run):
        try:
            return await undoable(run, "a", on_failure="dead_letter")
        except StepFailed:
            return "gave up"

    with started(flow(body), Script(a=[OSError()])) as (sim, run):
        getattr(sim.dead_letters, resolution)(sim.dead_letters.list()[0].id)

        assert (run.result().value, run.result().error) == (value, None)


def test_an_uncaught_failure_undoes_the_run_in_reverse_order_of_completion():
    async def body(run):
        await undoable(run, "first")
        await run.gather(undoable(run, "slow", 5), undoable(run, "quick", 1))
        await undoable(run, "last")

    with started(flow(body), script := Script(last=[Rejected("no", "nope")])) as (_, run):
        result = run.result()

    assert script.undone == [("slow", "SLOW"), ("quick", "QUICK"), ("first", "FIRST")]
    assert (result.state, result.error) == (SagaState.FAILED, "Rejected (nope): no")


@pytest.mark.parametrize("resolution", ["replay", "discard"])
def test_a_bug_in_the_body_is_a_letter_that_undoes_nothing_until_it_is_discarded(resolution):
    async def body(run):
        await undoable(run, "a")
        bug()
        return await undoable(run, "b")

    bug = Fault()
    with started(flow(body), script := Script()) as (sim, run):
        (letter,) = sim.dead_letters.list()
        assert ("broken" in letter.error, "bug()" in letter.traceback) == (True, True)
        assert (run.state, script.calls) == (SagaState.RUNNING, ["a"])
        assert [wait.kind for wait in run.waits()] == ["dead letter"]
        assert list(sim.status().waiting["flow"]) == ["dead letter"]
        if resolution == "replay":
            bug.mend()
        getattr(sim.dead_letters, resolution)(letter.id)
        run.result()

    assert script.calls == ["a", "b" if resolution == "replay" else "undo_a"]


def test_a_bug_before_the_first_operation_is_a_letter_whose_replay_starts_the_run():
    async def body(run):
        bug()
        return 1

    bug, definition = Fault(), flow(body)
    with Simulation([definition]) as sim:
        with pytest.raises(DeadLettered, match="broken"):
            sim.start(definition, None, id="r")
        bug.mend()
        sim.dead_letters.replay()
        sim.drain()

        assert sim.run("r").result().value == 1


@quick(examples(40))
@given(schedules(crashes=False, slow_steps=False))
def test_evicting_a_run_has_no_effect_through_its_finally_blocks(schedule):
    async def body(run):
        try:
            for _ in range(3):
                await run.sleep(1)
        finally:
            await run.step(do, "finally")

    with started(flow(body), script := Script(), plan=schedule) as (sim, run):
        sim.advance(600)

        assert (run.result().state, script.calls) == (SagaState.COMPLETED, ["finally"])


@quick(examples(60))
@given(schedules())
def test_a_command_takes_effect_exactly_once_and_is_undone_by_another(schedule):
    @workflow("spend")
    async def spend(run: RunContext, amounts: list[Decimal]) -> None:
        for amount in amounts:
            receipt = await run.ask(Account, "a", Withdraw(amount), compensate=Deposit(amount))
            assert [each.data for each in receipt.events] == [Withdrawn(amount)]

    with Simulation([Account, spend], schedule) as sim:
        sim.ref(Account, "a").ask(OpenAccount("A", Decimal(10)))
        good = sim.start(spend, [Decimal(1), Decimal(1)]).result()
        bad = sim.start(spend, [Decimal(5), Decimal(2), Decimal(5)]).result()

        assert (good.state, bad.state) == (SagaState.COMPLETED, SagaState.FAILED)
        assert "insufficient_funds" in bad.error
        assert sim.ref(Account, "a").state().balance == 8


def test_a_receipt_is_that_which_a_caller_would_get(store):
    async def body(run):
        receipts.append(await run.ask(Log, "a", Write("x")))

    Log, receipts, definition = logbook(), [], flow(body)
    with running(store, Log, definition) as runtime:
        runtime.start(definition, None).result(PATIENCE)

        assert list(receipts[0].events) == list(runtime.events(domain="log"))


def test_a_command_whose_letter_is_discarded_is_refused():
    async def body(run):
        try:
            await run.ask(Log, "a", Write("x"))
        except Rejected as error:
            return error.code

    Log = logbook(x=Fault())
    with started(flow(body), None, Log) as (sim, run):
        assert [(wait.kind, wait.detail) for wait in run.waits()] == [("command", "log/a")]
        sim.dead_letters.discard(sim.dead_letters.list()[0].id)

        assert run.result().value == "discarded"


def test_a_refused_compensating_command_is_a_letter_that_asks_again():
    async def body(run):
        await run.ask(Log, "a", Write("do"), compensate=Write("undo"))
        raise Rejected("no")

    Log = logbook(undo=Fault(1, Rejected("not now")))
    with started(flow(body), None, Log) as (sim, run):
        assert (run.state, letters(sim)) == (SagaState.COMPENSATION_FAILED, ["FailedCompensation"])
        sim.dead_letters.replay()

        assert run.result().state is SagaState.FAILED
        assert sim.ref(Log, "a").state().lines == ["do", "undo"]


def test_a_run_can_ask_more_often_than_a_chain_of_causes_may_be_long():
    async def body(run):
        for _ in range(limits.HOPS + 5):
            await run.ask(Account, "a", Deposit(Decimal(1)))

    with running(":memory:", Account, definition := flow(body)) as runtime:
        runtime.ref(Account, "a").ask(OpenAccount("A"))

        assert runtime.start(definition, None).result(PATIENCE).state is SagaState.COMPLETED


def test_a_run_with_too_many_operations_is_a_letter_that_says_so(monkeypatch):
    async def body(run):
        while True:
            await run.step(do, "a")

    monkeypatch.setattr(limits, "OPERATIONS", 10)
    with started(flow(body), script := Script()) as (sim, _):
        assert "10 operations" in sim.dead_letters.list()[0].error
        assert len(script.calls) == 10


def test_a_live_run_is_not_replayed_for_each_step(store):
    async def body(run):
        begun.append(1)
        for _ in range(50):
            await run.step(do, "a")

    begun, definition = [], flow(body)
    with opened(store, definition, Script()) as runtime:
        runtime.start(definition, None).result(PATIENCE)  # The first run is rehearsed.
        begun.clear()
        runtime.start(definition, None).result(PATIENCE)

    assert len(begun) <= 2


def test_a_saga_can_follow_the_ends_of_runs():
    async def body(run):
        raise Rejected("no")

    def note(event, context):
        return Send(Log, "ends", Write(f"{context.source.root} {event.state}"))

    Log, definition = logbook(), flow(body)
    saga = EventRouter("ends", source=definition).on(RunEnded, note)
    with started(definition, None, Log, saga) as (sim, _):
        assert sim.ref(Log, "ends").state().lines == ["r failed"]


@pytest.mark.parametrize("resolve", ["replay", "discard"])
@pytest.mark.parametrize("options", [{"on_failure": "dead_letter"}, {"compensate": undo}])
def test_a_bug_after_a_discarded_letter_is_a_letter_of_its_own(options, resolve):
    bugs = [ZeroDivisionError]

    async def body(run):
        await undoable(run, "reserve")
        try:
            await run.step(do, "a", **options)
        except StepFailed:
            for bug in bugs:
                raise bug from None

    script = Script(a=[OSError()], undo_a=[Rejected("no")])
    with started(flow(body), script) as (sim, run):
        sim.dead_letters.discard(sim.dead_letters.list()[0].id)
        sim.drain()
        (letter,) = sim.dead_letters.list()
        bugs.clear()
        getattr(sim.dead_letters, resolve)(letter.id)

        assert (run.result().state is SagaState.COMPLETED) == (resolve == "replay")
        assert ("undo_reserve" in script.calls) == (resolve == "discard")
        assert script.calls.count("a") == 1
