"""Ended runs' rows are deleted from `sagacity_steps`, many runs' rows in one transaction."""

import threading

from sagacity import Rejected, RunContext, SagaState, StepContext, workflow
from sagacity.errors import StoreUnavailable
from sagacity.journal.application.tables import Tables
from sagacity.journal.records import Changes
from sagacity.model import Address
from sagacity.workflows.running.step_cleaner import StepCleaner
from sagacity.workflows.running.transactions import TransactionalAttempt
from tests.integrations.conftest import on_sqlite
from tests.integrations.signups import book, bookings, column, opened, revenue, unbook
from tests.integrations.step_rows import (
    booking,
    finish,
    lose_one_answer,
    refused_after_booking,
    runs_with_rows,
)
from tests.logbook import PATIENCE, Gate, eventually


def test_the_runs_that_end_during_a_rest_share_one_deletion(store, engine, deletions):
    with opened(store, engine, flow := booking()) as runtime:
        finish(runtime, flow, "first")
        eventually(lambda: not runs_with_rows(engine))
        finish(runtime, flow, *"abcde")
        assert runs_with_rows(engine) == {*"abcde"}

        runtime.drain(PATIENCE)

        assert deletions == [["first"], [*"abcde"]]
        assert runs_with_rows(engine) == set()


@on_sqlite
def test_a_run_that_expires_first_still_has_its_rows_deleted(store, engine, deletions):
    with opened(store, engine, flow := booking(keep=0.2)) as runtime:
        finish(runtime, flow, "first")
        eventually(lambda: not runs_with_rows(engine))
        finish(runtime, flow, "second")
        eventually(lambda: not runtime.runs())
        assert runs_with_rows(engine) == {"second"}

        runtime.drain(PATIENCE)

        assert runs_with_rows(engine) == set()


def test_a_runtime_that_closes_during_a_rest_deletes_the_rows_first(store, engine, deletions):
    with opened(store, engine, flow := booking()) as runtime:
        finish(runtime, flow, *"abc")

    assert runs_with_rows(engine) == set()


@on_sqlite
def test_there_is_no_rest_while_more_runs_wait_than_one_deletion_takes(
    store, engine, deletions, monkeypatch
):
    monkeypatch.setattr(StepCleaner, "job_size", 2)
    with opened(store, engine, flow := booking()) as runtime:
        finish(runtime, flow, "first")
        eventually(lambda: not runs_with_rows(engine))
        finish(runtime, flow, *"abcde")
        with opened(store, engine, flow):
            eventually(lambda: not runs_with_rows(engine))


@on_sqlite
def test_a_child_that_is_being_undone_keeps_its_rows_and_other_runs_do_not(
    store, engine, deletions
):
    gate = Gate()

    def nothing(ctx: StepContext) -> None: ...

    def hold(ctx: StepContext, _: None) -> None:
        gate()

    @workflow("child")
    async def child(run: RunContext, _: None) -> None:
        await run.step(nothing, compensate=hold)
        await run.step(book, transactional=True, compensate=unbook)

    @workflow("parent")
    async def parent(run: RunContext, _: None) -> None:
        await run.child(child, None, id="undone")
        raise Rejected("no")

    with opened(store, engine, child, parent) as runtime:
        finish(runtime, child, "first")
        eventually(lambda: not runs_with_rows(engine))
        finish(runtime, child, "kept")
        runtime.start(parent, None)
        gate.wait_until_reached()

        drained = runtime.drain(PATIENCE, block=False)
        eventually(lambda: runs_with_rows(engine) == {"undone"})
        gate.open()
        drained.get()

        assert runs_with_rows(engine) == set()
        assert sorted(column(engine, bookings)) == ["first", "kept"]


def test_a_late_deletion_keeps_the_row_of_a_compensation_that_is_being_replayed(
    store, engine, deletions, monkeypatch
):
    gate, calls = Gate(), []
    lose_answer = lose_one_answer(monkeypatch, gate)

    def undo(ctx: StepContext, result: str | None) -> None:
        if ctx.run_id == "first" or not calls:
            raise Rejected("not yet")
        unbook(ctx, result)
        lose_answer(ctx)

    with opened(store, engine, flow := refused_after_booking(undo)) as runtime:
        finish(runtime, flow, "first")
        eventually(lambda: not runs_with_rows(engine))
        finish(runtime, flow, "replayed")
        calls.append("mended")
        runtime.dead_letters.replay(runtime.dead_letters.list(root="replayed")[0].id)
        gate.wait_until_reached()

        drained = runtime.drain(PATIENCE, block=False)
        eventually(lambda: ["replayed"] in deletions)
        gate.open()
        drained.get()

        assert column(engine, revenue) == [-1]
        assert runtime.run("replayed").state is SagaState.FAILED
        assert runs_with_rows(engine) == set()


