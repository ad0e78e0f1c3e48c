"""The rate of each feature that the other benchmarks leave out, at one size and at ten times it."""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from benchmarks.measure import expect
from sagacity import (
    BY_ROOT,
    Aggregate,
    EventRouter,
    ProcessManager,
    Projector,
    RunContext,
    Runtime,
    Schedule,
    Send,
    applies,
    handles,
    workflow,
)
from sagacity.integrations.sqlalchemy import Database
from sagacity.testing import Plan, Simulation
from tests.postgres_server import PostgresServer

ROOTS = 100


class Reading(BaseModel, frozen=True):
    id: UUID
    at: datetime
    amount: Decimal


class Record(Reading, frozen=True): ...


class RecordLater(Reading, frozen=True): ...


class Recorded(Reading, frozen=True): ...


def new(kind: Any) -> Any:
    return kind(id=uuid4(), at=datetime.now(UTC), amount=Decimal("12.50"))


class Meter(Aggregate, domain="meter"):
    @handles
    def record(self, command: Record) -> Recorded:
        return Recorded(**dict(command))

    @handles
    def later(self, command: RecordLater) -> Schedule:
        return Schedule(str(command.id), Record(**dict(command)), after=0)

    @applies
    def recorded(self, event: Recorded) -> None: ...


class Invoice(Meter, domain="invoice"): ...


def bill(event: Recorded) -> Send:
    return Send(Invoice, event.id.int % ROOTS, Record(**dict(event)))


class Billing(ProcessManager, name="billing", sources=[Meter], key=BY_ROOT):
    @handles
    def recorded(self, event: Recorded) -> Send:
        return bill(event)


class Plain(Projector, name="plain", sources=[Meter]):
    def __init__(self) -> None:
        self.seen: set[UUID] = set()

    def reset(self) -> None:
        self.seen.clear()

    @handles
    def recorded(self, event: Recorded) -> None:
        self.seen.add(event.id)


class Async(Plain, name="async", sources=[Meter]):
    @handles
    async def recorded(self, event: Recorded) -> None:
        self.seen.add(event.id)


readings = sa.Table("readings", sa.MetaData(), sa.Column("id", sa.Uuid, primary_key=True))


class Transactional(Projector, name="transactional", sources=[Meter], transactional=True):
    def reset(self) -> None:
        self.transaction.execute(readings.delete())

    @handles
    def recorded(self, event: Recorded) -> None:
        self.transaction.execute(readings.insert(), {"id": event.id})


@workflow("child")
async def child(run: RunContext, reading: Reading) -> Reading:
    return reading


@workflow("parent")
async def parent(run: RunContext, readings: list[Reading]) -> int:
    return len(await run.gather(*(run.child(child, each) for each in readings)))


@workflow("listener")
async def listener(run: RunContext, count: int) -> None:
    for _ in range(count):
        run.emit(await run.receive(Reading))


