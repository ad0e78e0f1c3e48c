"""Engines, drivers and hooks that applications really have."""

import asyncio
import sqlite3
import sys
from contextlib import asynccontextmanager

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from sagacity import ConfigError, RunContext, SagaState, workflow
from sagacity.integrations.sqlalchemy import Database, metadata
from tests.integrations.conftest import new_database, on_app_postgres
from tests.integrations.signups import (
    Subscribe,
    Subscription,
    adding_up,
    book,
    bookings,
    column,
    create_tables,
    customers,
    opened,
    prices,
    revenue,
)
from tests.logbook import PATIENCE, run_script

on_app_sqlite = pytest.mark.parametrize("engine", ["app-sqlite"], indirect=True)


@workflow("booking")
async def booking(run: RunContext, _: None) -> str:
    return await run.step(book, transactional=True)


@asynccontextmanager
async def async_session(engine):
    url = engine.url.set(drivername="sqlite+aiosqlite") if engine.name == "sqlite" else engine.url
    async with AsyncSession(create_async_engine(url, poolclass=sa.NullPool)) as session:
        yield session


def use_every_table(store, engine):
    """Send through a sync and an async session, to a projector and a step. Give the revenue."""

    async def send(ref):
        async with async_session(engine) as session, session.begin():
            ref.tell(Subscribe(2), within=session)

    with opened(store, engine, adding_up(), booking) as runtime:
        # By default, SQLAlchemy 2.0 never commits a transaction that a listener has begun.
        with Session(engine, join_transaction_mode="control_fully") as session, session.begin():
            runtime.ref(Subscription, "a").tell(Subscribe(1), within=session)
            runtime.start(booking, None, id="r", within=session)
        asyncio.run(send(runtime.ref(Subscription, "a")))
        runtime.drain(PATIENCE)
    assert column(engine, bookings) == ["r"]
    return column(engine, revenue)


@on_app_postgres
def test_a_database_on_sqlite_leaves_the_statements_of_other_engines_alone(engine):
    Database(sa.create_engine("sqlite://"))

    with engine.connect() as connection:
        assert connection.exec_driver_sql(b"SELECT 1").scalar() == 1


@on_app_postgres
@pytest.mark.parametrize("schema", ["tenant", "Odd: 100%"])
def test_the_tables_are_in_the_schema_that_the_engine_translates_to(sqlite_store, engine, schema):
    with engine.begin() as connection:
        metadata.drop_all(connection)
        connection.execute(sa.schema.CreateSchema(schema))
    create_tables(translated := engine.execution_options(schema_translate_map={None: schema}))

    assert use_every_table(sqlite_store, translated) == [3]


def test_a_listener_may_run_a_statement_on_each_connection(sqlite_store, engine):
    listening = sa.create_engine(engine.url, poolclass=sa.NullPool)
    sa.event.listen(listening, "engine_connect", lambda each: each.scalar(sa.select(1)))
    Database(listening).create_tables()

    assert use_every_table(sqlite_store, listening) == [3]


@on_app_sqlite
def test_an_async_session_sends_from_its_hooks_and_around_savepoints(sqlite_store, engine):
    class Customer:
        pass

    sa.orm.registry().map_imperatively(Customer, customers)

    async def send(ref):
        async with async_session(engine) as session:

            def after_flush(sync_session, _):
                ref.tell(Subscribe(4), within=sync_session)
                ref.tell(Subscribe(5), within=session)

            ref.tell(Subscribe(1), within=session)
            await session.flush()
            assert await session.scalar(sa.text("SELECT count(*) FROM sagacity_outbox")) == 1
            ref.tell(Subscribe(2), within=session)
            session.expunge_all()
            savepoint = await session.begin_nested()
            ref.tell(Subscribe(0), within=session)
            await savepoint.rollback()
            sa.event.listen(session.sync_session, "after_flush", after_flush)
            (customer := Customer()).id = "ann"
            session.add(customer)
            ref.tell(Subscribe(3), within=session)
            await session.commit()

    with opened(sqlite_store, engine) as runtime:
        for _ in range(2):
            asyncio.run(send(runtime.ref(Subscription, "a")))
            runtime.drain(PATIENCE)
            sa.orm.clear_mappers()
            sa.orm.registry().map_imperatively(Customer, customers)
            with engine.begin() as connection:
                connection.execute(customers.delete())

        assert prices(runtime) == [1, 2, 3, 4, 5] * 2


