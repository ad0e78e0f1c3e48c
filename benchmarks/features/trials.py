"""What a work is given: new databases, and random readings for each of its timed turns."""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from uuid import UUID, uuid4

import sqlalchemy as sa

from benchmarks.features.domain import R, Reading, Record, new
from benchmarks.features.tables import rows
from benchmarks.measure import Measured, expect

WARM_UP = 5


@dataclass(frozen=True)
class Place:
    """Where one trial keeps its data: in a folder, or in schemas that are named after it."""

    folder: Path
    postgres: str | None

    @classmethod
    def make(cls, parent: Path, postgres: str | None) -> "Place":
        (folder := parent.resolve() / f"t{uuid4().hex[:12]}").mkdir()
        return cls(folder, postgres)

    @property
    def store(self) -> str:
        if self.postgres:
            return f"{self.postgres}?schema={self.folder.name}"
        return str(self.folder / "store.db")

    def create_database(self, name: str = "app") -> sa.URL:
        """Create an empty database of the store's kind. A SQLite file is put in WAL mode."""
        if not self.postgres:
            with closing(sqlite3.connect(path := self.folder / f"{name}.db")) as connection:
                connection.execute("PRAGMA journal_mode = WAL")
            return sa.URL.create("sqlite", database=str(path))
        url = sa.make_url(self.postgres).set(drivername="postgresql+psycopg")
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            connection.execute(sa.schema.CreateSchema(schema := self.schema(name)))
        return url.update_query_dict({"options": f"-csearch_path={schema}"})

    def schema(self, name: str) -> str:
        return f"{self.folder.name}_{name}"

    @contextmanager
    def engine(self) -> Iterator[sa.Engine]:
        """Create the application's database, with its table of readings."""
        rows.create(engine := sa.create_engine(self.create_database()))
        try:
            yield engine
        finally:
            engine.dispose()


@dataclass
class Trial:
    """One side's work at one size. The body of a loop over `turns` or `repeats` is timed."""

    place: Place
    size: int
    timed_turns: int
    wait_for_turn: Callable[[], None] = lambda: None
    """Called before each turn and after the last. It returns when this side may go on."""
    given: list[Reading] = field(default_factory=list)
    measured: Measured = field(default_factory=lambda: Measured(0, 0))

    def readings(self, count: int, kind: type[R] = Record) -> list[R]:
        """Make random readings, which the checks will expect to find."""
        self.given += (readings := [new(kind) for _ in range(count)])
        return readings

    def turns(self, kind: type[R] = Record) -> Iterator[list[R]]:
        """Yield a few readings to warm up with, and then `size` readings for each turn."""
        counts = [min(WARM_UP, self.size), *[self.size] * self.timed_turns]
        batches = [self.readings(count, kind) for count in counts]
        for number in self.repeats(self.size):
            yield batches[number]

    def repeats(self, operations: int) -> Iterator[int]:
        """Yield the number of each turn, which counts as `operations`. Turn 0 is not timed."""
        yield 0
        for number in range(1, self.timed_turns + 1):
            self.wait_for_turn()
            began = time.perf_counter()
            yield number
            self.measured.seconds += time.perf_counter() - began
            self.measured.count += operations
        self.wait_for_turn()

    def check_totals(self, totals: Iterable[Decimal]) -> None:
        expect("the sum of the readings", sum(totals), sum(each.amount for each in self.given))

    def check_ids(self, ids: Iterable[UUID]) -> None:
        expect("the list of ids", sorted(ids), sorted(each.id for each in self.given))