@on_sqlite
def test_a_replayed_compensation_that_fails_again_leaves_no_row(store, engine):
    def undo(ctx: StepContext, _: str | None) -> None:
        raise Rejected("never")

    with opened(store, engine, flow := refused_after_booking(undo)) as runtime:
        finish(runtime, flow, "a")
        runtime.drain(PATIENCE)
        runtime.dead_letters.replay(runtime.dead_letters.list()[0].id)
        runtime.drain(PATIENCE)

        assert runtime.run("a").state is SagaState.COMPENSATION_FAILED
        assert runs_with_rows(engine) == set()


@on_sqlite
def test_a_message_that_commits_between_those_of_a_running_job_is_not_skipped(
    store, engine, deletions, monkeypatch
):
    """On PostgreSQL, rows of one lane from several partitions can commit out of the order of id."""
    gate, counted = Gate(), Tables.forget_steps
    with opened(store, engine, flow := booking()) as runtime:
        finish(runtime, flow, "first")
        eventually(lambda: not runtime.status().components["booking/steps"].backlog)
        finish(runtime, flow, "a", "late", "b")
        with runtime._store.transaction() as tx:
            _, late, _ = tx.session.lanes([Address("booking/steps", "")], 3)
            tx.write(Changes(consumed=[late.id]))
        monkeypatch.setattr(Tables, "forget_steps", lambda *a: gate() or counted(*a))

        drained = runtime.drain(PATIENCE, block=False)
        gate.wait_until_reached()
        with runtime._store.transaction() as tx:
            tx.session.sql.put([late])
            tx.wrote = True
        gate.open()
        drained.get()

        assert deletions[1:] == [["a", "b"], ["b", "late"]]
        assert runs_with_rows(engine) == set()


def test_a_voiding_that_has_lost_its_claim_adds_no_row_after_the_deletion(
    store, engine, monkeypatch
):
    voiding, freeze, intact, ended = Gate(), Gate(), TransactionalAttempt.commit, []

    def delaying_the_first_voiding(attempt, worker, timeout, act):
        if act is not None or voiding.reached.is_set():
            return intact(attempt, worker, timeout, act)
        voiding()
        try:
            return intact(attempt, worker, timeout, act)
        finally:
            ended.append(attempt)

    def refuse(ctx):
        raise Rejected("no")

    monkeypatch.setattr(TransactionalAttempt, "commit", delaying_the_first_voiding)
    with opened(store, engine, flow := booking(), after=refuse, claim_time=1) as frozen:
        frozen.start(flow, None, id="a")
        voiding.wait_until_reached()
        begin = frozen._store.transaction
        frozen._store.transaction = lambda *a, **options: freeze() or begin(*a, **options)
        freeze.wait_until_reached()
        with opened(store, engine, flow, after=refuse, claim_time=1) as other:
            assert other.run("a").result(timeout=PATIENCE).state is SagaState.FAILED
            other.drain(PATIENCE)

        freeze.open()
        voiding.open()
        eventually(lambda: ended)

        assert runs_with_rows(engine) == set()


def test_an_outage_of_the_store_just_before_a_commit_uses_up_no_attempt(store, engine):
    calls = []

    def break_the_store_once(ctx):
        calls.append(ctx.attempt)
        step, intact = threading.current_thread(), runtime._store.read

        def read(*arguments, **options):
            if threading.current_thread() is not step:
                return intact(*arguments, **options)
            runtime._store.read = intact
            raise StoreUnavailable("the store is down")

        if len(calls) == 1:
            runtime._store.read = read

    with opened(store, engine, flow := booking(), after=break_the_store_once) as runtime:
        assert (
            runtime.start(flow, None, id="a").result(timeout=PATIENCE).value
            == "booked at attempt 1"
        )

    assert (calls, column(engine, bookings)) == ([1, 1], ["a"])
