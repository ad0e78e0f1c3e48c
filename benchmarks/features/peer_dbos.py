"""The same works with DBOS. It leaves threads behind, so each trial needs a new process.

SQLite files are in WAL mode with full syncs. DBOS polls every 10 ms, where its default is every
second. Workflows "in flight" are called directly, from four threads on PostgreSQL and from one on
SQLite, where more threads are no faster.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, SQLAlchemyDatasource

from benchmarks.features.domain import Reading
from benchmarks.features.tables import ids_in, rows
from benchmarks.features.trials import Trial
from benchmarks.measure import expect

POLL = 0.01
THREADS = 4
QUEUE = "readings"


@DBOS.workflow(name="echo")
def echo(reading: Reading) -> Reading:
    return reading


@DBOS.workflow()
def sleeper(reading: Reading) -> Reading:
    DBOS.sleep(1e-6)  # A sleep of 0 is not stored.
    return reading


@DBOS.workflow()
def parent(readings: list[Reading]) -> list[Reading]:
    return [echo(each) for each in readings]


@DBOS.workflow()
def listener(count: int) -> None:
    for _ in range(count):
        DBOS.write_stream("items", DBOS.recv())
    DBOS.close_stream("items")


def _text(url: sa.URL) -> str:
    return url.render_as_string(hide_password=False)


@contextmanager
def _launched(trial: Trial) -> Iterator[dict[str, Any]]:
    """Launch DBOS, and yield the settings that say where its tables are."""
    url = trial.place.create_database("dbos").difference_update_query(["options"])
    where = {"system_database_url": _text(url)}
    if trial.place.postgres:
        where["dbos_system_schema"] = trial.place.schema("dbos")
    polling = {"notification_listener_polling_interval_sec": POLL}
    DBOS(config={"name": "bench", "log_level": "ERROR", **polling, **where})
    DBOS.launch()
    yield where
    stored = DBOS.list_workflows(load_input=False, load_output=False)
    expect("the set of statuses", {each.status for each in stored}, {"SUCCESS"})


def _in_flight(trial: Trial, flow: Callable[[Reading], Any], readings: Sequence[Reading]) -> Any:
    if not trial.place.postgres:
        return [flow(each) for each in readings]
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(flow, readings))


def _queued_results(handles: Sequence[Any]) -> list[Reading]:
    DBOS.wake_queue(QUEUE)
    return [handle.get_result(polling_interval_sec=POLL) for handle in handles]


def enqueues(trial: Trial) -> None:
    with _launched(trial):
        DBOS.register_queue(QUEUE, polling_interval_sec=POLL)
        for readings in trial.turns(Reading):
            handles = [DBOS.enqueue_workflow(QUEUE, echo, each) for each in readings]
            expect("the results", _queued_results(handles), readings)


def enqueues_in_transactions(trial: Trial) -> None:
    """DBOS needs no relay, because the transaction must be on its own database."""
    with _launched(trial) as where:
        DBOS.register_queue(QUEUE, polling_interval_sec=POLL)
        client, engine = DBOSClient(**where), sa.create_engine(where["system_database_url"])
        options = {"queue_name": QUEUE, "workflow_name": "echo"}
        for readings in trial.turns(Reading):
            handles = []
            for reading in readings:
                with engine.begin() as connection:
                    handles.append(client.enqueue_in_transaction(connection, options, reading))
            expect("the results", _queued_results(handles), readings)


def sleeps(trial: Trial) -> None:
    with _launched(trial):
        for readings in trial.turns(Reading):
            expect("the results", _in_flight(trial, sleeper, readings), readings)


def children(trial: Trial) -> None:
    with _launched(trial):
        for readings in trial.turns(Reading):
            expect("the children's results", parent(readings), readings)


def messages(trial: Trial) -> None:
    with _launched(trial):
        for readings in trial.turns(Reading):
            handle = DBOS.start_workflow(listener, len(readings))
            for reading in readings:
                DBOS.send(handle.workflow_id, reading)
            expect("the stream", list(DBOS.read_stream(handle.workflow_id, "items")), readings)
            handle.get_result(polling_interval_sec=POLL)


def transactional_steps(trial: Trial) -> None:
    """On PostgreSQL the step has Sagacity's isolation level, which is cheaper than DBOS's own."""
    schema = trial.place.schema("app") if trial.place.postgres else None
    with trial.place.engine() as engine:
        source = SQLAlchemyDatasource.create(_text(engine.url), engine=engine, schema=schema)

        @source.transaction(isolation_level="READ COMMITTED" if schema else "SERIALIZABLE")
        def insert(reading: Reading) -> None:
            source.sql_session().execute(rows.insert(), {"id": reading.id})

        @DBOS.workflow()
        def inserting(reading: Reading) -> None:
            insert(reading)

        with _launched(trial):
            for readings in trial.turns(Reading):
                _in_flight(trial, inserting, readings)
        trial.check_ids(ids_in(engine))
