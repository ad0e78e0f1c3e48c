"""The same works with `eventsourcing`, set up as in `benchmarks.peer_eventsourcing`.

Each command is one durable `save`. Commands "in flight" come from four threads on PostgreSQL and
from one on SQLite, where more threads are slower. A follower reads 1,000 events at a time.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import InfrastructureFactory, Tracking
from eventsourcing.popo import POPOTrackingRecorder
from eventsourcing.system import (
    NewSingleThreadedRunner,
    NotificationLogReader,
    ProcessApplication,
    SingleThreadedRunner,
    System,
)
from eventsourcing.utils import Environment, get_topic

from benchmarks import peer_eventsourcing
from benchmarks.features.domain import ROOTS, Reading
from benchmarks.features.trials import Trial
from benchmarks.measure import Task
from benchmarks.peer_eventsourcing import Account, get

SECTION = 1_000
THREADS = 4


class Meter(Aggregate):
    def __init__(self, number: int) -> None:
        self.total = Decimal(0)

    create_id = staticmethod(Account.create_id)

    @event("Recorded")
    def record(self, reading: UUID, at: datetime, amount: Decimal) -> None:
        self.total += amount


class Meters(Application):
    log_section_size = SECTION


class Billing(ProcessApplication):
    """Keeps the invoices itself, which saves the commit that a third application would need."""

    topics = [get_topic(Meter.Recorded)]
    pull_section_size = SECTION

    def policy(self, domain_event: Any, processing_event: Any) -> None:
        if isinstance(domain_event, Meter.Recorded):
            invoice = get(self, domain_event.reading.int % ROOTS)
            invoice.record(domain_event.reading, domain_event.at, domain_event.amount)
            processing_event.collect_events(invoice)


def _settings(trial: Trial, *, cache: bool = True) -> dict[str, str]:
    folder = trial.place.folder
    task = Task(trial.size, ROOTS, folder, postgres=trial.place.postgres)
    env = peer_eventsourcing.settings(task, cache=cache)
    env["BILLING_SQLITE_DBNAME"] = str(folder / "billing.db")
    env["VIEW_SQLITE_DBNAME"] = str(folder / "view.db")
    # The database function that inserts events does not store a follower's position.
    return env | {"BILLING_POSTGRES_ENABLE_DB_FUNCTIONS": "n"}


def _with_meters(app: Any) -> Any:
    app.save(*map(Meter, range(ROOTS)))
    return app


def _record(app: Any, readings: Sequence[Reading]) -> None:
    for reading in readings:
        meter = get(app, reading.meter)
        meter.record(reading.id, reading.at, reading.amount)
        app.save(meter)


def _record_in_flight(app: Any, trial: Trial, readings: Sequence[Reading]) -> None:
    """Each thread has its own meters, so that no thread meets a conflict."""
    if not trial.place.postgres:
        return _record(app, readings)
    shares = [[each for each in readings if each.meter % THREADS == n] for n in range(THREADS)]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(_record, [app] * THREADS, shares))


def _check_totals(trial: Trial, kind: Any) -> None:
    reader = kind(env=_settings(trial, cache=False))
    trial.check_totals(get(reader, number).total for number in range(ROOTS))


def asks(trial: Trial) -> None:
    app = _with_meters(Meters(env=_settings(trial)))
    for readings in trial.turns():
        _record(app, readings)
    _check_totals(trial, Meters)


def in_flight(trial: Trial) -> None:
    app = _with_meters(Meters(env=_settings(trial)))
    for readings in trial.turns():
        _record_in_flight(app, trial, readings)
    _check_totals(trial, Meters)


def process_application(trial: Trial) -> None:
    # The new runner hands events over in memory, but only if they are saved in order.
    kind = SingleThreadedRunner if trial.place.postgres else NewSingleThreadedRunner
    with kind(System(pipes=[[Meters, Billing]]), env=_settings(trial)) as runner:
        billing, app = _with_meters(runner.get(Billing)), _with_meters(runner.get(Meters))
        for readings in trial.turns():
            _record_in_flight(app, trial, readings)
            billing.pull_and_process(Meters.name)  # A thread's last prompt can be missed.
    _check_totals(trial, Billing)


class MemoryView:
    """A read model that keeps even its position in memory, so it commits nothing."""

    def __init__(self, trial: Trial) -> None:
        self.reset()

    def reset(self) -> None:
        self.recorder, self._seen = POPOTrackingRecorder(), set()

    def add(self, id: UUID, tracking: Tracking) -> None:
        self.recorder.insert_tracking(tracking)
        self._seen.add(id)

    def ids(self) -> list[UUID]:
        return list(self._seen)


class TableView:
    """A read model that commits each row with its position, as the package's own views do."""

    def __init__(self, trial: Trial) -> None:
        env = _settings(trial)
        self.recorder = InfrastructureFactory.construct(
            Environment("view", env)
        ).tracking_recorder()
        if trial.place.postgres:
            schema = env["POSTGRES_SCHEMA"]
            self._table, self._positions = f"{schema}.readings", f"{schema}.view_tracking"
            self._insert = f"INSERT INTO {self._table} VALUES (%s)"
        else:
            self._table, self._positions = "readings", "tracking"
            self._insert = "INSERT INTO readings VALUES (?)"
        with self.recorder.datastore.transaction(commit=True) as cursor:
            cursor.execute(f"CREATE TABLE {self._table} (id uuid PRIMARY KEY)")

    def reset(self) -> None:
        with self.recorder.datastore.transaction(commit=True) as cursor:
            cursor.execute(f"DELETE FROM {self._table}")
            cursor.execute(f"DELETE FROM {self._positions} WHERE application_name = 'Meters'")

    def add(self, id: UUID, tracking: Tracking) -> None:
        with self.recorder.datastore.transaction(commit=True) as cursor:
            self.recorder._insert_tracking(cursor, tracking)
            cursor.execute(self._insert, [str(id)])

    def ids(self) -> list[UUID]:
        with self.recorder.datastore.transaction(commit=False) as cursor:
            cursor.execute(f"SELECT id FROM {self._table}")
            return [UUID(str(row["id"])) for row in cursor.fetchall()]


View = MemoryView | TableView


def _catch_up(app: Any, view: View) -> None:
    """Read the log directly, because a `ProjectionRunner` cannot subscribe to SQLite."""
    start = view.recorder.max_tracking_id(app.name)
    reader = NotificationLogReader(app.notification_log, section_size=SECTION)
    for section in reader.select(start=start, topics=Billing.topics, inclusive_of_start=False):
        for each in section:
            view.add(app.mapper.to_domain_event(each).reading, Tracking(app.name, each.id))


def projector(kind: Callable[[Trial], View], trial: Trial) -> None:
    app, view = _with_meters(Meters(env=_settings(trial))), kind(trial)
    for readings in trial.turns():
        _record_in_flight(app, trial, readings)
        _catch_up(app, view)
    trial.check_ids(view.ids())


def rebuild(kind: Callable[[Trial], View], trial: Trial) -> None:
    app, view = Meters(env=_settings(trial)), kind(trial)
    meters = [Meter(number) for number in range(ROOTS)]
    for reading in trial.readings(trial.size):
        meters[reading.meter].record(reading.id, reading.at, reading.amount)
    app.save(*meters)
    for _ in trial.repeats(trial.size):
        view.reset()
        _catch_up(app, view)
    trial.check_ids(view.ids())
