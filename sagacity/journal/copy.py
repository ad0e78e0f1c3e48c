"""Copying a whole store into an empty one, of either kind and any number of partitions."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import msgspec

from sagacity.errors import StoreUnavailable
from sagacity.journal import is_postgres, open_store
from sagacity.journal.queries import PAGE_BYTES, if_small
from sagacity.journal.renumbering import Renumbering
from sagacity.journal.sql import marks
from sagacity.journal.sqlite.store import SqliteStore
from sagacity.journal.store import Store
from sagacity.journal.writes import Session, Transaction

if TYPE_CHECKING:
    from sagacity.journal.postgres.store import PostgresStore

_PAGE = 2_000
_KINDS = {"TEXT": "text", "BLOB": "blob"}


@dataclass(frozen=True)
class _Table:
    name: str
    columns: dict[str, str]
    key: list[str]


@dataclass
class _Tally:
    """A count and a checksum of rows, in any order."""

    count: int = 0
    checksum: int = 0

    def add(self, row: Sequence[Any]) -> int:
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
        _snapshot(old) as reading,
        closing(open_store(target)) as new,
        new.transaction() as tx,
    ):
        for table in tables:
            if tx.session.fetch(".", f"SELECT 1 FROM {table.name} LIMIT 1"):
                raise StoreUnavailable(
                    f"store {new.location} is not empty; copy into a new file or schema"
                )
        copier = _Copier(reading, new, tx)
        counts = {table.name: copier.copy(table) for table in tables}
        if is_postgres(target):
            tx.session.run(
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


def _tables() -> list[_Table]:
    """As a new store declares them. Events come first, for the cursors to be set against."""
    tables = []
    with closing(open_store(":memory:")) as model, model.read() as session:
        sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> 'partitions'"
        for (name,) in session.fetch(".", sql):
            rows = session.fetch("...", "SELECT name, type, pk FROM pragma_table_info(?)", [name])
            columns = {column: _KINDS.get(kind, "int") for column, kind, _ in rows}
            key = [row[0] for row in sorted(rows, key=lambda row: row[2]) if row[2]]
            tables.append(_Table(name, columns, key))
    return sorted(tables, key=lambda table: table.name != "events")


@contextmanager
def _snapshot(store: Store) -> Iterator[Session]:
    if not isinstance(store, SqliteStore):
        with cast("PostgresStore", store).snapshot() as session:
            yield session
        return
    with store.read() as session:
        session.run("BEGIN")
        try:
            session.heads()  # The first read fixes the instant.
            yield session
        finally:
            session.run("ROLLBACK")


def _rows(session: Session, table: _Table) -> Iterator[dict[str, Any]]:
    blob = next((name for name, kind in table.columns.items() if kind == "blob"), None)
    cells = ", ".join(if_small(name) if name == blob else name for name in table.columns)
    kinds = "".join("b" if name == blob else "." for name in table.columns)
    key, place = ", ".join(table.key), marks(table.key)
    last: list[Any] = []
    while True:
        past = f"WHERE ({key}) > ({place})" if last else ""
        sql = f"SELECT {cells} FROM {table.name} {past} ORDER BY {key} LIMIT {_PAGE}"
        page = session.fetch(kinds, sql, last)
        for values in page:
            row = dict(zip(table.columns, values, strict=True))
            last = [row[name] for name in table.key]
            if blob and not row[blob]:
                sql = f"SELECT {blob} FROM {table.name} WHERE ({key}) = ({place})"
                row[blob] = session.fetch("b", sql, last)[0][0]
            yield row
        if len(page) < _PAGE:
            return


class _Copier:
    def __init__(self, source: Session, target: Store, tx: Transaction) -> None:
        self._source = source
        self._target = target
        self._tx = tx
        self._renumbering = Renumbering(source)

    def copy(self, table: _Table) -> int:
        written, found = _Tally(), _Tally()
        page: list[list[Any]] = []
        size = 0
        for row in _rows(self._source, table):
            self._place(table, row)
            page.append(list(row.values()))
            size += written.add(page[-1])
            if len(page) == _PAGE or size > PAGE_BYTES:
                self._insert(table, page)
                page, size = [], 0
        self._insert(table, page)
        for row in _rows(self._tx.session, table):
            found.add(list(row.values()))
        expected = self._source.fetch(".", f"SELECT count(*) FROM {table.name}")[0][0]
        if found != written or found.count != expected:
            raise StoreUnavailable(
                f"store {self._target.location}: the {table.name} read back are not those of the "
                f"source ({found.count:,} rows for {expected:,}), so nothing was copied"
            )
        return found.count

    def _place(self, table: _Table, row: dict[str, Any]) -> None:
        heads = self._tx.heads.positions
        if "part" in row:
            row["part"] = self._target.partition(row["component"], row["key"])
        if "position" in row:
            row["position"] = self._renumbering.moved.get(row["position"], row["position"])
        if table.name == "events":
            heads[row["part"]] = max(heads[row["part"]], row["position"])
        if table.name == "cursors" and row["positions"]:
            seen = self._renumbering.last_seen(json.loads(row["positions"]))
            row["positions"] = json.dumps([min(seen, head) for head in heads])

    def _insert(self, table: _Table, rows: list[list[Any]]) -> None:
        if rows:
            columns = ", ".join(f"{name} {kind}" for name, kind in table.columns.items())
            self._tx.session.insert(table.name, columns, rows)
