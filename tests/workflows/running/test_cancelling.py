"""A cancel or a failed gather raises `Cancelled` in the body, which may then clean up."""

from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest

from sagacity import (
    Cancelled,
    EventRouter,
    Limit,
    Rejected,
    RunContext,
    RunEnded,
    SagaState,
    Send,
    StepFailed,
    workflow,
)
from sagacity.testing import Simulation, SimulationFailure
from tests.workflows.bodies import No, Yes, do, flow, letters, started, undoable
from tests.workflows.scripted import Script


def plain(run, name, seconds=0, **options):
    return run.step(do, name, seconds, name=name, **options)


async def in_finally(run, work):
    await plain(run, "take", 2)
    try:
        await work()
    finally:
        await plain(run, "release", 2)
        await run.sleep(2)
        await plain(run, "confirm")


@asynccontextmanager
async def lock(run):
    await plain(run, "take", 2)
    try:
        yield
    finally:
        await plain(run, "release", 2)
        await run.sleep(2)
        await plain(run, "confirm")


async def in_async_with(run, work):
    async with lock(run):
        await work()


class Lock:
    def __init__(self, run):
        self.run = run

    async def __aenter__(self):
        await plain(self.run, "take", 2)

    async def __aexit__(self, *raised):
        await self.run.gather(plain(self.run, "release", 2), self.run.sleep(4))
        await plain(self.run, "confirm")


async def in_exit_stack(run, work):
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(Lock(run))
        await work()


async def in_generator(run, work):
    async def held():
        async with lock(run):
            await work()
        yield

    async for _ in held():
        pass


LOCKS = pytest.mark.parametrize("locked", [in_finally, in_async_with, in_exit_stack, in_generator])
MOMENTS = pytest.mark.parametrize("after", [1, 3, 5, 7, 9])
"""While the lock is taken, in a step, in a sleep, while it is released, and just after that."""


@LOCKS
@MOMENTS
def test_a_lock_is_released_whenever_the_cancel_comes(locked, after):
    async def body(run):
        async def work():
            await undoable(run, "work", 2)
            await run.sleep(2)

        await undoable(run, "first")
        await locked(run, work)
        await plain(run, "never")

    with Simulation([definition := flow(body)], services=[script := Script()]) as sim:
        run = sim.start(definition, None)
        sim.advance(after, settle=False)
        run.cancel()
        sim.advance(60)

        assert (run.result().state, run.result().error) == (SagaState.FAILED, "cancelled")
        work, undo_work = (["work"], ["undo_work"]) if after > 1 else ([], [])
        expected = ["first", "take", *work, "release", "confirm", *undo_work, "undo_first"]
        assert (script.calls, letters(sim)) == (expected, [])


@LOCKS
@MOMENTS
def test_a_lock_is_released_whenever_another_branch_fails(locked, after):
    async def body(run):
        async def fail():
            await run.sleep(after)
            raise Rejected("no")

        with suppress(Rejected):
            await run.gather(locked(run, lambda: run.sleep(4)), fail())
        await plain(run, "next")

    with started(flow(body), script := Script()) as (sim, run):
        sim.advance(60)

        assert run.result().state is SagaState.COMPLETED
        assert script.calls == ["take", "release", "confirm", "next"]


def test_clean_up_goes_on_after_a_restart():
    async def body(run):
        await in_finally(run, lambda: run.receive(Yes))

    with started(flow(body), script := Script()) as (sim, run):
        sim.crash()
        run.cancel()
        sim.drain()
        sim.crash()
        sim.advance(60)

        assert run.result().state is SagaState.FAILED
        assert script.calls == ["take", "release", "confirm"]
        assert sim.status().components["flow"].timers == 0


def test_a_clause_that_raises_the_cancel_again_may_clean_up():
    async def body(run):
        try:
            await undoable(run, "a", 2)
        except Cancelled:
            await plain(run, "notify")
            raise

    with Simulation([definition := flow(body)], services=[script := Script()]) as sim:
        run = sim.start(definition, None)
        sim.advance(1, settle=False)
        run.cancel()

        assert run.result().state is SagaState.FAILED
        assert script.calls == ["a", "notify", "undo_a"]