@on_app_sqlite
def test_a_bulk_write_loses_no_message_of_an_async_session(sqlite_store, engine):
    class Customer:
        pass

    sa.orm.registry().map_imperatively(Customer, customers)

    async def send(ref):
        async with async_session(engine) as session, session.begin():
            ref.tell(Subscribe(1), within=session)
            await session.run_sync(Session.bulk_insert_mappings, Customer, [{"id": "ann"}])

    with opened(sqlite_store, engine) as runtime:
        asyncio.run(send(runtime.ref(Subscription, "a")))

        assert (column(engine, customers), prices(runtime)) == (["ann"], [1])


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
@pytest.mark.parametrize("how", ["BEGIN", "autocommit=False"])
def test_a_lone_writer_with_deferred_transactions_is_never_locked_out(
    sqlite_store, tmp_path, how, journal
):
    if how != "BEGIN" and sys.version_info < (3, 12):
        pytest.skip("sqlite3 has autocommit= from Python 3.12 on")
    create_tables(plain := sa.create_engine(f"sqlite:///{tmp_path}/app.db", poolclass=sa.NullPool))
    with plain.connect() as connection:
        connection.exec_driver_sql(f"PRAGMA journal_mode = {journal}")
    options = {"isolation_level": None} if how == "BEGIN" else {"autocommit": False}
    engine = sa.create_engine(plain.url, connect_args=options)
    if how == "BEGIN":
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    with opened(sqlite_store, engine, adding_up()) as runtime:
        for _ in range(30):
            with Session(engine) as session, session.begin():
                session.execute(customers.select()).all()
                runtime.ref(Subscription, "a").ask(Subscribe(0))  # Sagacity has time to write.
                runtime.ref(Subscription, "a").tell(Subscribe(1), within=session)
        runtime.drain(PATIENCE)

    assert column(engine, revenue) == [30]


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "pg8000"])
def test_only_a_conflict_or_its_own_lost_connection_repeats_a_step(
    sqlite_store, postgres_server, driver
):
    url = sa.make_url(new_database(postgres_server)).set(drivername=f"postgresql+{driver}")
    if driver == "pg8000":
        url = url.set(query={"unix_sock": f"{postgres_server.host}/.s.PGSQL.5432"})
    create_tables(engine := sa.create_engine(url, poolclass=sa.NullPool))
    elsewhere = sa.create_engine(url.set(database="missing"))
    passing = {
        "deadlock": "DO $$ BEGIN RAISE deadlock_detected; END $$",
        "conflict": "DO $$ BEGIN RAISE serialization_failure; END $$",
        "dropped": "SELECT pg_terminate_backend(pg_backend_pid())",
    }
    lasting = {
        "foreign server": "DO $$ BEGIN RAISE connection_failure; END $$",
        "other database": None,
    }
    calls = []

    def fail_once(ctx):
        calls.append(ctx.run_id)
        if calls.count(ctx.run_id) == 1:
            sql = (passing | lasting)[ctx.run_id]
            ctx.transaction.execute(sa.text(sql)) if sql else elsewhere.connect()

    with opened(sqlite_store, engine, booking, after=fail_once) as runtime:
        with Session(engine) as session, session.begin():
            for id in passing | lasting:
                runtime.start(booking, None, id=id, within=session)
        results = {id: runtime.run(id).result(PATIENCE) for id in passing | lasting}

    assert {results[id].value for id in passing} == {"booked at attempt 1"}
    assert {results[id].state for id in lasting} == {SagaState.FAILED}
    assert sorted(column(engine, bookings)) == sorted(passing)


@on_app_postgres
def test_a_statement_that_the_driver_will_never_send_fails_its_step(sqlite_store, engine):
    def send_too_much(ctx):
        sql = "SELECT " + "%s, " * 66_000 + "1"
        ctx.transaction.connection().exec_driver_sql(sql, (1,) * 66_000)

    with opened(sqlite_store, engine, booking, after=send_too_much) as runtime:
        assert "65535" in runtime.start(booking, None).result(PATIENCE).error


@on_app_postgres
def test_an_engine_in_autocommit_mode_is_refused_with_a_remedy_that_works(sqlite_store, engine):
    autocommit = sa.create_engine(engine.url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with pytest.raises(ConfigError, match="READ COMMITTED"):
        opened(sqlite_store, autocommit)

    mended = autocommit.execution_options(isolation_level="READ COMMITTED")
    assert use_every_table(sqlite_store, mended) == [3]


@on_app_sqlite
def test_sqlite_needs_no_returning_but_a_version_before_3_32_is_refused(
    sqlite_store, engine, monkeypatch
):
    statements = []
    sa.event.listen(engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    assert use_every_table(sqlite_store, engine) == [3]
    assert [each for each in statements if "RETURNING" in each] == []

    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(ConfigError, match=r"3\.32 or later, but this Python has 3\.31"):
        Database(engine)


@on_app_postgres
def test_a_forked_child_inherits_no_connection_that_sagacity_opened(sqlite_store, engine):
    script = """
        import sqlalchemy as sa
        from tests.integrations.signups import Subscribe, Subscription, adding_up, opened

        engine, opened_here = sa.create_engine(sys.argv[2]), []
        sa.event.listen(engine, "connect", lambda driver, _: opened_here.append(driver))
        with opened(sys.argv[1], engine, adding_up()) as runtime:
            for _ in range(2):
                runtime.ref(Subscription, "a").ask(Subscribe(1))
                runtime.drain(PATIENCE)
                if not (child := os.fork()):
                    os._exit(sum(not each.closed for each in opened_here))
                print(os.waitpid(child, 0)[1])
    """

    assert run_script(script, sqlite_store, engine.url).stdout == "0\n0\n"
    assert column(engine, revenue) == [2]
