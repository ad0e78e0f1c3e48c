"""Attempts whose effect is in doubt are resolved, and hopeless attempts are not repeated."""

import pytest
import sqlalchemy as sa

from sagacity import Rejected, Retry, SagaState, StepContext, step, workflow
from sagacity.testing import Simulation
from tests.integrations.signups import (
    book,
    bookings,
    column,
    create_tables,
    opened,
    revenue,
    unbook,
)
from tests.logbook import PATIENCE, Gate, Write, eventually, logbook
from tests.workflows.bodies import do, flow, letters, started, undoable
from tests.workflows.scripted import ROME, Script, simulated, trip

TOO_LATE = "very_slow_step", 1
"""Makes step b end after its run has stopped waiting for it."""


@pytest.mark.parametrize(
    ("decision", "end", "undone_again"),
    [("replay", SagaState.FAILED, [("b", None)]), ("discard", SagaState.COMPENSATION_FAILED, [])],
)
def test_an_error_after_the_compensation_is_a_dead_letter(decision, end, undone_again):
    definition, script = trip(), Script(b=[OSError("the answer was lost")])
    with simulated(definition, script, TOO_LATE) as sim:
        run = sim.start(definition, ROME)
        sim.drain()
        assert script.calls == ["a", "undo_b", "undo_a", "b"]
        [letter] = sim.dead_letters.list()
        assert letter.event_type == "LateError"
        assert "OSError: the answer was lost" in letter.error

        getattr(sim.dead_letters, decision)(letter.id)
        sim.drain()
        assert (run.result().state, letters(sim)) == (end, [])
    assert script.undone[2:] == undone_again
    # Under its first key, a provider would only repeat its answer to the first compensation.
    assert len(set(script.keys("undo_b"))) == 1 + len(undone_again)


@pytest.mark.parametrize(
    ("error", "options"), [(Rejected("declined"), {}), (OSError("down"), {"compensate": None})]
)
def test_a_late_error_that_leaves_nothing_to_undo_is_no_dead_letter(error, options):
    definition, script = trip(b=options), Script(b=[error])
    with simulated(definition, script, TOO_LATE) as sim:
        run = sim.start(definition, ROME)
        sim.drain()
        assert (run.state, script.calls[-1], letters(sim)) == (SagaState.FAILED, "b", [])


def test_nothing_is_undone_while_a_step_with_no_compensation_may_still_run():
    async def body(run):
        await undoable(run, "charge")
        await run.step(do, "ship", 33, timeout=30)

    with started(flow(body), script := Script()) as (_, run):
        assert run.result().state is SagaState.FAILED
    assert script.calls == ["charge", "ship", "undo_charge"]


def test_a_step_whose_result_is_too_large_gets_one_attempt():
    attempts = []

    def answer(ctx: StepContext) -> bytes:
        attempts.append(ctx.attempt)
        return bytes(30_000_000)

    definition = workflow("flow", [step("answer", answer, idempotent=True)])
    with Simulation([definition]) as sim:
        assert "limit_exceeded" in sim.start(definition, None).result().error
    assert attempts == [1]


def test_a_step_whose_command_differs_from_its_first_attempts_is_not_tried_again():
    Log, attempts = logbook(), []

    def stream(ctx: StepContext) -> None:
        attempts.append(ctx.attempt)
        ctx.ask(Log, "a", Write(f"attempt {ctx.attempt}"))
        raise ConnectionError("the stream was cut")

    definition = workflow("flow", [step("stream", stream, idempotent=True)])
    with Simulation([Log, definition]) as sim:
        assert "CommandIdConflict" in sim.start(definition, None).result().error
        assert (attempts, sim.ref(Log, "a").state().lines) == ([1, 2], ["attempt 1"])


def test_a_transactional_compensation_that_commits_after_its_last_timeout_counts(
    sqlite_store, tmp_path
):
    gate = Gate()

    def unbook_slowly(ctx: StepContext, result: str | None) -> None:
        unbook(ctx, result)
        gate()

    async def body(run):
        once = {"transactional": True, "timeout": 1, "retry": Retry(attempts=1)}
        await run.step(book, compensate=unbook_slowly, **once)
        raise Rejected("out of stock")

    create_tables(engine := sa.create_engine(f"sqlite:///{tmp_path}/app.db"))
    with opened(sqlite_store, engine, definition := flow(body)) as runtime:
        run = runtime.start(definition, None)
        gate.wait_until_reached()
        before = len(list(runtime.events()))
        eventually(lambda: len(list(runtime.events())) > before)  # The timeout is recorded.
        gate.open()

        assert run.result(PATIENCE).state is SagaState.FAILED
        runtime.drain(PATIENCE)
        assert letters(runtime) == []
    assert (column(engine, bookings), column(engine, revenue)) == ([], [-1])
    engine.dispose()
