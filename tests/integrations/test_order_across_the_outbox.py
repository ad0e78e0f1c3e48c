"""What a sender has committed through the outbox is there for its next call."""

import asyncio
import threading
from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from sagacity import RunContext, Runtime, SagaState, StoreUnavailable, workflow
from sagacity.client import relay, undelivered
from sagacity.integrations.sqlalchemy import Database, metadata
from sagacity.testing import Plan, Simulation
from tests.integrations.conftest import memory_engine, on_sqlite
from tests.integrations.signups import (
    Subscribe,
    Subscription,
    create_tables,
    customers,
    opened,
    prices,
)
from tests.logbook import PATIENCE, Gate, eventually, logbook

on_app_sqlite = pytest.mark.parametrize("engine", ["app-sqlite"], indirect=True)


@workflow("approval")
async def approval(run: RunContext, _: None) -> int:
    return (await run.receive(Subscribe)).price


def commit(runtime, engine, price, root="a"):
    with Session(engine) as session, session.begin():
        runtime.ref(Subscription, root).tell(Subscribe(price), within=session)


@contextmanager
def relay_paused(monkeypatch):
    """No relay can read the outbox during the block."""
    gate, read = Gate(), relay.outbox_ids
    monkeypatch.setattr(relay, "outbox_ids", lambda *given: gate() or read(*given))
    try:
        gate.wait_until_reached()
        yield
    finally:
        gate.open()


def test_a_senders_order_holds_however_each_message_is_sent(store, engine):
    with opened(store, engine) as runtime:
        ref = runtime.ref(Subscription, "a")
        for first in range(0, 60, 12):
            for index, send in enumerate([ref.ask, ref.tell] * 2):
                commit(runtime, engine, price := first + 3 * index)
                for later in price + 1, price + 2:
                    send(Subscribe(later), block=index < 2)

        assert prices(runtime) == [*range(60)]


@on_sqlite
@on_app_sqlite
def test_a_group_waits_for_the_outbox_at_any_root_and_holds_its_others(store, engine, monkeypatch):
    with opened(store, engine) as runtime:
        a, b = runtime.ref(Subscription, "a"), runtime.ref(Subscription, "b")
        with relay_paused(monkeypatch):
            commit(runtime, engine, 1)
            runtime.ask_all([(b, Subscribe(2)), (a, Subscribe(2))], block=False)
            last = b.ask(Subscribe(3), block=False, timeout=PATIENCE)
            runtime.ref(Subscription, "c").ask(Subscribe(0))
        last.get()

        assert (a.state().prices, b.state().prices) == ([1, 2], [2, 3])


@on_sqlite
@on_app_sqlite
def test_an_event_loop_goes_on_while_its_message_waits_for_the_relay(store, engine, monkeypatch):
    async def main(runtime):
        ref, other = runtime.ref(Subscription, "a"), runtime.ref(Subscription, "b")
        both = create_async_engine(engine.url.set(drivername="sqlite+aiosqlite"))
        async with AsyncSession(both) as session:
            with relay_paused(monkeypatch):
                ref.tell(Subscribe(1), within=session)
                await session.commit()
                held = ref.ask(Subscribe(2), block=False)
                ref.tell(Subscribe(3), within=session)
                committing = asyncio.create_task(session.commit())
                await other.ask(Subscribe(1), block=False)  # Another address needs no relay.
                assert (held.done, committing.done()) == (False, False)
            await committing
        await both.dispose()

    with opened(store, engine) as runtime:
        asyncio.run(main(runtime))

        assert prices(runtime) == [1, 2, 3]


@on_sqlite
@pytest.mark.parametrize("kind", ["BEGIN IMMEDIATE", "a pool of one"])
def test_a_sender_that_holds_the_lock_or_the_pool_gets_its_answer(store, tmp_path, kind):
    pool = {"pool_size": 1, "max_overflow": 0} if kind == "a pool of one" else {}
    waits = {"pool_timeout": 10 * PATIENCE, "connect_args": {"timeout": 10 * PATIENCE}}
    create_tables(engine := sa.create_engine(f"sqlite:///{tmp_path}/app.db", **pool, **waits))
    if not pool:
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(kind))
    with opened(store, engine) as runtime:
        ref = runtime.ref(Subscription, "a")
        with engine.connect() as connection:
            for price in range(0, 10, 2):
                ref.tell(Subscribe(price + 1), within=connection)
                ref.ask(Subscribe(price), timeout=PATIENCE)  # That row has yet to commit.
                connection.commit()

        assert prices(runtime) == [*range(10)]


@on_sqlite
@on_app_sqlite
def test_a_delivered_or_rolled_back_message_delays_no_later_one(store, engine, monkeypatch):
    with opened(store, engine) as runtime:
        ref = runtime.ref(Subscription, "a")
        commit(runtime, engine, 1)
        with Session(engine) as session:
            ref.tell(Subscribe(0), within=session)
        runtime.drain(PATIENCE)

        with relay_paused(monkeypatch):
            assert ref.ask(Subscribe(2), timeout=PATIENCE).next_sequence == 2