@dataclass
class Trial:
    """One feature's work on a new store. The feature puts its timed part in `timing`."""

    store: str
    database_url: str
    count: int
    seconds: float = 0.0

    @contextmanager
    def timing(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.seconds = time.perf_counter() - began

    def open(self, *components: object, **options: Any) -> Runtime:
        return Runtime([Meter, Invoice, *components], store=self.store, **options)

    @contextmanager
    def database(self) -> Iterator[tuple[Database, sa.Engine]]:
        (database := Database(engine := sa.create_engine(self.database_url))).create_tables()
        readings.create(engine)
        try:
            yield database, engine
        finally:
            engine.dispose()

    def send(self, runtime: Runtime, kind: type = Record, roots: int = ROOTS) -> None:
        """Send `count` commands, all in flight, and wait for everything that they cause."""
        refs = (runtime.ref(Meter, number % roots) for number in range(self.count))
        for answer in [ref.ask(new(kind), block=False) for ref in refs]:
            answer.get()
        runtime.drain()

    def check(self, runtime: Runtime, aggregate: type = Meter) -> None:
        events = sum(each.next_sequence for each in runtime.states(aggregate).values())
        expect("the number of events", events, self.count)


def tell(trial: Trial) -> None:
    with trial.open() as runtime:
        with trial.timing():
            for number in range(trial.count):
                runtime.ref(Meter, number % ROOTS).tell(new(Record))
            runtime.drain()
        trial.check(runtime)


def tell_awaited(trial: Trial) -> None:
    async def main(runtime: Runtime) -> None:
        for number in range(trial.count):
            await runtime.ref(Meter, number % ROOTS).tell(new(Record), block=False)
        await runtime.drain(block=False)

    with trial.open() as runtime:
        with trial.timing():
            asyncio.run(main(runtime))
        trial.check(runtime)


def timers(trial: Trial) -> None:
    with trial.open() as runtime:
        with trial.timing():
            trial.send(runtime, RecordLater)
        trial.check(runtime)


def reactions(component: object) -> Callable[[Trial], None]:
    def measure(trial: Trial) -> None:
        with trial.open(component) as runtime:
            with trial.timing():
                trial.send(runtime)
            trial.check(runtime, Invoice)

    return measure


def projection(projector: Any, *, is_rebuild: bool) -> Callable[[Trial], None]:
    def measure(trial: Trial) -> None:
        with trial.database() as (database, engine):
            with trial.open(projector, database=database) as runtime:
                with trial.timing():
                    trial.send(runtime)
                if is_rebuild:
                    with trial.timing():
                        runtime.rebuild(projector)
                seen = getattr(runtime.projector(projector), "seen", None)
            with engine.connect() as connection:
                rows = connection.scalar(sa.select(sa.func.count()).select_from(readings))
        expect("the number of rows", rows if seen is None else len(seen), trial.count)

    return measure


def outbox(trial: Trial) -> None:
    with trial.database() as (database, engine), trial.open(database=database) as runtime:
        with trial.timing():
            for number in range(trial.count):
                with Session(engine) as session, session.begin():
                    runtime.ref(Meter, number % ROOTS).tell(new(Record), within=session)
            runtime.drain()
        trial.check(runtime)


def children(trial: Trial) -> None:
    given = [new(Reading) for _ in range(trial.count)]
    with trial.open(parent, child) as runtime, trial.timing():
        expect("the number of children", runtime.start(parent, given).result().value, trial.count)


def messages(trial: Trial) -> None:
    with trial.open(listener) as runtime, trial.timing():
        run = runtime.start(listener, trial.count)
        for _ in range(trial.count):
            run.send(new(Reading))
        expect("the number of items", sum(1 for _ in run.stream()), trial.count)


def imports(trial: Trial) -> None:
    with trial.open() as runtime:
        with trial.timing():
            for root in range(trial.count // 10):
                events = [new(Recorded) for _ in range(10)]
                runtime.import_history(Meter, root, [(each, each.at) for each in events], timers=[])
        trial.check(runtime)


def edits(edit: Callable[[Runtime, int], Any]) -> Callable[[Trial], None]:
    """Edit ten streams, of ten events each, in a store of `count` events."""

    def measure(trial: Trial) -> None:
        with trial.open() as runtime:
            trial.send(runtime, roots=trial.count // 10)
            trial.count = min(trial.count // 10, 10)
            with trial.timing():
                for root in range(trial.count):
                    expect("the number of events", edit(runtime, root).events, 10)

    return measure


def masked(event: Recorded) -> Recorded:
    return event.model_copy(update={"amount": Decimal(0)})


FEATURES: dict[str, tuple[Callable[[Trial], None], int]] = {
    "tell, one at a time": (tell, 300),
    "tell, awaited one at a time": (tell_awaited, 300),
    "tell through the outbox, one at a time": (outbox, 200),
    "messages to a run, each emitted, one at a time": (messages, 200),
    "timers, set and fired": (timers, 2_000),
    "commands through a saga": (
        reactions(EventRouter("router", source=Meter).on(Recorded, bill)),
        2_000,
    ),
    "commands through a process manager": (reactions(Billing), 2_000),
    "commands to a projector": (projection(Plain, is_rebuild=False), 2_000),
    "commands to an async projector": (projection(Async, is_rebuild=False), 2_000),
    "commands to a transactional projector": (projection(Transactional, is_rebuild=False), 1_000),
    "events of a rebuild": (projection(Plain, is_rebuild=True), 2_000),
    "events of a transactional rebuild": (projection(Transactional, is_rebuild=True), 1_000),
    "children of one run": (children, 300),
    "imported events": (imports, 1_000),
    "erasures": (edits(lambda runtime, root: runtime.erase(Meter, root, reason="asked")), 5_000),
    "rewrites": (
        edits(lambda runtime, root: runtime.rewrite(Meter, root, masked, reason="asked")),
        5_000,
    ),
}
"""Each feature's work, and its smaller size."""


def rate(name: str, count: int, folder: Path, server: PostgresServer | None = None) -> float:
    """Run a feature on a new store and a new application's database, both of one kind."""
    id = f"t{uuid4().hex}"
    trial = Trial(f"{folder}/{id}.db", f"sqlite:///{folder}/{id}-app.db", count)
    if server is not None:
        url = sa.make_url(server.url).set(drivername="postgresql+psycopg")
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            connection.execute(sa.schema.CreateSchema(id))
        url = url.update_query_dict({"options": f"-csearch_path={id}"})
        trial = Trial(server.store(), url.render_as_string(hide_password=False), count)
    FEATURES[name][0](trial)
    return trial.count / trial.seconds


def schedules_a_second(count: int) -> float:
    """Each schedule has ten commands, which a process manager passes on."""
    began = time.perf_counter()
    for order in range(count):
        with Simulation([Meter, Invoice, Billing], Plan(order=order, processes=2)) as sim:
            (trial := Trial("", "", 10)).send(sim)
            trial.check(sim, Invoice)
    return count / (time.perf_counter() - began)


def start_up(*arguments: str) -> float:
    """The median milliseconds that Python takes with these arguments."""
    times = []
    for _ in range(7):
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        times.append(1e3 * (time.perf_counter() - began))
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.features", description=__doc__)
    parser.add_argument("--dir", type=Path, default=Path())
    parser.add_argument("--only", default="", help="a part of the features' names")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(dir=options.dir) as folder,
        PostgresServer(fsync=True, tcp=True) as server,
    ):
        print("| Per second | Size | SQLite | Ten times | PostgreSQL | Ten times |")
        for name, (_, size) in FEATURES.items():
            if options.only in name:
                cases = [(count, each) for each in (None, server) for count in (size, 10 * size)]
                rates = [f"{rate(name, n, Path(folder), each):,.0f}" for n, each in cases]
                print("|", " | ".join([name.capitalize(), f"{size:,}", *rates]), "|", flush=True)
        if not options.only:
            Runtime([], store=(store := f"{folder}/empty.db")).close()
            print(f"Schedules a second: {schedules_a_second(300):,.0f}")
            for command in (
                "-c pass",
                "-c __import__('sagacity')",
                f"-m sagacity status --store={store}",
            ):
                print(f"python {command.partition(' --')[0]}: {start_up(*command.split()):.0f} ms")


if __name__ == "__main__":
    main()
