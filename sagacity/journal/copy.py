"""Copying a whole store into an empty one, of either kind and any number of partitions."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import apsw
import msgspec
from msgspec.structs import astuple

from sagacity.errors import StoreUnavailable
from sagacity.journal.opening import is_postgres, open_store
from sagacity.journal.queries import PAGE_BYTES, Session
from sagacity.journal.renumbering import Renumbering
from sagacity.journal.sql import Connection, columns_of, marks, select
from sagacity.journal.sqlite.connection import unavailable
from sagacity.journal.sqlite.store import MEMORY, SqliteStore
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction

_PAGE = 2_000
_TYPES = {"TEXT": str, "BLOB": bytes}


@dataclass(frozen=True)
class _Table:
    name: str
    row: Any
    key: list[str]
    blob: str


@dataclass
class _Tally:
    """A count and a checksum of rows, in any order."""

    count: int = 0
    checksum: int = 0

    def add(self, row: tuple[Any, ...]) -> int:
        """Return the row's size."""
        encoded = msgspec.msgpack.encode(row)
        self.count += 1
        self.checksum += int.from_bytes(hashlib.blake2b(encoded, digest_size=16).digest())
        return len(encoded)


def copy_store(source: str, target: str, *, live: bool = False) -> dict[str, int]:
    """Copy `source`, as it stands at one instant, and return the number of rows in each table.

    The copy is one transaction, and commits only once it has been read back and compared. Unless
    `live`, it fails if the source is written to meanwhile, since a move would lose those writes.
    """
    tables = _tables()
    with (
        closing(open_store(source, create=False)) as old,
        old.snapshot() as reading,
        closing(open_store(target)) as new,
        new.transaction() as tx,
    ):
        for table in tables:
            if tx.session.sql.fetch(int, f"SELECT 1 FROM {table.name} LIMIT 1"):
                raise StoreUnavailable(
                    f"store {new.location} is not empty; copy into a new file or schema"
                )
        copier = _Copier(reading, new, tx)
        counts = {table.name: copier.copy(table) for table in tables}
        if is_postgres(target):
            tx.session.sql.run(
                "SELECT setval('positions', (SELECT max(position) FROM events)), "
                "setval(pg_get_serial_sequence('inbox', 'id'), (SELECT max(id) FROM inbox))"
            )
        with old.read() as session:
            if not live and session.heads().versions != reading.heads().versions:
                raise StoreUnavailable(
                    f"store {old.location} was written to during the copy, so nothing was "
                    "copied; stop every process that uses it first"
                )
        tx.wrote = True
    return counts


def back_up(source: str, file: str) -> None:
    """Copy a store that may be in use to an empty SQLite file."""
    with closing(open_store(source, create=False)) as store:
        if not isinstance(store, SqliteStore):
            copy_store(source, file, live=True)
            return
        try:
            with (
                store.read() as session,
                closing(apsw.Connection(file)) as target,
                target.backup("main", session.sql.driver, "main") as copying,
            ):
                copying.step()  # One step reads one snapshot, and holds up no writer.
        except apsw.Error as error:
            raise unavailable(file, error) from error


def _tables() -> list[_Table]:
    """As a new store declares them. Events come first, for the cursors to be set against."""
    tables = []
    with closing(SqliteStore(MEMORY)) as model, model.read() as session:
        query: Any = session.sql.driver.execute
        sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> 'partitions'"
        for name in session.sql.fetch(str, sql):
            columns = query("SELECT name, type FROM pragma_table_info(?)", [name]).fetchall()
            row = msgspec.defstruct(name, [(c, _TYPES.get(kind, int)) for c, kind in columns])
            sql = "SELECT name FROM pragma_table_info($1) WHERE pk ORDER BY pk"
            blob = next((column for column, kind in columns if kind == "BLOB"), "")
            tables.append(_Table(name, row, session.sql.fetch(str, sql, [name]), blob))
    return sorted(tables, key=lambda table: table.name != "events")


def _rows(sql: Connection, table: _Table) -> Iterator[Any]:
    rows = f"SELECT {select(table.row, 't', paged=table.blob)} FROM {table.name} t"
    key, place = ", ".join(table.key), marks(table.key)
    last: list[Any] = []
    while True:
        past = f"WHERE ({key}) > ({place})" if last else ""
        page = sql.fetch(table.row, f"{rows} {past} ORDER BY {key} LIMIT {_PAGE}", last)
        for row in page:
            last = [getattr(row, name) for name in table.key]
            if table.blob and not getattr(row, table.blob):
                query = f"SELECT {table.blob} FROM {table.name} WHERE ({key}) = ({place})"
                setattr(row, table.blob, sql.fetch(bytes, query, last)[0])
            yield row
        if len(page) < _PAGE:
            return


class _Copier:
    def __init__(self, source: Session, target: Store, tx: Transaction) -> None:
        self._source = source.sql
        self._target = target
        self._tx = tx
        self._renumbering = Renumbering(source)

    def copy(self, table: _Table) -> int:
        written, found = _Tally(), _Tally()
        page: list[tuple[Any, ...]] = []
        size = 0
        for row in _rows(self._source, table):
            self._place(table, row)
            page.append(astuple(row))
            size += written.add(page[-1])
            if len(page) == _PAGE or size > PAGE_BYTES:
                self._tx.session.sql.insert(table.name, columns_of(table.row), page)
                page, size = [], 0
        self._tx.session.sql.insert(table.name, columns_of(table.row), page)
        for row in _rows(self._tx.session.sql, table):
            found.add(astuple(row))
        (expected,) = self._source.fetch(int, f"SELECT count(*) FROM {table.name}")
        if found != written or found.count != expected:
            raise StoreUnavailable(
                f"store {self._target.location}: the {table.name} read back are not those of the "
                f"source ({found.count:,} rows for {expected:,}), so nothing was copied"
            )
        return found.count

    def _place(self, table: _Table, row: Any) -> None:
        heads = self._tx.heads.positions
        if hasattr(row, "part"):
            row.part = self._target.partition(row.component, row.key)
        if hasattr(row, "position"):
            row.position = self._renumbering.moved.get(row.position, row.position)
        if table.name == "events":
            heads[row.part] = max(heads[row.part], row.position)
        if table.name == "cursors" and row.positions:
            seen = self._renumbering.last_seen(json.loads(row.positions))
            row.positions = json.dumps([min(seen, head) for head in heads])
