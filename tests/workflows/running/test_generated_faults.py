"""Generated workflows under generated faults: every run ends, and leaves nothing behind.

Each seed gives a few runs of nested steps, gathers and children, and a schedule. The schedule's
faults are those of a `Plan`, which include outages and commits that succeed but report an error,
and also frozen processes. SAGACITY_EXAMPLES sets the number of seeds.
"""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress

import pytest

from sagacity import (
    Config,
    Limit,
    Rejected,
    Retry,
    RunContext,
    SagaState,
    StepContext,
    StepFailed,
    workflow,
)
from sagacity.model import SECOND
from sagacity.testing import Plan, Simulation
from sagacity.testing.plan import FAULTS
from tests.testing.search import examples
from tests.workflows.leftovers import leftovers

LIMITS = {"one": Limit("one", concurrency=1), "two": Limit("two", concurrency=2, rate=3, per=1)}
RETRY = Retry(attempts=3, delay=0.2)
FREEZES = 4, 11, 16, 25, 25, 45
"""In seconds. A lease is overdue after the `claim_time` of 10, and is taken over after 20."""


class Outside:
    """The services that the steps call. They note each promise of the library that is broken."""

    def __init__(self, plan):
        self.sim, self.broken = None, []
        self.calls, self.undone = Counter(), set()
        self.effects = {}
        """By idempotency key, the run of each action that has succeeded and is not undone."""
        self.freezes = []
        """For each call of a step from now on, for how long it freezes its process, or 0."""
        self.may_have_lost_a_lease = False
        self._faults = {kind for kind, _ in plan.faults}
        self._running, self._starts = Counter(), defaultdict(list)

    @contextmanager
    def serving(self, ctx, step):
        """Count a call against its limit while it runs."""
        if self.freezes and (seconds := self.freezes.pop()):
            self._freeze(ctx._worker.host, seconds)
        if limit := LIMITS.get(step["limit"]):
            self._running[limit] += 1
            self._check(limit)
        try:
            yield self
        finally:
            self._running[limit] -= 1

    def _freeze(self, process, seconds):
        """Stop a process's dispatcher, and so its renewals, while its attempts go on."""
        world = self.sim._world
        world.story.add(f"the dispatcher freezes for {seconds} seconds", process._index)
        process.dispatcher._backoff.paused_until = world.now + seconds * SECOND
        self.may_have_lost_a_lease |= seconds > Config().claim_time

    def _check(self, limit):
        self._starts[limit].append(now := self.sim._world.now)
        # A process that is taken for lost loses its permits, although its functions still run.
        if self._running[limit] > limit.concurrency and not self.may_have_lost_a_lease:
            self.broken.append(f"the concurrency of {limit.name} was exceeded")
        # A step that the simulation stalls counts as started before its code runs.
        is_exact = limit.rate and self._faults.isdisjoint({"slow_step", "very_slow_step"})
        if is_exact and sum(at > now - SECOND for at in self._starts[limit]) > limit.rate:
            self.broken.append(f"the rate of {limit.name} was exceeded")

    def act(self, ctx, step):
        self.calls[key := ctx.idempotency_key] += 1
        if self.calls[key] > 1 and not step["is_idempotent"]:
            self.broken.append(f"a step of {ctx.run_id} ran twice: {step}")
        if key in self.undone and "very_slow_step" not in self._faults:
            self.broken.append(f"a step of {ctx.run_id} ran after its compensation: {step}")
        if step["ends"] == "refused":
            raise Rejected("no")
        if step["ends"] == "raises" or (step["ends"] == "flaky" and self.calls[key] == 1):
            raise OSError("the service is down")
        self.effects[key] = ctx.run_id

    def undo(self, ctx, step):
        self.calls[ctx.idempotency_key] += 1
        if step["is_undo_flaky"] and self.calls[ctx.idempotency_key] == 1:
            raise OSError("the service is down")
        self.undone.add(ctx.action_key)
        self.effects.pop(ctx.action_key, None)


def act(ctx: StepContext, step: dict) -> None:
    with ctx.resolve(Outside).serving(ctx, step) as outside:
        outside.act(ctx, step)


def undo(ctx: StepContext, result: None, step: dict) -> None:
    with ctx.resolve(Outside).serving(ctx, step) as outside:
        outside.undo(ctx, step)


async def act_slowly(ctx: StepContext, step: dict) -> None:
    with ctx.resolve(Outside).serving(ctx, step) as outside:
        outside.act(ctx, step)
        await asyncio.sleep(step["takes"])


