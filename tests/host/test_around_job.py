"""The `around_job` context manager wraps each step and each projector's handlers."""

import asyncio
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import pytest

from sagacity import DefinitionError, Projector, RunContext, Runtime, StepContext, handles, workflow
from tests.logbook import PATIENCE, Write, Written, logbook

inside = ContextVar("inside", default="nothing")


class Around:
    """A plain and async context manager that records how it was entered and left."""

    left = []

    def __enter__(self):
        inside.set("with")

    def __exit__(self, kind, *_):
        self.left.append(kind)

    async def __aenter__(self):
        inside.set("async with")

    async def __aexit__(self, kind, *_):
        self.left.append(kind)


def plain(ctx: StepContext) -> str:
    return inside.get()


async def awaited(ctx: StepContext) -> str:
    await asyncio.sleep(0)
    return inside.get()


def broken(ctx: StepContext) -> None:
    raise KeyError


@workflow("both")
async def both(run: RunContext, input: None) -> list[str]:
    return [inside.get(), await run.step(plain), await run.step(awaited)]


@workflow("failing")
async def failing(run: RunContext, input: None) -> None:
    await run.step(broken)


@contextmanager
def only_plain():
    inside.set("with")
    yield


@pytest.mark.parametrize(("around", "last"), [(Around, "async with"), (only_plain, "with")])
def test_each_step_runs_inside_it_and_the_body_does_not(around, last):
    with Runtime([both], store=":memory:", around_job=around) as runtime:
        assert runtime.start(both, None).result(PATIENCE).value == ["nothing", "with", last]


@pytest.mark.parametrize("durable", [True, False])
def test_a_projectors_methods_run_inside_it(durable):
    Log, seen = logbook(), set()

    class Lines(Projector, name="lines", sources=[Log], durable=durable):
        def reset(self) -> None:
            seen.add(("reset", inside.get()))

        @handles
        def written(self, event: Written) -> None:
            seen.add(("handler", inside.get()))

    with Runtime([Log, Lines], store=":memory:", around_job=Around) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
        runtime.drain(PATIENCE)
        runtime.rebuild(Lines, PATIENCE)

    assert seen == {("reset", "with"), ("handler", "with")}


def test_it_sees_a_failure_but_cannot_make_it_a_success():
    for around in Around, lambda: suppress(KeyError):
        with Runtime([failing], store=":memory:", around_job=around) as runtime:
            assert "KeyError" in runtime.start(failing, None).result(PATIENCE).error

    assert Around.left[-1] is KeyError


def test_a_manager_in_place_of_a_function_is_refused():
    with pytest.raises(DefinitionError, match="around_job="):
        Runtime([], store=":memory:", around_job=only_plain())
