"""Transactional steps stop when the store has been restored, and at no other time."""

from contextlib import contextmanager
from datetime import datetime

import pytest

from sagacity import Cron, Rejected, RunContext, StepContext, StoreUnavailable, workflow
from sagacity.integrations.sqlalchemy import Database
from sagacity.journal.application.tables import Tables
from sagacity.journal.generations import has_lost_its_tombstone
from sagacity.journal.maintenance.copy_store import copy_store
from sagacity.model import SourceEvent
from sagacity.testing import Simulation
from sagacity.workflows.running.step_cleaner import StepCleaner
from sagacity.workflows.running.transactions import TransactionalAttempt
from tests.integrations.conftest import memory_engine, on_app_postgres, on_sqlite
from tests.integrations.signups import Subscription, column, customers, opened, revenue
from tests.integrations.step_rows import finish, runs_with_rows
from tests.logbook import PATIENCE, Gate, Write, eventually, in_batches, logbook


def charge(ctx: StepContext) -> None:
    ctx.transaction.execute(revenue.update().values(total=revenue.c.total + 1))


def charging(**options):
    @workflow("charging", **options)
    async def body(run: RunContext, _: None) -> None:
        await run.step(charge, transactional=True)

    return body


@workflow("charging")
async def continuing(run: RunContext, is_over: bool | None) -> None:
    if not is_over:
        await run.step(charge, transactional=True)
        return run.continue_as_new(True)


@pytest.fixture
def backup(tmp_path):
    return str(tmp_path / "backup.db")


@pytest.fixture
def backed_up(store, engine, new_shell, backup, monkeypatch):
    """Back the store up after the step of the run "a" has committed, and before the run knows it.

    The block gets the runtime, and a function that lets the step return. On leaving the block,
    every row of `sagacity_steps` has been deleted.
    """
    gate, intact = Gate(), TransactionalAttempt.commit

    def pausing(attempt, *arguments):
        result = intact(attempt, *arguments)
        if attempt._run.key == "a":
            gate()
        return result

    @contextmanager
    def block(flow, before=()):
        with opened(store, engine, flow, claim_time=1) as runtime:
            finish(runtime, flow, *before)
            runtime.start(flow, None, id="a")
            gate.wait_until_reached()
            new_shell(store)("backup", backup)
            yield runtime, gate.open
            runtime.drain(PATIENCE)
        assert runs_with_rows(engine) == set()

    monkeypatch.setattr(TransactionalAttempt, "commit", pausing)
    return block


def is_stopped_by_the_restore(runtime):
    return "the store has gone back" in (runtime.status().components["charging/steps"].reason or "")


def assert_that_the_step_waits(backup, engine, flow):
    total = column(engine, revenue)
    with opened(backup, engine, flow, claim_time=1) as runtime:
        eventually(lambda: is_stopped_by_the_restore(runtime) or column(engine, revenue) != total)
        assert column(engine, revenue) == total


@pytest.mark.parametrize("flow", [charging(), continuing], ids=["ends", "continues"])
def test_a_restore_is_noticed_once_the_steps_row_is_deleted(backed_up, backup, engine, flow):
    with backed_up(flow) as (_, go_on):
        go_on()

    assert_that_the_step_waits(backup, engine, flow)


def test_a_restore_is_noticed_if_it_brings_back_an_erased_run(backed_up, backup, engine):
    with backed_up(flow := charging()) as (runtime, go_on):
        runtime.erase(flow, "a", reason="asked", force=True)
        go_on()

    assert_that_the_step_waits(backup, engine, flow)


def test_a_restore_is_noticed_if_the_run_expired_before_its_row_was_deleted(
    backed_up, backup, engine, deletions
):
    with backed_up(flow := charging(keep=0.2), before=["first"]) as (runtime, go_on):
        go_on()
        eventually(lambda: not runtime.runs())
        assert runs_with_rows(engine) == {"a"}

    assert_that_the_step_waits(backup, engine, flow)


@on_sqlite
def test_a_restore_stays_noticed_when_the_runs_in_the_backup_are_erased(backed_up, backup, engine):
    with backed_up(flow := charging()) as (_, go_on):
        go_on()

    with opened(backup, engine, flow, claim_time=1, background=False) as runtime:
        runtime.erase(flow, "a", reason="asked", force=True)
        runtime.start(flow, None, id="b")

    assert_that_the_step_waits(backup, engine, flow)


