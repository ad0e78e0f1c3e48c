"""What any Python programmer would write in a body is right, or is refused before a step runs."""

import logging
import random
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from uuid import uuid4

import pytest
from pydantic import BaseModel, HttpUrl

from sagacity import (
    Aggregate,
    DeadLettered,
    EventRouter,
    LimitExceeded,
    ProcessManager,
    Rejected,
    RunContext,
    RunEnded,
    SagaState,
    Send,
    Start,
    StepContext,
    StepFailed,
    applies,
    handles,
    limits,
    workflow,
)
from sagacity.testing import Simulation
from tests.logbook import PATIENCE
from tests.workflows.bodies import Yes, do, flow, letters, started, undoable
from tests.workflows.scripted import Script, opened


def note(ctx, name):
    ctx.resolve(Script).play(name, ctx)


class Order(BaseModel):
    skus: list[str]


@dataclass
class Collector:
    found: list[int] = field(default_factory=list)

    def fetch(self, ctx: StepContext) -> None:
        note(ctx, "fetch")


async def loop_variable(run):
    for sku in "ab":
        await run.step(do, sku, compensate=lambda ctx, result, _: note(ctx, sku))  # noqa: B023


async def gathered_loop_variable(run):
    await run.gather(*[run.step(do, n, compensate=lambda c, r, _: note(c, n)) for n in "ab"])  # noqa: B023


async def later_result(run):
    booking = None
    booking = await run.step(do, "a", compensate=lambda ctx, result, _: note(ctx, booking))


async def written_list(run):
    found = []

    def fetch(ctx: StepContext) -> None:
        note(ctx, "fetch")
        found.append(1)

    await run.step(fetch)


async def written_variable(run):
    count = 0

    def fetch(ctx: StepContext) -> None:
        nonlocal count
        note(ctx, "fetch")
        count += 1

    await run.gather(run.step(fetch))


def fetcher(found):
    def fetch(ctx: StepContext) -> None:
        note(ctx, "fetch")
        found.append(1)

    return fetch


async def list_in_a_factory(run):
    await run.step(fetcher([]))


async def own_object(run):
    await run.step(Collector().fetch)


async def model_in_a_default(run):
    order = Order(skus=[])
    await run.step(do, "a", compensate=lambda ctx, result, _, order=order: order.skus.pop())


async def list_in_a_partial(run):
    await run.step(do, "a", compensate=partial(print, []))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (list_in_a_partial, "`argument 1`, a list"),
        (loop_variable, "`sku`"),
        (gathered_loop_variable, "`n`"),
        (later_result, "`booking`"),
        (written_list, "`found`, a list"),
        (written_variable, "`count`"),
        (list_in_a_factory, "`found`, a list"),
        (own_object, "`self`, a Collector"),
        (model_in_a_default, "`order`, a Order"),
    ],
)
def test_a_step_that_shares_something_changeable_with_its_body_is_refused(body, named):
    with opened(":memory:", definition := flow(body), script := Script()) as runtime:
        with pytest.raises(DeadLettered, match=f"flow/r became .*{named}.*as an argument"):
            runtime.start(definition, None, id="r")
        assert script.calls == []


def test_a_step_may_close_over_what_cannot_change_and_over_the_applications_objects():
    undone = []

    async def reserve(run, sku):
        price = (await run.step(do, sku), 5)
        await run.step(do, sku, compensate=lambda *_: undone.append((run.id, sku, price)))

    async def body(run):
        for sku in "ab":
            await reserve(run, sku)
            await run.step(do, sku, compensate=lambda *_, sku=sku: undone.append(sku))
        raise Rejected("no")

    with started(flow(body)) as (_, run):
        assert run.result().state is SagaState.FAILED
    assert undone == ["b", ("r", "b", ("B", 5)), "a", ("r", "a", ("A", 5))]


@dataclass
class Bank:
    balance: int = 0


def refund(bank: Bank, ctx: StepContext, result: str | None, name: str) -> None:
    bank.balance += 5


def count(order: Order, ctx: StepContext) -> int:
    return len(order.skus)


