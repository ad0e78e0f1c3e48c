"""Copies a whole store into an empty store of either kind, with any number of partitions."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec

from sagacity.errors import StoreUnavailable
from sagacity.journal import leases, migrations
from sagacity.journal.maintenance.renumbering import Renumbering
from sagacity.journal.opening import open_store
from sagacity.journal.queries import Session
from sagacity.journal.records import DELETIONS_SLOT, WHOLE_ROWS, Cursor
from sagacity.journal.sql import Connection, table_of
from sagacity.journal.sqlite import old_formats
from sagacity.journal.sqlite.connection import SqliteConnection

_NOT_COPIED = "partitions", "partition_heads", "clocks", "leases"
"""The tables whose rows belong to a partition. The target has partitions of its own."""
_COPIED = {kind: table for kind, table in WHOLE_ROWS.items() if table not in _NOT_COPIED}


@dataclass
class _Tally:
    """A count and a checksum of rows, which do not depend on the rows' order."""

    count: int = 0
    checksum: int = 0

    def add(self, rows: list[Any]) -> None:
        self.count += len(rows)
        for encoded in map(msgspec.msgpack.encode, rows):
            self.checksum += int.from_bytes(hashlib.blake2b(encoded, digest_size=16).digest())


def copy_store(
    source: str, target: str, advance: Callable[[int], None] = lambda rows: None
) -> dict[str, int]:
    """Copy a store to `target`, and return the number of rows in each table.

    This fails if the source is written to meanwhile, since a move would lose those writes.
    """
    with (
        closing(open_store(source, create=False)) as old,
        old.snapshot() as reading,
        copying_rows(reading, target, advance) as counts,
        old.read() as session,
    ):
        if _progress(session) != _progress(reading):
            raise StoreUnavailable(
                f"store {old.location} was written to during the copy, so nothing was "
                "copied; stop every process that uses it first"
            )
    return counts


def _progress(session: Session) -> tuple[list[int], list[int]]:
    """Return the store's write counters. If two readings are equal, nothing committed between."""
    # Counting a deletion of step rows locks no partition, and so raises no partition's version.
    sql = f"SELECT commits FROM marks WHERE slot = {DELETIONS_SLOT} ORDER BY component"
    return session.heads().versions, session.sql.fetch(int, sql)


@contextmanager
def copying_rows(
    source: Session, target: str, advance: Callable[[int], None] = lambda rows: None
) -> Iterator[dict[str, int]]:
    """Copy a snapshot to an empty store, and yield the number of rows in each table.

    The copy is one transaction. It is read back and compared, and commits when the block ends.
    """
    with closing(open_store(target)) as new, new.transaction() as tx:
        sql, heads = tx.session.sql, tx.heads.positions
        sql.allow_long_work()
        for table in _COPIED.values():
            if sql.fetch(int, f"SELECT 1 FROM {table} LIMIT 1"):
                raise StoreUnavailable(
                    f"store {new.location} is not empty; copy into a new file or schema"
                )
        copier = _Copier(source.sql, sql, new.location, new.partition, heads, Renumbering(source))
        # Events are copied first, because the cursors are computed from the new heads.
        counts = {table: copier.copy(kind, advance) for kind, table in _COPIED.items()}
        terms = [each.term for each in leases.in_use(source)]
        leases.make_for_holds(tx, max(terms, default=0))
        # The source's last events may have expired. Keep its head position, so that a reader who
        # saw those events does not miss new events that would reuse their positions.
        if (head := max(source.heads().positions)) > max(heads):
            heads[0], tx.may_lack_last_event = head, True
        tx.mend_sequences()
        tx.wrote = True
        yield counts


def copy_in_old_format(
    source: Session, version: int, target: SqliteConnection, *, renumbers: bool
) -> None:
    """Copy a snapshot of a store to an empty SQLite database, which gets the same format.

    Without `renumbers` the events keep their positions and the cursors are not converted, so the
    copy can be read but not run.
    """
    heads, events = migrations.journal_tables(version)
    target.execute("BEGIN")
    kinds = old_formats.create(target, version)
    renumbering = Renumbering(source, events) if renumbers else None
    copier = _Copier(source.sql, target, target.location, lambda *_: 0, [0], renumbering)
    for table in sorted(kinds.keys() - _NOT_COPIED, key=lambda table: table != events):
        copier.copy(kinds[table], lambda rows: None)
    (head,) = source.sql.fetch(int, f"SELECT max(position) FROM {heads}")
    target.run(f"UPDATE {heads} SET position = $1", [head])
    target.execute("COMMIT")


@dataclass
class _Copier:
    """Copies tables one at a time, and verifies each by reading it back."""

    source: Connection
    target: Connection
    location: str
    partition: Callable[[str, str], int]
    heads: Cursor
    """The position of the last event in each of the target's partitions, as the copy advances."""
    renumbering: Renumbering | None

    def copy(self, kind: type[Any], advance: Callable[[int], None]) -> int:
        table, written, found = table_of(kind).name, _Tally(), _Tally()
        for page in self.source.pages(kind):
            for row in page:
                self._adapt_to_target(table, row)
            self.target.add(page)
            written.add(page)
            advance(len(page))
        for page in self.target.pages(kind):
            found.add(page)
        (expected,) = self.source.fetch(int, f"SELECT count(*) FROM {table}")
        if found != written or found.count != expected:
            raise StoreUnavailable(
                f"store {self.location}: the {table} read back are not those of the "
                f"source ({found.count:,} rows for {expected:,}), so nothing was copied"
            )
        return found.count

    def _adapt_to_target(self, table: str, row: Any) -> None:
        """Give a row its partition and positions in the target, and advance the target's heads."""
        if hasattr(row, "part"):
            row.part = self.partition(row.component, row.key)
        if table == "item_heads":
            row.version = 0  # The target's partitions count their versions anew.
        if self.renumbering is None:
            return
        if hasattr(row, "position") and table not in ("items", "item_heads"):
            row.position = self.renumbering.moved.get(row.position, row.position)
        if table in ("events", "stored_events"):
            self.heads[row.part] = max(self.heads[row.part], row.position)
        if table == "cursors" and row.positions:
            seen = self.renumbering.last_seen(json.loads(row.positions))
            row.positions = json.dumps([min(seen, head) for head in self.heads])