@on_sqlite
@on_app_sqlite
def test_order_holds_in_bounded_memory_while_the_relay_is_stuck(store, engine, monkeypatch):
    monkeypatch.setattr(undelivered, "_MOST_ADDRESSES", 10)
    with opened(store, engine) as runtime:
        with relay_paused(monkeypatch):
            commit(runtime, engine, 1)
            for root in range(100):
                with Session(engine) as session:
                    runtime.ref(Subscription, root).tell(Subscribe(0), within=session)
            runtime.ref(Subscription, "a").ask(Subscribe(2), block=False)
            remembered = runtime._outbox.relay.undelivered

            assert len(remembered._open) + len(remembered._ended) <= 12
        assert prices(runtime) == [1, 2]


@on_sqlite
@on_app_sqlite
def test_a_long_queue_is_delivered_before_a_later_ask(store, engine):
    with opened(store, engine) as runtime, engine.connect() as connection:
        ref = runtime.ref(Subscription, "a")
        for price in range(1300):
            ref.tell(Subscribe(price), within=connection)
        connection.commit()
        connection.execute(customers.insert().values(id="a"))  # No row can be deleted now.

        assert ref.ask(Subscribe(0), timeout=PATIENCE).next_sequence == 1301
        connection.commit()


@on_sqlite
@on_app_sqlite
def test_a_message_that_cannot_keep_its_order_is_not_sent(store, engine, monkeypatch):
    with opened(store, engine, outage_wait=0.05) as runtime:
        with relay_paused(monkeypatch):
            commit(runtime, engine, 1)
            with engine.begin() as connection:
                connection.exec_driver_sql("ALTER TABLE sagacity_outbox RENAME TO elsewhere")
        with pytest.raises(StoreUnavailable, match="did nothing"):
            runtime.ref(Subscription, "a").ask(Subscribe(2))
        with engine.begin() as connection:
            connection.exec_driver_sql("ALTER TABLE elsewhere RENAME TO sagacity_outbox")

        assert prices(runtime) == [1]


@pytest.mark.parametrize("order", range(4))
def test_a_simulation_keeps_the_order_too(order):
    with (
        memory_engine() as engine,
        Simulation([Subscription], Plan(order=order), database=Database(engine)) as sim,
    ):
        for price in range(0, 12, 3):
            commit(sim, engine, price)
            for later in price + 1, price + 2:
                sim.ref(Subscription, "a").ask(Subscribe(later), block=False)

        assert prices(sim) == [*range(12)]


def test_a_run_is_found_and_controlled_by_a_process_without_its_code(store, engine):
    with (
        engine.begin() as connection,  # It commits after the runtime, and its relay, have closed.
        opened(store, engine, approval) as sender,
    ):
        for id in "kept", "cancelled":
            sender.start(approval, None, id=id, within=connection)

    with Runtime([logbook()], store=store, database=Database(engine)) as other:
        kept, cancelled = other.run("kept"), other.run("cancelled", workflow="approval")
        kept.send(Subscribe(7))
        cancelled.cancel()
        assert (kept.state, kept.progress().state, kept.waits()) == (*[SagaState.PENDING] * 2, [])
        with pytest.raises(LookupError, match="no run"):
            other.run("unknown")
        with opened(store, engine, approval):
            assert kept.result(PATIENCE).value == 7
            assert cancelled.result(PATIENCE).state is SagaState.FAILED


@on_sqlite
def test_a_run_is_found_as_soon_as_its_start_commits_and_not_before(store, engine):
    with opened(store, engine, approval) as runtime:
        for price in range(10):
            with Session(engine) as session, session.begin():
                id = runtime.start(approval, None, within=session)
                with pytest.raises(LookupError):
                    runtime.run(id)
            (run := runtime.run(id)).send(Subscribe(price))

            assert run.result(PATIENCE).value == price


@on_sqlite
@on_app_sqlite
def test_a_run_whose_start_has_been_delivered_is_found_without_the_database(store, engine):
    with opened(store, engine, approval, background=False) as runtime:
        with engine.begin() as connection:
            runtime.start(approval, None, id="r", within=connection)
        runtime.run("r")
        with engine.begin() as connection:
            connection.exec_driver_sql("ALTER TABLE sagacity_outbox RENAME TO elsewhere")

        assert runtime.run("r").state is SagaState.PENDING


@on_sqlite
@on_app_sqlite
def test_closing_leaves_no_relay_thread_and_no_row(store, engine):
    before = {*threading.enumerate()}
    with opened(store, engine) as runtime:
        commit(runtime, engine, 1)

    eventually(lambda: not any("relay" in each.name for each in {*threading.enumerate()} - before))
    with engine.connect() as connection:
        assert connection.execute(metadata.tables["sagacity_outbox"].select()).all() == []
