"""A run's values may be large, and its large arguments are not stored."""

import pytest

from sagacity import LimitExceeded, RunContext, SagaState, StepContext, limits, workflow
from tests.logbook import PATIENCE, running
from tests.workflows.bodies import Yes, flow

MEGABYTE = 1024 * 1024


def longer(ctx: StepContext, text: str) -> str:
    return text + "!"


def size(ctx: StepContext, history: list[str]) -> int:
    return len(history[0])


@workflow("echo")
async def echo(run: RunContext, text: str) -> str:
    for _ in range(10):
        await run.step(size, [text])
    answer = await run.step(longer, text)
    await run.receive(Yes)
    return answer


def test_an_input_an_argument_a_result_and_a_value_may_have_megabytes(store):
    text = "x" * 3 * MEGABYTE
    with running(store, echo) as runtime:
        runtime.start(echo, text, id="r")
        runtime.drain(PATIENCE)
        with pytest.raises(LimitExceeded):
            runtime.start(echo, "x" * limits.RUN_VALUE_BYTES)
    with running(store, echo) as runtime:
        runtime.run("r").send(Yes())

        assert runtime.run("r").result(PATIENCE).value == text + "!"
        with runtime._host.store.read() as session:
            stored = session.sql.fetch(int, "SELECT length(payload) FROM stored_events")
        assert sum(stored) < 3.1 * len(text)


def count(ctx: StepContext, items: set[str]) -> int:
    return len(items)


def count_list(ctx: StepContext, items: list[str]) -> int:
    return len(items)


@pytest.mark.parametrize(
    ("later", "fits"),
    [
        (lambda run: run.step(count_list, ["x" * 5000], name="a"), True),
        (lambda run: run.step(count_list, ["y" * 5000], name="a"), False),
        (lambda run: run.step(count, {"y" * 6000}, name="a"), True),
    ],
)
def test_a_large_argument_is_compared_by_its_digest_while_its_type_is_unchanged(
    sqlite_store, later, fits
):
    operations = [lambda run: run.step(count_list, ["x" * 5000], name="a")]

    async def body(run):
        await operations[-1](run)
        await run.receive(Yes)

    with running(sqlite_store, definition := flow(body)) as runtime:
        runtime.start(definition, None, id="r")
        runtime.drain(PATIENCE)
        operations.append(later)
        runtime.run("r").send(Yes(), block=False)
        runtime.drain(PATIENCE)

        assert (runtime.run("r").state is SagaState.COMPLETED) == fits
        assert all("'preview'" in each.error for each in runtime.dead_letters.list())
