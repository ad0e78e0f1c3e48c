import asyncio
from contextlib import suppress

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import (
    AsyncSession,
    async_scoped_session,
    async_sessionmaker,
    create_async_engine,
)
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from sagacity import ConfigError, LimitExceeded, RunContext, Runtime, UsageError, workflow
from sagacity.integrations.sqlalchemy import Database, metadata
from sagacity.journal.application.tables import Tables
from sagacity.testing import Simulation
from tests.integrations.conftest import on_sqlite
from tests.integrations.signups import Subscribe, Subscription, column, customers, opened, prices
from tests.logbook import PATIENCE, Fault, eventually, run_script

OUTBOX = metadata.tables["sagacity_outbox"]


@workflow("welcome")
async def welcome(run: RunContext, name: str) -> str:
    return f"{name}, by {run.metadata.get('user')}"


@pytest.mark.parametrize(
    "connect", [Session, sa.Engine.connect, lambda engine: scoped_session(sessionmaker(engine))]
)
def test_a_command_and_a_start_go_only_if_the_transaction_commits(store, engine, connect):
    with opened(store, engine, welcome) as runtime:
        within = connect(engine)
        for id, end in ("a", within.rollback), ("b", within.commit):
            within.execute(customers.insert().values(id=id))
            runtime.ref(Subscription, id).tell(Subscribe(5), within=within)
            started = runtime.start(welcome, id, id=id, within=within, metadata={"user": 7})
            assert (started, list(runtime.events())) == (id, [])
            end()
        within.close()

        assert (prices(runtime, "a"), prices(runtime, "b")) == ([], [5])
        assert [run.result().value for run in runtime.runs()] == ["b, by 7"]
        assert (column(engine, customers), column(engine, OUTBOX)) == (["b"], [])


@on_sqlite
def test_an_async_session_sends_in_order_and_only_what_commits(store, engine):
    is_sqlite = engine.name == "sqlite"
    url = engine.url.set(drivername="sqlite+aiosqlite") if is_sqlite else engine.url

    async def main():
        async with (
            opened(store, engine) as runtime,
            AsyncSession(both := create_async_engine(url)) as session,
        ):
            ref = runtime.ref(Subscription, "a")
            for price in range(30):
                ref.tell(Subscribe(price), within=session)
                if price % 10 == 9:
                    await (session.rollback if price == 19 else session.commit)()
            await runtime.drain(PATIENCE, block=False)
            state = await ref.state(block=False)
        await both.dispose()
        return state.prices

    assert asyncio.run(main()) == [*range(10), *range(20, 30)]


@on_sqlite
def test_an_async_session_keeps_its_messages_through_an_expunge_and_run_sync(store, engine):
    url = engine.url.set(drivername="sqlite+aiosqlite") if engine.name == "sqlite" else engine.url

    async def send(ref):
        sessions = async_sessionmaker(binds={customers: (both := create_async_engine(url))})
        scoped = async_scoped_session(sessions, asyncio.current_task)
        ref.tell(Subscribe(0), within=scoped)
        await scoped.rollback()
        ref.tell(Subscribe(1), within=scoped)
        await scoped().run_sync(lambda session: ref.tell(Subscribe(2), within=session))
        ref.tell(Subscribe(3), within=scoped)
        scoped.expunge_all()
        await scoped.commit()
        await scoped.commit()
        await scoped.remove()
        await both.dispose()

    with opened(store, engine) as runtime:
        asyncio.run(send(runtime.ref(Subscription, "a")))

        assert prices(runtime) == [1, 2, 3]


@on_sqlite
def test_a_session_with_binds_sends_on_its_own_connection(store, engine):
    with opened(store, engine) as runtime:
        with engine.connect() as connection, connection.begin() as outer:
            with Session(binds={customers: connection}) as session, session.begin():
                runtime.ref(Subscription, "a").tell(Subscribe(1), within=session)
            outer.rollback()

        assert prices(runtime) == []


@on_sqlite
def test_a_transaction_of_another_database_is_refused(store, engine, tmp_path):
    other = sa.create_engine(f"sqlite:///{tmp_path}/other.db")
    with opened(store, engine) as runtime, other.connect() as connection:
        for within in connection, Session(other):
            with pytest.raises(UsageError, match="another database"):
                runtime.ref(Subscription, "a").tell(Subscribe(1), within=within)


@pytest.mark.parametrize("options", [{}, {"poolclass": sa.StaticPool}])
def test_an_engine_with_one_connection_is_refused(options):
    with pytest.raises(ConfigError, match="connections of their own"):
        opened(":memory:", sa.create_engine("sqlite://", **options))


