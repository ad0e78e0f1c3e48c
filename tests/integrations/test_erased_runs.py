"""Erasing a run that has a transactional step under way commits nothing twice and leaves no row."""

import pytest

from sagacity import Rejected, RunContext, StepContext, workflow
from sagacity.journal.application.tables import Tables
from sagacity.journal.maintenance.removal import Removal
from sagacity.workflows.running.transactions import TransactionalAttempt
from tests.integrations.conftest import on_app_postgres, on_sqlite
from tests.integrations.signups import book, bookings, column, opened, revenue, unbook
from tests.integrations.step_rows import (
    booking,
    finish,
    lose_one_answer,
    refused_after_booking,
    runs_with_rows,
)
from tests.logbook import PATIENCE, Gate, eventually


def held_at_its_replay(gate, undo):
    """A compensation that is refused once. Its replay waits at the gate, and then calls `undo`."""
    calls = []

    def compensation(ctx: StepContext, result: str | None) -> None:
        calls.append(ctx.run_id)
        if calls.count(ctx.run_id) == 1:
            raise Rejected("not yet")
        gate()
        undo(ctx, result)

    return compensation


def test_a_run_is_not_erased_while_its_compensation_is_being_replayed(store, engine):
    flow = refused_after_booking(held_at_its_replay(gate := Gate(), unbook))
    with opened(store, engine, flow) as runtime:
        finish(runtime, flow, "a")
        runtime.drain(PATIENCE)
        runtime.dead_letters.replay()
        gate.wait_until_reached()

        try:
            with pytest.raises(Rejected, match="running a compensation again") as refusal:
                runtime.erase(flow, "a", reason="asked")
        finally:
            gate.open()
        runtime.drain(PATIENCE)

        assert refusal.value.code == "unfinished"
        assert runtime.erase(flow, "a", reason="asked").dropped == []
        assert (column(engine, revenue), runs_with_rows(engine)) == ([-1], set())


def test_a_forced_erasure_deletes_the_rows_that_were_kept_for_a_replay(store, engine, deletions):
    def nothing(ctx: StepContext, *_: None) -> None: ...

    undo = held_at_its_replay(gate := Gate(), nothing)

    @workflow("refused")
    async def flow(run: RunContext, _: None) -> None:
        await run.step(book, transactional=True)
        await run.step(nothing, compensate=undo)
        raise Rejected("no")

    with opened(store, engine, flow) as runtime:
        finish(runtime, flow, "first")
        eventually(lambda: not runs_with_rows(engine))
        finish(runtime, flow, "a")
        runtime.dead_letters.replay(root="a")
        gate.wait_until_reached()
        drained = runtime.drain(PATIENCE, block=False)
        eventually(lambda: ["a"] in deletions)
        assert runs_with_rows(engine) == {"a"}

        runtime.erase(flow, "a", reason="asked", force=True)
        gate.open()
        drained.get()
        runtime.drain(PATIENCE)

        assert runs_with_rows(engine) == set()


@on_sqlite
def test_an_erasure_deletes_the_rows_that_were_kept_for_a_damaged_run(store, engine, deletions):
    def undo(ctx: StepContext, _: str | None) -> None:
        raise Rejected("never")

    with opened(store, engine, flow := refused_after_booking(undo)) as runtime:
        finish(runtime, flow, "first")
        eventually(lambda: not runs_with_rows(engine))
        finish(runtime, flow, "a")
        with runtime._store.transaction() as tx:
            Removal(tx).delete_events([("refused", "a", 1, 2)])
        runtime.drain(PATIENCE)
        assert runs_with_rows(engine) == {"a"}

        runtime.erase(flow, "a", reason="asked", force=True)
        runtime.drain(PATIENCE)

        assert runs_with_rows(engine) == set()


@on_sqlite
def test_a_forced_erasure_deletes_the_rows_of_a_damaged_run_that_is_open(store, engine):
    @workflow("waiting")
    async def flow(run: RunContext, _: None) -> None:
        await run.step(book, transactional=True)
        await run.receive(str)

    with opened(store, engine, flow) as runtime:
        runtime.start(flow, None, id="a")
        runtime.drain(PATIENCE)
        with runtime._store.transaction() as tx:
            Removal(tx).delete_events([("waiting", "a", 1, 2)])
        assert runs_with_rows(engine) == {"a"}

        runtime.erase(flow, "a", reason="asked", force=True)
        runtime.drain(PATIENCE)

        assert (column(engine, bookings), runs_with_rows(engine)) == (["a"], set())


def test_a_forced_erasure_deletes_the_row_of_a_workflows_first_commit(store, engine, monkeypatch):
    after = lose_one_answer(monkeypatch, gate := Gate())
    with opened(store, engine, flow := booking(), after=after) as runtime:
        runtime.start(flow, None, id="a")
        gate.wait_until_reached()

        runtime.erase(flow, "a", reason="asked", force=True)
        gate.open()
        runtime.drain(PATIENCE)

        assert (column(engine, bookings), runs_with_rows(engine)) == (["a"], set())


def test_a_retry_does_not_commit_again_once_an_erasure_has_deleted_the_row(
    store, engine, monkeypatch
):
    gate, attempts, intact = Gate(), [], TransactionalAttempt.commit

    def delaying_the_retry(*arguments):
        attempts.append("began")
        if len(attempts) > 1:
            gate()
        try:
            return intact(*arguments)
        finally:
            attempts.append("ended")

    monkeypatch.setattr(TransactionalAttempt, "commit", delaying_the_retry)
    with opened(store, engine, flow := booking(), after=lose_one_answer(monkeypatch)) as runtime:
        runtime.start(flow, None, id="a")
        gate.wait_until_reached()

        runtime.erase(flow, "a", reason="asked", force=True)
        eventually(lambda: not runs_with_rows(engine))
        gate.open()
        eventually(lambda: attempts.count("ended") == 2)

        assert (column(engine, bookings), runs_with_rows(engine)) == (["a"], set())


def test_a_step_whose_run_is_erased_meanwhile_is_rolled_back(store, engine):
    gate = Gate()
    with opened(store, engine, flow := booking(), after=lambda ctx: gate()) as runtime:
        runtime.start(flow, None, id="a")
        gate.wait_until_reached()

        runtime.erase(flow, "a", reason="asked", force=True)
        gate.open()
        runtime.drain(PATIENCE)

    assert (column(engine, bookings), runs_with_rows(engine)) == ([], set())


@on_app_postgres
def test_the_deletion_waits_for_a_step_that_is_already_committing(store, engine, monkeypatch):
    gate, intact = Gate(), Tables.complete_count
    monkeypatch.setattr(Tables, "complete_count", lambda *a: gate() or intact(*a))

    def is_deletion_blocked():
        with engine.connect() as connection:
            blocked = "wait_event_type = 'Lock' AND datname = current_database()"
            sql = f"SELECT count(*) FROM pg_stat_activity WHERE {blocked}"
            return connection.exec_driver_sql(sql).scalar()

    with opened(store, engine, flow := booking()) as runtime:
        runtime.start(flow, None, id="a")
        gate.wait_until_reached()

        runtime.erase(flow, "a", reason="asked", force=True)
        try:
            eventually(is_deletion_blocked)
        finally:
            gate.open()
        runtime.drain(PATIENCE)

        assert (column(engine, bookings), runs_with_rows(engine)) == (["a"], set())
