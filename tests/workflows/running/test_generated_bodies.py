"""Generated bodies under generated schedules: a run is whole, or undone, or names what is left.

Each seed gives a body of nested gathers, races, children, `try`, `finally`, `async with` and
messages, a schedule with faults, and the moments of some messages and of a cancel.
SAGACITY_EXAMPLES sets the number of seeds.
"""

import asyncio
import random
from contextlib import asynccontextmanager, suppress

import pytest

from sagacity import (
    Config,
    Rejected,
    Retry,
    RunContext,
    SagaState,
    StepContext,
    StepFailed,
    workflow,
)
from sagacity.testing import Plan, Simulation
from sagacity.workflows.steps.steps import stable_key
from tests.testing.search import examples
from tests.workflows.leftovers import leftovers
from tests.workflows.running.test_generated_faults import a_plan

PATIENT = {"idempotent": True, "retry": Retry(attempts=50, delay=0.1)}


class Outside:
    """The effects that steps have had and that are not undone, and the locks that were released."""

    def __init__(self):
        self.effects, self.released = set(), set()


async def act(ctx: StepContext, step: dict) -> str:
    if step["ends"] == "refused":
        raise Rejected("no")
    ctx.resolve(Outside).effects.add(ctx.idempotency_key)
    await asyncio.sleep(step["takes"])
    if step["ends"] == "raises":
        raise OSError("the answer was lost")
    return ctx.idempotency_key


async def undo(ctx: StepContext, result: str | None, step: dict) -> None:
    await asyncio.sleep(step["undo_takes"] if ctx.attempt == 1 else 0)
    if step["undo_takes"] == 2:
        raise Rejected("it cannot be undone")
    ctx.resolve(Outside).effects.discard(ctx.action_key)


async def take(ctx: StepContext) -> str:
    await asyncio.sleep(1)
    return f"lock {ctx.idempotency_key}"


async def release(ctx: StepContext, lock: str) -> None:
    await asyncio.sleep(1)
    ctx.resolve(Outside).released.add(lock)


@asynccontextmanager
async def locked(run):
    lock = await run.step(take, **PATIENT)
    try:
        yield
    finally:
        await run.gather(run.step(release, lock, **PATIENT), run.sleep(1))


async def perform(run, part, kept):
    """Carry out a part of a script. Add to `kept` the effects and messages that the body has."""
    inner = part.get("parts", [])
    match part["kind"]:
        case "step":
            options = {"idempotent": part["is_idempotent"], "retry": Retry(attempts=3, delay=0.2)}
            kept.append(await run.step(act, part, compensate=undo, timeout=5, **options))
        case "sequence":
            for each in inner:
                await perform(run, each, kept)
        case "gather":
            branches = [[] for _ in inner]
            await run.gather(*map(perform, [run] * len(inner), inner, branches))
            kept += [each for branch in branches for each in branch]
        case "first":
            kept += await run.first(*(racing(run, each) for each in inner))
        case "try":
            with suppress(Rejected, StepFailed):
                await perform(run, inner[0], kept)
        case "finally":
            lock = await run.step(take, **PATIENT)
            try:
                await perform(run, inner[0], kept)
            finally:
                await run.step(release, lock, **PATIENT)
                await perform(run, inner[1], kept)
        case "with":
            async with locked(run):
                await perform(run, inner[0], kept)
        case "child":
            kept += await run.child(scripted, inner[0])
        case "receive":
            kept += filter(None, [await run.receive(str, timeout=6)])
        case "sleep":
            await run.sleep(3)
        case "refuse":
            raise Rejected("no")


async def racing(run, part):
    """A branch of a race. If it wins by failing, what it did stands, as in any other code."""
    with suppress(Rejected, StepFailed):
        await perform(run, part, kept := [])
    return kept


@workflow("scripted")
async def scripted(run: RunContext, script: dict) -> list[str]:
    await perform(run, script, kept := [])
    return kept


PARTS = {"sequence": 3, "gather": 3, "first": 2, "try": 1, "finally": 2, "with": 1, "child": 1}


def a_script(pick, depth=0):
    leaves = ["step"] * 5 + ["receive", "receive", "sleep", "refuse"]
    nested = [*PARTS, "gather", "try"]
    kind = pick.choice(nested if depth < 2 else leaves if depth == 4 else nested + leaves)
    if kind != "step":
        parts = [a_script(pick, depth + 1) for _ in range(PARTS.get(kind, 0))]
        return {"kind": kind, "parts": parts}
    return {
        "kind": kind,
        "is_idempotent": pick.random() < 0.5,
        "takes": pick.choice([0] * 5 + [1, 1, 3, 3, 8]),
        "ends": pick.choice(["well"] * 12 + ["raises", "refused"]),
        "undo_takes": pick.choice([0] * 20 + [1, 1, 1, 8, 8, 2]),
    }


def disturb(sim, run, pick):
    """Send messages and perhaps a cancel, at random moments. Return the messages accepted."""
    sent, cancel_at = [], pick.randrange(12)
    for number in range(6):
        sim.advance(pick.choice([0, 0, 0.5, 1, 2, 5]), settle=pick.random() < 0.5)
        if number == cancel_at:
            run.cancel()
        elif pick.random() < 0.5:
            with suppress(Rejected):
                run.send(message := f"message {number}")
                sent.append(message)
    return sent


def finish(sim, run):
    """Let time pass until the run has ended. An operator gives up on each failed compensation.

    Return the dead letters.
    """
    discarded = []
    for _ in range(200):
        sim.advance(20)
        if run.state.is_terminal:
            sim.advance(120)
            return discarded + sim.dead_letters.list()
        for letter in sim.dead_letters.list():
            if letter.event_type == "FailedCompensation":
                discarded.append(letter)
                sim.dead_letters.discard(letter.id)
    raise AssertionError(f"the run still waits for {run.waits()}")


@pytest.mark.parametrize("seed", range(examples(60)))
def test_every_ended_run_is_whole_or_undone_or_has_a_letter_that_names_what_is_left(seed):
    pick, outside = random.Random(seed), Outside()
    plan = a_plan(pick) if seed % 2 else Plan(order=seed)
    config = Config(async_jobs=pick.choice([1, 3, 100]), snapshot_every=pick.choice([3, 100]))
    with Simulation([scripted], plan, config=config, services=[outside]) as sim:
        run = sim.start(scripted, a_script(pick), id="run")
        sent = disturb(sim, run, pick)
        letters = finish(sim, run)

        result, results = run.result(), [each.result() for each in sim.runs()]
        unread = [each for each in letters if each.event_type == "RunMessage"]
        kept = set(result.value or ())
        assert kept - set(sent) <= outside.effects
        named = {
            stable_key("scripted", letter.root, letter.payload.step, "action")
            for letter in letters
            if letter not in unread
        }
        assert outside.effects - kept <= named
        for each in sim.runs():
            if each.state is SagaState.COMPENSATION_FAILED:
                assert any(letter.root == each.id for letter in letters)
        if result.state is SagaState.COMPLETED:
            assert len(kept.intersection(sent)) + len(unread) == len(sent)
        taken = {value for each in results for value in each.results.values()}
        assert {each for each in taken if str(each).startswith("lock")} <= outside.released
        assert leftovers(sim) == {}