@on_sqlite
def test_a_deletion_waits_too_and_so_does_not_hide_the_restore(store, engine, new_shell, backup):
    @workflow("charging")
    async def flow(run: RunContext, waits: bool | None) -> None:
        await run.step(charge, transactional=True)
        if waits:
            await run.sleep(3600)

    with opened(store, engine, flow) as runtime:
        runtime.start(flow, True, id="before")
        runtime.drain(PATIENCE)
        new_shell(store)("backup", backup)
        finish(runtime, flow, "after")

    with opened(backup, engine, flow) as runtime:
        runtime.run("before").cancel()

        assert eventually(lambda: is_stopped_by_the_restore(runtime))
        assert "before" in runs_with_rows(engine)


def test_steps_and_deletions_go_on_once_the_restore_is_accepted(backed_up, backup, engine):
    with backed_up(flow := charging()) as (_, go_on):
        go_on()

    with opened(backup, engine, flow, claim_time=1) as runtime:
        eventually(lambda: is_stopped_by_the_restore(runtime))
        with engine.begin() as connection:
            connection.execute(revenue.update().values(total=0))
        runtime.accept_restore("charging")
        finish(runtime, flow, "b")
        runtime.drain(PATIENCE)

        assert (column(engine, revenue), runs_with_rows(engine)) == ([2], set())


def pause_before(monkeypatch, owner, method):
    """Return a gate at which each call of a method waits before it begins."""
    gate, intact = Gate(), getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *a, **k: (gate(), intact(*a, **k))[1])
    return gate


@pytest.mark.parametrize(
    "moment", [(StepCleaner, "_delete"), (Tables, "forget_steps")], ids=["uncounted", "counted"]
)
def test_a_deletion_deletes_nothing_if_the_store_has_lost_its_claim(
    store, engine, monkeypatch, moment
):
    """A failover can take the store back while the process that is deleting stays up."""
    gate = pause_before(monkeypatch, *moment)
    with opened(store, engine, flow := charging()) as runtime:
        finish(runtime, flow, "a")
        gate.wait_until_reached()
        with runtime._store.transaction() as tx:
            tx.wrote = True
            tx.session.sql.run("DELETE FROM inbox")
        gate.open()
        runtime.drain(PATIENCE)

    assert runs_with_rows(engine) == {"a"}


@on_app_postgres
def test_a_compensation_that_ran_after_a_deletion_was_counted_is_not_repeated_by_a_restore(
    store, engine, new_shell, backup, monkeypatch
):
    def refund(ctx: StepContext, _: None) -> None:
        ctx.transaction.execute(revenue.update().values(total=revenue.c.total - 1))

    @workflow("charging")
    async def child(run: RunContext, _: None) -> None:
        await run.step(charge, transactional=True, compensate=refund)

    def wait(ctx: StepContext) -> None:
        deleting.wait_until_reached()

    @workflow("order")
    async def order(run: RunContext, _: None) -> None:
        await run.child(child, None, id="a")
        await run.step(wait)
        raise Rejected("no")

    def pausing(attempt, *arguments):
        result = intact(attempt, *arguments)
        if deleting.reached.is_set():
            refunded()
        return result

    deleting, refunded = pause_before(monkeypatch, Tables, "forget_steps"), Gate()
    intact = TransactionalAttempt.commit
    monkeypatch.setattr(TransactionalAttempt, "commit", pausing)
    with opened(store, engine, child, order, claim_time=1) as runtime:
        run = runtime.start(order, None)
        refunded.wait_until_reached()
        new_shell(store)("backup", backup)
        refunded.open()
        run.result(timeout=PATIENCE)
        # Only the deletion that is under way may raise the count.
        monkeypatch.setattr(StepCleaner, "_delete", lambda *a, **k: None)
        deleting.open()
        runtime.drain(PATIENCE)

    with opened(backup, engine, child, order, claim_time=1) as runtime:
        runtime.run(run.id).result(timeout=PATIENCE)
        assert column(engine, revenue) == [0]