def test_a_partial_may_bind_an_argument_or_an_object_of_the_application():
    bank = Bank()

    @workflow("flow")
    async def definition(run: RunContext, _: None) -> None:
        await run.step(partial(count, Order(skus=["a"])))
        await run.step(do, "pay", compensate=partial(refund, bank))
        raise Rejected("no")

    with started(definition) as (_, run):
        assert (run.result().results["count"], bank.balance) == (1, 5)


def pack(order: Order, ctx: StepContext, *, boxes: tuple[list[str], ...]) -> int:
    order.skus.append("gift")
    boxes[0].append("gift")
    note(ctx, "pack")
    return len(order.skus) + len(boxes[0])


def test_each_attempt_gets_its_own_copy_of_a_value_that_a_partial_binds():
    unpacked = []

    def unpack(order, ctx, result):
        unpacked.append(order.skus)

    @workflow("flow")
    async def definition(run: RunContext, _: None) -> None:
        order, boxes = Order(skus=["a"]), ([],)
        action = partial(pack, order, boxes=boxes)
        size = await run.step(action, compensate=partial(unpack, order), idempotent=True)
        await run.step(do, f"{size} {order.skus} {boxes}")
        order.skus.append("later")
        await run.receive(Yes)
        raise Rejected("no")

    with started(definition, script := Script(pack=[OSError()])) as (sim, run):
        sim.advance(60)
        sim.crash()
        run.send(Yes())

        assert run.result().state is SagaState.FAILED
    assert (script.calls, unpacked) == (["pack", "pack", "3 ['a'] ([],)"], [["a"]])


class Hook(BaseModel, frozen=True):
    url: HttpUrl


def test_a_step_may_hold_the_runs_logger_a_frozen_model_and_a_helpers_parameter():
    seen = []

    async def body(run):
        hook, log = Hook(url="https://shop.example"), run.logger

        def undo_of(sku):
            return lambda *_: log.info(hook.url) or seen.append(sku)

        for sku in "ab":
            if any(sku == each for each in "abc"):
                await run.step(do, sku, compensate=undo_of(sku))
        raise Rejected("no")

    with started(flow(body)) as (sim, _):
        assert (seen, letters(sim)) == (["b", "a"], [])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda run: run.step(do, str(datetime.now(UTC))),
        lambda run: run.step(do, str(uuid4())),
        lambda run: run.sleep(random.random()),
        lambda run: run.gather(run.step(do, "b"), run.step(do, str(uuid4()))),
    ],
)
def test_a_real_runtime_refuses_an_argument_that_differs_at_a_replay_and_it_can_be_mended(mistake):
    operations = [mistake]

    async def body(run):
        for _ in range(10):
            await run.step(do, "a")
        await operations[-1](run)

    with opened(":memory:", definition := flow(body), script := Script()) as runtime:
        runs = [runtime.start(definition, None) for _ in range(2)]
        runtime.drain(PATIENCE)
        assert set(script.calls) == {"a"}
        errors = [each.error for each in runtime.dead_letters.list()]
        assert ["when it is run again" in each for each in errors] == [True, True]
        operations.append(lambda run: run.step(do, str(run.now)))
        runtime.dead_letters.replay()

        assert {run.result(PATIENCE).state for run in runs} == {SagaState.COMPLETED}


def this_year():
    return datetime.now(UTC).year


@dataclass
class Dated:
    day: date = field(default_factory=date.today)