async def falls_back(run):
    try:
        await run.receive(Yes)
    except BaseException:
        await plain(run, "fallback")


async def passes(run):
    with suppress(BaseException):
        await run.receive(Yes)
    await run.gather(plain(run, "next"), falls_back(run))


async def returns(run):
    with suppress(Cancelled):
        await run.receive(Yes)
    return "done"


async def insists(run):
    while True:
        with suppress(BaseException):
            await run.receive(Yes)


async def waits_in_a_handler(run):
    try:
        raise Rejected("no")
    except Rejected:
        await run.receive(Yes)
        raise


async def follows_a_raising_clause(run):
    try:
        await run.receive(Yes)
    except Rejected:
        raise
    except BaseException:
        assert await plain(run, "fallback")


async def has_a_group(run):
    try:
        await run.receive(Yes)
    except* Rejected:
        await plain(run, "fallback")


# `insists` also swallows the `GeneratorExit` that closes it, which Python warns of.
@pytest.mark.filterwarnings("ignore:Exception ignored.*insists")
@pytest.mark.parametrize(
    "part",
    [
        falls_back,
        passes,
        returns,
        insists,
        waits_in_a_handler,
        follows_a_raising_clause,
        has_a_group,
    ],
)
def test_a_cancelled_body_can_start_nothing_but_clean_up(part):
    async def body(run):
        await undoable(run, "a")
        return await part(run)

    with started(flow(body), script := Script()) as (_, run):
        run.cancel()

        assert (run.result().error, run.result().value) == ("cancelled", None)
        assert script.calls == ["a", "undo_a"]


def test_clean_up_that_waits_for_a_permit_or_a_retry_is_not_dropped():
    limit = Limit("slow", rate=1, per=100)

    async def body(run):
        try:
            await plain(run, "take", limit=limit)
        finally:
            await plain(run, "release", limit=limit, idempotent=True)

    script = Script(release=[OSError()])
    with Simulation([definition := flow(body), limit], services=[script]) as sim:
        run = sim.start(definition, None)
        sim.advance(1, settle=False)
        run.cancel()
        sim.advance(400)

        assert (run.state, script.calls) == (SagaState.FAILED, ["take", "release", "release"])


def test_clean_up_waits_for_an_attempt_that_timed_out():
    async def body(run):
        try:
            await undoable(run, "slow", 8, timeout=2)
        finally:
            await plain(run, "release")

    with Simulation([definition := flow(body)], services=[script := Script()]) as sim:
        run = sim.start(definition, None)
        sim.advance(1, settle=False)
        run.cancel()

        assert run.result().state is SagaState.FAILED
        assert script.calls == ["slow", "undo_slow", "release"]


def test_clean_up_can_receive_a_message():
    async def body(run):
        try:
            await run.receive(Yes)
        finally:
            await run.receive(No)

    with started(flow(body)) as (sim, run):
        run.cancel()
        run.send(No())

        assert (run.result().state, letters(sim)) == (SagaState.FAILED, [])


def test_a_cancelled_run_says_that_its_clean_up_failed():
    async def body(run):
        await run.gather(in_finally(run, lambda: run.receive(Yes)), run.receive(No))

    with started(flow(body), Script(release=[OSError("no route")])) as (_, run):
        run.cancel()

        assert "cancelled, and its clean-up failed: gather.0/release: OSError" in run.result().error


async def caught_outside(run):
    try:
        await in_finally(run, lambda: run.receive(Yes))
    except StepFailed:
        await plain(run, "never")


async def translated(run):
    try:
        await in_finally(run, lambda: run.receive(Yes))
    except StepFailed as error:
        raise Rejected("it went wrong") from error


@workflow("locking")
async def locking(run: RunContext, input: None) -> None:
    await translated(run)


async def in_a_child(run):
    await run.child(locking, None)


