"""Copies a whole store into an empty store of either kind, with any number of partitions."""

import hashlib
import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import apsw
import msgspec

from sagacity.errors import StoreUnavailable
from sagacity.journal import leases
from sagacity.journal.maintenance.renumbering import Renumbering
from sagacity.journal.opening import open_store
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    TABLES,
    WHOLE_ROWS,
    ClockRow,
    EventRow,
    ItemHeadRow,
    ItemRow,
    LeaseRow,
    StoredCursor,
)
from sagacity.journal.sqlite.connection import unavailable
from sagacity.journal.sqlite.store import SqliteStore
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction

_COPIED = {kind: table for kind, table in WHOLE_ROWS.items() if kind not in (ClockRow, LeaseRow)}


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
    source: str,
    target: str,
    advance: Callable[[int], None] = lambda rows: None,
    *,
    live: bool = False,
) -> dict[str, int]:
    """Copy `source`, as it stands at one instant, and return the number of rows in each table.

    The copy is one transaction, and commits only once it has been read back and compared. Unless
    `live`, it fails if the source is written to meanwhile, since a move would lose those writes.
    """
    with (
        closing(open_store(source, create=False)) as old,
        old.snapshot() as reading,
        closing(open_store(target)) as new,
        new.transaction() as tx,
    ):
        tx.session.sql.allow_long_work()
        for table in _COPIED.values():
            if tx.session.sql.fetch(int, f"SELECT 1 FROM {table} LIMIT 1"):
                raise StoreUnavailable(
                    f"store {new.location} is not empty; copy into a new file or schema"
                )
        copier = _Copier(reading, new, tx)
        # Events are copied first, because the cursors are computed from the new heads.
        counts = {table: copier.copy(kind, advance) for kind, table in _COPIED.items()}
        terms = [each.term for each in leases.in_use(reading)]
        leases.make_for_holds(tx, max(terms, default=0))
        # The source's last events may have expired. Keep its head position, so that a reader who
        # saw those events does not miss new events that would reuse their positions.
        if (head := max(reading.heads().positions)) > max(tx.heads.positions):
            tx.heads.positions[0], tx.may_lack_last_event = head, True
        tx.mend_sequences()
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
                copying.step()  # Copying in one call reads one snapshot, and blocks no writer.
        except apsw.Error as error:
            raise unavailable(file, error) from error


class _Copier:
    """Copies tables one at a time, and verifies each by reading it back."""

    def __init__(self, source: Session, target: Store, tx: Transaction) -> None:
        self._source = source.sql
        self._target = target
        self._tx = tx
        self._renumbering = Renumbering(source)

    def copy(self, kind: type[Any], advance: Callable[[int], None]) -> int:
        table, written, found = TABLES[kind].name, _Tally(), _Tally()
        for page in self._source.pages(kind):
            for row in page:
                self._adapt_to_target(row)
            self._tx.session.sql.add(page)
            written.add(page)
            advance(len(page))
        for page in self._tx.session.sql.pages(kind):
            found.add(page)
        (expected,) = self._source.fetch(int, f"SELECT count(*) FROM {table}")
        if found != written or found.count != expected:
            raise StoreUnavailable(
                f"store {self._target.location}: the {table} read back are not those of the "
                f"source ({found.count:,} rows for {expected:,}), so nothing was copied"
            )
        return found.count

    def _adapt_to_target(self, row: Any) -> None:
        """Give a row its partition and positions in the target, and advance the target's heads."""
        heads = self._tx.heads.positions
        if hasattr(row, "part"):
            row.part = self._target.partition(row.component, row.key)
        if isinstance(row, ItemHeadRow):
            row.version = 0  # The target's partitions count their versions anew.
        if hasattr(row, "position") and not isinstance(row, ItemRow | ItemHeadRow):
            row.position = self._renumbering.moved.get(row.position, row.position)
        if isinstance(row, EventRow):
            heads[row.part] = max(heads[row.part], row.position)
        if isinstance(row, StoredCursor) and row.positions:
            seen = self._renumbering.last_seen(json.loads(row.positions))
            row.positions = json.dumps([min(seen, head) for head in heads])