@pytest.mark.parametrize(
    ("read", "call"),
    [
        (lambda: date.today(), "today"),
        (this_year, "now"),
        (Dated, "today"),
        (lambda: time.strftime("%Y"), "strftime"),
        (lambda: time.gmtime().tm_year, "gmtime"),
        (contextmanager(lambda: (yield))()(this_year), "now"),
        (lambda: time.time() // 3600, "time"),
        (lambda: random.choice("aa"), "choice"),
    ],
)
def test_a_body_that_reads_a_slow_clock_is_refused_before_its_step(read, call):
    async def body(run):
        await run.receive(Yes)
        await run.step(do, str(read()))

    with opened(":memory:", definition := flow(body), script := Script()) as runtime:
        with pytest.raises(DeadLettered, match=rf"the body calls {call}\(\) at \S+:\d+"):
            runtime.start(definition, None).send(Yes())

        assert script.calls == []


def test_the_runs_own_time_a_seeded_generator_a_logger_and_a_step_may_read_clocks():
    class Stamping(logging.Handler):
        def emit(self, record):
            record.year = this_year()

    (logger := logging.Logger("shop")).addHandler(Stamping())

    @workflow("flow")
    async def definition(run: RunContext, _: None) -> bool:
        def read_clock(ctx: StepContext) -> datetime:
            return datetime.now(UTC)

        logger.warning("begun in %s", time.strftime("%Y", time.gmtime(0)))
        await run.step(do, f"{run.now.time()} {random.Random(run.id).random()} {date.min}")
        return isinstance(await run.step(read_clock), datetime)

    with opened(":memory:", definition, Script()) as runtime:
        assert runtime.start(definition, None).result(PATIENCE).value


def test_a_run_that_recorded_the_date_of_the_wall_clock_is_mended_by_corrected_code(sqlite_store):
    def deploy(today):
        async def body(run):
            await run.step(do, str(today(run)))
            await run.receive(Yes)

        return opened(sqlite_store, definition := flow(body), Script()), definition

    def day_of(run):
        return run.now.date()

    # The second run read the clock just after midnight, so even `run.now` gives another day.
    runtime, definition = deploy(lambda run: day_of(run) if run.id == "usual" else date.max)
    with runtime:
        runs = [runtime.start(definition, None, id=id).id for id in ("usual", "midnight")]
        runtime.drain(PATIENCE)
    with deploy(lambda run: date.min)[0] as runtime:
        for id in runs:
            with pytest.raises(DeadLettered, match="the run has recorded"):
                runtime.run(id).send(Yes())
    with deploy(day_of)[0] as runtime:
        runtime.dead_letters.replay()
        runtime.drain(PATIENCE)
        (letter,) = runtime.dead_letters.list()
        assert f"the run has recorded do('{date.max}')" in letter.error
    with deploy(lambda run: {"midnight": date.max}.get(run.id, day_of(run)))[0] as runtime:
        runtime.dead_letters.replay()

        assert {runtime.run(id).result(PATIENCE).state for id in runs} == {SagaState.COMPLETED}


def test_the_runs_logger_writes_each_line_once(caplog):
    @workflow("order")
    async def order(run: RunContext, _: None) -> None:
        run.logger.info("begun %s", "now", extra={"shop": 7})
        try:
            await run.receive(Yes)
            await run.receive(Yes)
        finally:
            run.logger.info("finished")

    with caplog.at_level(logging.INFO, __name__), started(order) as (sim, run):
        for _ in range(2):
            sim.crash()
            run.send(Yes())

    records = [each for each in caplog.records if each.name == __name__]
    assert [each.getMessage() for each in records] == ["begun now", "finished"]
    assert (records[0].workflow, records[0].run_id, records[0].shop) == ("order", "r", 7)


@pytest.mark.parametrize(
    "operation",
    [
        lambda run, text: run.step(do, text),
        lambda run, text: run.gather(undoable(run, "a"), run.step(do, text)),
        lambda run, text: run.child(idle, None, id=text),
    ],
)
def test_a_body_can_catch_a_value_past_a_limit(operation):
    async def body(run):
        try:
            await operation(run, "x" * (limits.RUN_VALUE_BYTES + 1))
        except LimitExceeded as error:
            return error.code

    with started(flow(body), None, idle) as (sim, run):
        assert (run.result().value, letters(sim)) == ("limit_exceeded", [])


def test_a_value_that_is_too_large_to_return_is_not_blamed_on_a_message():
    async def body(run):
        await run.receive(Yes)
        return "x" * (limits.RUN_VALUE_BYTES + 1)

    with started(flow(body)) as (sim, run):
        with pytest.raises(DeadLettered, match="limit"):
            run.send(Yes())
        assert (run.state, letters(sim)) == (SagaState.RUNNING, ["RunMessage"])


@pytest.mark.parametrize(
    ("members", "state", "reason"),
    [
        ([Rejected("a"), ExceptionGroup("", [Rejected("b")])], SagaState.FAILED, "a; b"),
        ([Rejected("a"), StepFailed("pay", "down")], SagaState.FAILED, None),
        ([Rejected("a"), KeyError("b")], SagaState.RUNNING, None),
    ],
)
@pytest.mark.parametrize("is_gathered", [False, True])
def test_a_group_of_failures_fails_the_run(members, state, reason, is_gathered):
    async def fail():
        raise ExceptionGroup("some lines", members)

    async def body(run):
        await undoable(run, "a")
        await (run.gather(fail()) if is_gathered else fail())

    with started(flow(body), script := Script()) as (_, run):
        refusal = run.progress().refusal
        assert (run.state, refusal and refusal.reason) == (state, reason)
        assert ("undo_a" in script.calls) == (state is SagaState.FAILED)


@workflow("idle")
async def idle(run: RunContext, _: int | None) -> None: ...


@dataclass(frozen=True)
class Next: ...


@dataclass(frozen=True)
class Admitted: ...


class Backlog(Aggregate, domain="backlog"):
    admitted: int = 0

    @handles
    def next(self, command: Next) -> Admitted | None:
        return Admitted() if self.admitted < 30 else None

    @applies
    def was_admitted(self, event: Admitted) -> None:
        self.admitted += 1


@pytest.fixture
def short_chains(monkeypatch):
    monkeypatch.setattr(limits, "HOPS", 20)


async def do_nothing(run): ...


async def refuse_at_once(run):
    raise Rejected("no")


@pytest.mark.parametrize(
    ("body", "is_loop"),
    [
        (lambda run: run.step(do, "a"), False),
        (lambda run: run.step(do, "refused"), False),
        (lambda run: run.sleep(1), False),
        (do_nothing, True),
        (refuse_at_once, True),
    ],
)
def test_a_queue_of_runs_is_a_loop_only_if_they_attempt_nothing(short_chains, body, is_loop):
    job, script = flow(body), Script(refused=[Rejected("no")] * 30)
    launch = EventRouter("launch", source=Backlog).on(Admitted, lambda e: Start(job, None))
    free = EventRouter("free", source=job).on(RunEnded, lambda e: Send(Backlog, "q", Next()))
    with Simulation([Backlog, job, launch, free], services=[script]) as sim:
        sim.ref(Backlog, "q").ask(Next())
        sim.advance(60)

        assert ["loop" in each.error for each in sim.dead_letters.list()] == [True] * is_loop
        assert len(sim.runs()) == (limits.HOPS if is_loop else 30)


def test_a_process_manager_that_starts_idle_runs_for_ever_is_stopped(short_chains):
    class Restarter(ProcessManager, name="restarter", sources=[idle], key=lambda event: "all"):
        @handles
        def ended(self, event: RunEnded) -> Start:
            return Start(idle, None)

    with Simulation([idle, Restarter]) as sim:
        sim.start(idle, None)
        sim.drain()

        assert ["loop" in each.error for each in sim.dead_letters.list()] == [True]


@pytest.mark.parametrize(
    ("work", "is_loop"),
    [
        (lambda run: run.sleep(1), False),
        (lambda run: run.step(do, "a"), False),
        (lambda run: run.gather(), True),
        (lambda run: run.step(do, "refused"), True),
    ],
)
def test_runs_that_start_each_other_are_a_loop_only_if_they_get_nothing_done(
    short_chains, work, is_loop
):
    def follow(event, context):
        if (number := int(context.source.root)) < 30:
            return Start(definition, None, id=number + 1)

    async def body(run):
        await work(run)

    again = EventRouter("again", source=(definition := flow(body))).on(RunEnded, follow)
    with Simulation([definition, again], services=[Script(refused=[Rejected("no")] * 30)]) as sim:
        sim.start(definition, None, id=1)
        sim.advance(60)

        assert ["loop" in each.error for each in sim.dead_letters.list()] == [True] * is_loop


def test_a_chain_of_children_that_sleep_is_no_loop(short_chains):
    @workflow("countdown")
    async def countdown(run: RunContext, left: int) -> None:
        await run.sleep(1)
        await run.step(do, "a")
        if left:
            await run.child(countdown, left - 1)

    with Simulation([countdown], services=[Script()]) as sim:
        run = sim.start(countdown, 30)
        sim.advance(60)

        assert run.result().state is SagaState.COMPLETED