@pytest.mark.parametrize("part", [caught_outside, translated, in_a_child])
def test_a_failed_clean_up_is_named_whatever_the_body_makes_of_it(part):
    with started(flow(part), Script(release=[OSError("no route")]), locking) as (_, run):
        run.cancel()

        assert "release: OSError: no route" in run.result().error


def test_clean_up_may_catch_its_own_failure_and_go_on():
    async def tidy(run):
        with suppress(Rejected):
            await plain(run, "polite")
        await plain(run, "firm")

    async def body(run):
        try:
            await run.receive(Yes)
        except Cancelled:
            await tidy(run)
            raise

    with started(flow(body), script := Script(polite=[Rejected("no")])) as (_, run):
        run.cancel()

        assert (run.result().error, script.calls) == ("cancelled", ["polite", "firm"])


def test_one_failed_clean_up_does_not_stop_another_beside_it():
    async def later(run):
        await plain(run, "b", 2)
        await plain(run, "c")

    async def body(run):
        try:
            await run.receive(Yes)
        finally:
            await run.gather(plain(run, "a"), later(run))

    with started(flow(body), script := Script(a=[Rejected("no")])) as (_, run):
        run.cancel()

        assert "gather.0/a" in run.result().error
        assert script.calls == ["a", "b", "c"]


def test_a_forced_cancel_ends_clean_up_that_waits():
    async def body(run):
        await undoable(run, "a")
        try:
            await run.receive(Yes)
        finally:
            await run.receive(No)

    with started(flow(body), script := Script()) as (sim, run):
        run.cancel()
        run.cancel()
        sim.drain()
        assert run.state is SagaState.RUNNING
        run.cancel(force=True)

        assert "forced" in run.result().error
        assert script.calls == ["a", "undo_a"]


def test_a_gather_is_in_doubt_if_the_clean_up_of_a_branch_failed():
    async def body(run):
        async def fail():
            await run.receive(No)
            raise Rejected("no")

        try:
            await run.gather(in_finally(run, lambda: run.receive(Yes)), fail())
        except StepFailed as failure:
            return [str(failure.in_doubt), failure.error]

    with started(flow(body), Script(release=[Rejected("stuck")])) as (_, run):
        run.send(No())

        in_doubt, error = run.result().value
        assert (in_doubt, "stuck" in error) == ("True", True)


@pytest.mark.parametrize("resolve", ["replay", "discard"])
def test_a_bug_in_clean_up_is_a_dead_letter(resolve):
    bugs = [ZeroDivisionError]

    async def body(run):
        await undoable(run, "a")
        try:
            await run.receive(Yes)
        finally:
            for bug in bugs:
                raise bug
            await plain(run, "release")

    with started(flow(body), script := Script()) as (sim, run):
        run.cancel()
        sim.drain()
        (letter,) = sim.dead_letters.list()
        if resolve == "replay":
            bugs.clear()
        getattr(sim.dead_letters, resolve)(letter.id)

        assert run.result().state is SagaState.FAILED
        assert script.calls == ["a", *["release"] * (resolve == "replay"), "undo_a"]


def test_a_body_cannot_raise_cancelled_itself():
    async def body(run):
        await plain(run, "a")
        raise Cancelled

    with pytest.raises(SimulationFailure, match="cannot raise Cancelled"), started(flow(body)):
        pass


def test_a_run_that_is_cancelled_before_its_start_never_begins():
    @workflow("bonus")
    async def bonus(run: RunContext, input: None) -> None:
        await plain(run, "pay")

    async def body(run): ...

    early = EventRouter("early", source=(first := flow(body)))
    early = early.on(RunEnded, lambda event: Send(bonus, "b", Yes()))
    with started(first, script := Script(), bonus, early) as (sim, _):
        run = sim.run("b")
        assert run.state is SagaState.PENDING
        run.cancel()
        sim.start(bonus, None, id="b")

        assert (run.result().state, run.result().error) == (SagaState.FAILED, "cancelled")
        assert (script.calls, letters(sim)) == ([], ["RunMessage"])