async def undo_slowly(ctx: StepContext, result: None, step: dict) -> None:
    with ctx.resolve(Outside).serving(ctx, step) as outside:
        outside.undo(ctx, step)
        await asyncio.sleep(min(step["takes"], 3))


async def perform(run, part):
    match part["kind"]:
        case "step":
            await run.step(
                act_slowly if part["takes"] else act,
                part,
                compensate=undo_slowly if part["takes"] else undo,
                idempotent=part["is_idempotent"],
                limit=LIMITS.get(part["limit"]),
                retry=RETRY,
                timeout=30,
            )
        case "sequence":
            for each in part["parts"]:
                await perform(run, each)
        case "gather":
            await run.gather(*(perform(run, each) for each in part["parts"]))
        case "try":
            with suppress(Rejected, StepFailed):
                await perform(run, part["parts"][0])
        case "child":
            await run.child(inner, part["parts"][0])
        case "sleep":
            await run.sleep(7)


@workflow("outer")
async def outer(run: RunContext, script: dict) -> None:
    await perform(run, script)


@workflow("inner")
async def inner(run: RunContext, script: dict) -> None:
    await perform(run, script)


def a_script(pick, depth=0):
    kinds = ["sequence", "gather", "gather", "try", "child", "sleep", *["step"] * 3 * depth]
    kind = "step" if depth == 3 else pick.choice(kinds)
    if kind != "step":
        counts = {"sequence": pick.randint(2, 3), "gather": pick.randint(2, 4), "sleep": 0}
        parts = [a_script(pick, depth + 1) for _ in range(counts.get(kind, 1))]
        return {"kind": kind, "parts": parts}
    return {
        "kind": kind,
        "is_idempotent": pick.random() < 0.5,
        "limit": pick.choice(["", "", *LIMITS]),
        "takes": pick.choice([0, 0, 0, 0, 0.1, 3, 25, 35]),
        "ends": pick.choice(["well"] * 8 + ["flaky", "flaky", "raises", "refused"]),
        "is_undo_flaky": pick.random() < 0.2,
    }


def a_plan(pick):
    kinds = pick.sample([kind for kind in FAULTS if kind != "old_code"], pick.randint(1, 5))
    kinds += ["outage", "unknown_commit"]
    count = pick.randint(0, 14)
    faults = [(pick.choice(kinds), int(2 ** pick.uniform(0, 7)) - 1) for _ in range(count)]
    return Plan(pick.randrange(10**6), pick.randint(1, 3), faults, pick.choice([1, 1, 2, 4]))


def start_runs(sim, pick):
    runs = []
    for number in range(pick.randint(1, 5)):
        runs.append(sim.start(pick.choice([outer, inner]), a_script(pick), id=f"run{number}"))
        if pick.random() < 0.3:
            sim.advance(pick.choice([0, 0.1, 3, 8]), settle=False)
        if pick.random() < 0.25:
            pick.choice(runs).cancel()
    return runs


def finish(sim, runs):
    """Let time pass and replay dead letters, as an operator would, until all is at rest."""
    for _ in range(60):
        sim.drain()
        if not sim.dead_letters.replay() and all(run.state.is_terminal for run in runs):
            break
        sim.advance(8)
    sim.advance(max(FREEZES))


@pytest.mark.parametrize("seed", range(examples(30)))
def test_every_run_ends_within_its_limits_and_leaves_nothing_behind(seed):
    pick = random.Random(seed)
    outside = Outside(plan := a_plan(pick))
    if seed % 3:
        outside.freezes = [pick.choice(FREEZES) * (pick.random() < 0.25) for _ in range(12)]
    config = Config(workers=pick.randint(1, 3), async_jobs=2, snapshot_every=pick.choice([3, 100]))
    components = [outer, inner, *LIMITS.values()]
    with Simulation(components, plan, config=config, services=[outside]) as sim:
        outside.sim = sim
        finish(sim, runs := start_runs(sim, pick))

        assert outside.broken == []
        assert [run.id for run in sim.runs() if not run.state.is_terminal] == []
        assert [run.result() for run in runs] == [run.progress() for run in runs]
        failed = {run.id for run in sim.runs() if run.state is SagaState.FAILED}
        assert failed.intersection(outside.effects.values()) == set()
        assert leftovers(sim) == {}
        assert all(each.dispatcher._slots.is_empty() for each in sim._world.processes)
