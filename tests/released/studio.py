"""The application that wrote the released store `studio`, which uses what format 3 added.

It is frozen: it stands for a user's code, which does not change when Sagacity is upgraded.
"""

from dataclasses import dataclass
from datetime import datetime

from sagacity import (
    Aggregate,
    Cron,
    Limit,
    Rejected,
    RunContext,
    StepContext,
    applies,
    handles,
    workflow,
)


@dataclass(frozen=True)
class Post:
    cents: int


@dataclass(frozen=True)
class Posted:
    cents: int


@dataclass(frozen=True)
class Approve:
    by: str


class Budget(Aggregate, domain="budget"):
    cents: int = 0

    @handles
    def post(self, command: Post) -> Posted:
        return Posted(command.cents)

    @applies
    def posted(self, event: Posted) -> None:
        self.cents += event.cents


stages = Limit("stages", concurrency=1)


def shoot(ctx: StepContext, scene: str) -> str:
    ctx.resolve("desk").call(f"shoot {scene}", ctx.idempotency_key)
    ctx.emit(f"shot {scene}")
    return scene.upper()


def screen(ctx: StepContext, cut: str) -> str:
    if ctx.run_id == "flop":
        raise Rejected("nobody came", "empty")
    return cut


def thank(approval: Approve) -> str:
    return f"thanks, {approval.by}"


@workflow("film")
async def film(run: RunContext, scene: str) -> str:
    cut = await run.step(shoot, scene)
    approval = await run.first(run.answer(Approve, thank), run.sleep(10**10))
    return f"{cut} by {approval.by}"


@workflow("series")
async def series(run: RunContext, episode: int) -> int:
    await run.answer(Approve, thank)
    return run.continue_as_new(episode + 1) if episode < 2 else episode


@workflow("premiere")
async def premiere(run: RunContext, scene: str) -> str:
    return await run.step(screen, await run.step(shoot, scene))


@workflow("awards")
async def awards(run: RunContext, tick: datetime) -> None:
    pass


COMPONENTS = [Budget, stages, film, series, premiere, awards, Cron("season", "@yearly", awards)]