@on_sqlite
def test_a_savepoint_that_rolls_back_takes_its_messages_with_it(store, engine):
    with opened(store, engine) as runtime:
        ref = runtime.ref(Subscription, "a")
        with Session(engine) as session, session.begin():
            ref.tell(Subscribe(1), within=session)
            with suppress(KeyError), session.begin_nested():
                ref.tell(Subscribe(2), within=session)
                raise KeyError
            with session.begin_nested():
                ref.tell(Subscribe(3), within=session)

        assert prices(runtime) == [1, 3]


@on_sqlite
def test_a_message_in_an_opening_savepoint_never_outlives_a_rollback(store, engine):
    with opened(store, engine) as runtime:
        with suppress(UsageError), Session(engine) as session, session.begin_nested():
            runtime.ref(Subscription, "a").tell(Subscribe(1), within=session)

        assert prices(runtime) == []


@on_sqlite
def test_what_has_no_real_transaction_is_refused(store, engine):
    with opened(store, engine) as runtime:
        tell = runtime.ref(Subscription, "a").tell
        with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            for within in connection, Session(connection):
                with pytest.raises(UsageError, match="autocommit"):
                    tell(Subscribe(1), within=within)
        with pytest.raises(TypeError, match="Session"):
            tell(Subscribe(1), within=engine)
        with Session(engine) as session, pytest.raises(LimitExceeded):
            tell(Subscribe(1), within=session, metadata={"user": "x" * 3000})

        assert prices(runtime) == []


def test_within_needs_a_database(sqlite_store):
    with (
        Runtime([Subscription], store=sqlite_store) as runtime,
        pytest.raises(UsageError, match="database="),
    ):
        runtime.ref(Subscription, "a").tell(Subscribe(1), within=object())


def test_two_relays_deliver_a_long_queue_once_and_in_order(store, engine):
    with opened(store, engine) as runtime, opened(store, engine):
        for first in range(0, 600, 50):
            with engine.begin() as connection:
                for price in range(first, first + 50):
                    runtime.ref(Subscription, "ab"[price % 2]).tell(
                        Subscribe(price), within=connection
                    )

        assert prices(runtime, "a") == [*range(0, 600, 2)]
        assert prices(runtime, "b") == [*range(1, 600, 2)]


def test_rows_that_are_relayed_again_have_no_second_effect(store, engine, monkeypatch):
    intact, fault = Tables.remove_from_outbox, Fault(3)
    monkeypatch.setattr(Tables, "remove_from_outbox", lambda *given: fault() or intact(*given))
    with opened(store, engine, welcome) as runtime:
        with engine.begin() as connection:
            for price in 1, -1:
                runtime.ref(Subscription, "a").tell(Subscribe(price), within=connection)
            runtime.start(welcome, "a", within=connection)

        assert (prices(runtime), fault.calls > 3) == ([1], True)
        assert (len(runtime.runs()), len(runtime.dead_letters.list())) == (1, 1)


@on_sqlite
def test_a_short_program_delivers_its_messages_as_it_closes(store, engine):
    with opened(store, engine, background=False) as runtime, engine.begin() as connection:
        runtime.ref(Subscription, "a").tell(Subscribe(1), within=connection)

    with Runtime([Subscription], store=store) as runtime:
        assert prices(runtime) == [1]


@on_sqlite
def test_a_transaction_that_outlives_its_runtime_is_delivered_by_the_next(store, engine):
    with engine.begin() as connection, opened(store, engine) as runtime:
        runtime.ref(Subscription, "a").tell(Subscribe(1), within=connection)

    with opened(store, engine) as runtime:
        assert prices(runtime) == [1]


@on_sqlite
def test_status_and_drain_say_why_the_relay_fails(store, engine):
    OUTBOX.drop(engine)
    with opened(store, engine) as runtime:
        assert "sagacity_outbox" in eventually(
            lambda: runtime.status().components["sagacity.outbox"].reason
        )
        with pytest.raises(TimeoutError, match="the outbox fails"):
            runtime.drain(0.2)
        OUTBOX.create(engine)
        runtime.drain(PATIENCE)

        assert runtime.status().components["sagacity.outbox"].failing == 0


def test_a_simulation_has_a_relay(engine):
    with Simulation([Subscription], database=Database(engine)) as sim:
        with Session(engine) as session, session.begin():
            sim.ref(Subscription, "a").tell(Subscribe(1), within=session)

        assert prices(sim) == [1]


def test_a_fork_waits_for_the_relay_to_leave_the_database(tmp_path):
    script = """
        import threading, time, sqlalchemy as sa
        from tests.integrations.signups import create_tables, opened

        create_tables(engine := sa.create_engine(f"sqlite:///{sys.argv[1]}/app.db"))
        looking = threading.Event()
        sa.event.listen(engine, "checkout", lambda *_: looking.set() or time.sleep(0.2))
        with opened(f"{sys.argv[1]}/store.db", engine):
            looking.wait()
            if not (child := os.fork()):
                os._exit(engine.pool.checkedout())
            print(os.waitpid(child, 0)[1])
    """

    assert run_script(script, tmp_path).stdout == "0\n"
