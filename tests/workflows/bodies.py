"""Steps for function workflows, which follow a `Script`."""

import asyncio
from contextlib import contextmanager
from dataclasses import dataclass

from sagacity import Retry, StepContext, workflow
from sagacity.testing import Plan, Simulation
from tests.workflows.scripted import Script

TWICE = Retry(attempts=2, delay=1)


@dataclass(frozen=True)
class Yes:
    """A message for `run.receive`."""

    by: str = ""


@dataclass(frozen=True)
class No:
    """A second class of message, for a `run.receive` of a union."""


async def do(ctx: StepContext, name: str, seconds: int = 0) -> str:
    await asyncio.sleep(seconds)
    ctx.resolve(Script).play(name, ctx)
    return name.upper()


def undo(ctx: StepContext, result: str | None, name: str, seconds: int = 0) -> None:
    script = ctx.resolve(Script)
    script.play(f"undo_{name}", ctx)
    script.undone.append((name, result))


def undoable(run, name, seconds=0, **options):
    return run.step(do, name, seconds, compensate=undo, name=name, **options)


def flow(body):
    """Make a workflow of `async def body(run)`. It takes no input, and returns plain data."""

    @workflow("flow")
    async def wrapped(run, input: None) -> int | str | list[str] | None:
        return await body(run)

    return wrapped


@contextmanager
def started(definition, script=None, *others, plan=None):
    """Start the run "r" in a simulation, drain it, and yield the simulation and the run."""
    options = {"services": [script or Script()], "retry": TWICE}
    with Simulation([definition, *others], plan or Plan(), **options) as sim:
        run = sim.start(definition, None, id="r")
        sim.drain()
        yield sim, run


def letters(sim):
    return [letter.event_type for letter in sim.dead_letters.list()]