@on_sqlite
@pytest.mark.parametrize("engine", ["app-sqlite"], indirect=True)
def test_the_application_can_write_while_a_deletion_waits_for_the_store(store, engine, monkeypatch):
    deleting, slow = pause_before(monkeypatch, StepCleaner, "_delete"), Gate()
    with opened(store, engine, flow := charging(), log := logbook(slow=slow)) as runtime:
        finish(runtime, flow, "a")
        deleting.wait_until_reached()
        with in_batches(runtime):
            runtime.ref(log, "x").ask(Write("slow"), block=False)
            slow.wait_until_reached()
        waiting = pause_before(monkeypatch, runtime._store, "transaction")
        deleting.open()
        waiting.wait_until_reached()
        try:
            with engine.begin() as connection:
                connection.execute(customers.insert().values(id="x"))
        finally:
            waiting.open()
            slow.open()

    assert column(engine, customers) == ["x"]


def test_a_copy_fails_if_a_deletion_is_counted_meanwhile(store, engine, backup):
    def count(_):
        with runtime._store.transaction(()) as tx:
            tx.count_deletion("charging")

    with (
        opened(store, engine, charging(), background=False) as runtime,
        pytest.raises(StoreUnavailable, match="written to during the copy"),
    ):
        copy_store(store, backup, count)


HOUR = 3600


@workflow("fee", keep=HOUR)
async def fee(run: RunContext, _: None) -> None:
    await run.step(charge, transactional=True)


@workflow("billing", keep=3 * HOUR)
async def billing(run: RunContext, tick: datetime) -> None:
    await run.step(charge, transactional=True)
    await run.child(fee, None)


@contextmanager
def billed_for_a_day():
    """A simulation in which the cron has deleted the tombstones of its first runs."""
    components = [billing, fee, Subscription, Cron("hourly", "@hourly", billing)]
    with memory_engine() as engine, Simulation(components, database=Database(engine)) as sim:
        sim.advance(HOUR)
        first = min(each.id for each in sim.runs())
        sim.advance(23 * HOUR)
        yield sim, engine, first


def test_a_cron_that_deletes_tombstones_is_not_taken_for_a_restore():
    with billed_for_a_day() as (_, engine, _):
        assert column(engine, revenue) == [2 * 24]


def test_a_new_run_with_the_id_of_a_deleted_tombstone_is_not_taken_for_a_restore():
    with billed_for_a_day() as (sim, _, first), sim._store.read() as session:
        old = SourceEvent("billing", first, 1, sim._store.now() - 1)
        sim.start(billing, sim.now, id=first)
        new = old._replace(at=sim._store.now())

        assert has_lost_its_tombstone(session, old)
        assert not has_lost_its_tombstone(session, new)


@pytest.mark.parametrize("id", ["hourly/2999-01-01T00:00:00Z", "daily/2000-01-01T00:00:00Z", "a"])
def test_a_missing_run_that_the_cron_has_not_passed_counts_as_lost(id):
    with billed_for_a_day() as (sim, _, _), sim._store.read() as session:
        assert not has_lost_its_tombstone(session, SourceEvent("billing", id, 1, 0))


def test_a_missing_event_of_an_aggregate_counts_as_lost_whatever_its_root():
    with billed_for_a_day() as (sim, _, first), sim._store.read() as session:
        assert not has_lost_its_tombstone(session, SourceEvent("subscription", first, 1, 0))


def test_a_missing_run_whose_id_only_looks_like_that_of_a_crons_run_counts_as_lost():
    with billed_for_a_day() as (sim, _, _), sim._store.read() as session:
        sim.start(fee, None, id="manual/2001-01-01T00:00:00Z")
        sim.advance(3 * HOUR)

        event = SourceEvent("fee", "manual/2000-01-01T00:00:00Z", 1, 0)
        assert not has_lost_its_tombstone(session, event)


def test_erasing_a_crons_expired_runs_is_not_taken_for_a_restore():
    @workflow("charging", keep=HOUR)
    async def flow(run: RunContext, tick: datetime) -> None:
        await run.step(charge, transactional=True)

    components = [flow, Cron("daily", "@daily", flow)]
    with memory_engine() as engine, Simulation(components, database=Database(engine)) as sim:
        sim.advance((10 * 24 + 5) * HOUR)
        with sim._store.read() as session:
            ids = session.sql.fetch(str, "SELECT key FROM editions WHERE component = 'charging'")
        for id in ids:
            sim.erase(flow, id, reason="asked")
        sim.advance(48 * HOUR)

        assert ids
        assert column(engine, revenue) == [12]
