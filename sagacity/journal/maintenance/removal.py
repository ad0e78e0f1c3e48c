"""The statements that delete or replace stored data, for erasure, rewriting and retention."""

from collections.abc import Sequence

from msgspec.structs import astuple

from sagacity.journal import checksums, items
from sagacity.journal.generations import forget_generations
from sagacity.journal.outcomes import HAS_COMMAND
from sagacity.journal.queries import ADDRESSES, IN_SPAN, SAME_ADDRESS, SPANS
from sagacity.journal.records import (
    EventRow,
    InboxRow,
    JournalRow,
    LabelRow,
    LetterRow,
    Outcome,
    StatusRow,
    TimerRow,
)
from sagacity.journal.run_listings import label_rows
from sagacity.journal.schema import COMMAND_COLUMNS
from sagacity.journal.sql import Values, columns_of, names, select
from sagacity.journal.writes import Transaction
from sagacity.model import Address

_NAMES = f"id text, {ADDRESSES}"


class Removal:
    """Deletes and replaces stored rows, in a transaction that must hold every partition's lock."""

    def __init__(self, tx: Transaction) -> None:
        self._tx, self._sql = tx, tx.session.sql
        tx.wrote = tx.may_lack_last_event = True

    def replace_events(self, rows: Sequence[EventRow]) -> None:
        """Overwrite events, and compute their checksums again.

        An event that had no checksum gets none, because a replay expects all events without
        checksums to be at the start of their stream.
        """
        for row in rows:
            row.checksum = None if row.checksum is None else checksums.of_event(row)
        self._put(rows)

    def replace_outcomes(self, rows: Sequence[Outcome]) -> None:
        """Overwrite outcomes, each in the table that already holds it.

        Of an outcome that is stored in its event's row, only the payload can change.
        """
        for row in rows:
            row.checksum = None
            row.checksum = checksums.of_outcome(row)
        in_events = self._set_commands(rows, "command = v.payload, command_checksum = v.checksum")
        self._put([row for row in rows if (row.id, row.component, row.key) not in in_events])

    def detach_outcomes(self, rows: Sequence[Outcome]) -> None:
        """Overwrite outcomes and move them to `outcomes`, so that they outlast their events."""
        self.delete_outcomes(rows)
        self.replace_outcomes(rows)

    def delete_outcomes(self, rows: Sequence[Outcome]) -> None:
        columns = names(COMMAND_COLUMNS).split(", ")
        self._set_commands(rows, ", ".join(f"{name} = NULL" for name in columns))
        self._delete("outcomes", _NAMES, [(row.id, row.component, row.key) for row in rows])

    def _set_commands(self, rows: Sequence[Outcome], terms: str) -> set[tuple[str, ...]]:
        """Apply the SET clause `terms` to those outcomes that are stored in an event's row.

        Return the (id, component, key) of each outcome that was changed.
        """
        if not rows:
            return set()
        by_name = {(row.id, row.component, row.key): row for row in rows}
        firsts = [(*name, row.first_sequence) for name, row in by_name.items()]
        match = f"{SAME_ADDRESS} AND t.sequence = v.first AND t.causation_id || '' = v.id"
        events = self._sql.joined(JournalRow, f"{match} AND {HAS_COMMAND}")
        found = self._sql.fetch(
            tuple[int, str, str, str],
            f"SELECT t.position, v.id, v.component, v.key FROM {events}",
            values=Values(f"{_NAMES}, first int", firsts),
        )
        stored = {position: by_name[id, component, key] for position, id, component, key in found}
        if changes := [(position, row.payload, row.checksum) for position, row in stored.items()]:
            is_listed = self._sql.probe("stored_events.position", "v.position")
            self._sql.run(
                f"UPDATE stored_events SET {terms} FROM v WHERE {is_listed}",
                values=Values("position int, payload blob, checksum int", changes),
            )
        return {(row.id, row.component, row.key) for row in stored.values()}

    def replace_messages(self, rows: Sequence[InboxRow | LetterRow | TimerRow]) -> None:
        for kind in (InboxRow, LetterRow, TimerRow):
            self._put([row for row in rows if type(row) is kind])

    def _put(self, rows: Sequence[EventRow | Outcome | InboxRow | LetterRow | TimerRow]) -> None:
        for start in range(0, len(rows), 500):
            self._sql.put(rows[start : start + 500])

    def delete_events(self, spans: Sequence[tuple[str, str, int, int]]) -> None:
        """Delete the events in each span (component, key, first sequence, stop sequence)."""
        sql = f"SELECT t.position FROM {self._sql.joined(EventRow, IN_SPAN)}"
        self.delete_at(self._sql.fetch(int, sql, (), Values(SPANS, spans)))

    def link_shared_correlations(self, stream: Address, first: int) -> None:
        """Link a stream to each correlation that its events from the sequence `first` on share with
        another stream, so that the correlation's trace can say that the stream was erased."""
        own = "stored_events WHERE component = $1 AND key = $2 AND sequence >= $3"
        other = "o.correlation_id = c.correlation_id AND (o.component <> $1 OR o.key <> $2)"
        self._sql.run(
            "INSERT INTO links SELECT c.correlation_id, '', $1, $2 "
            f"FROM (SELECT DISTINCT correlation_id FROM {own}) c "
            f"WHERE (SELECT 1 FROM stored_events o WHERE {other} LIMIT 1) = 1 "
            "ON CONFLICT DO NOTHING",
            [*stream, first],
        )

    def delete_at(self, positions: Sequence[int]) -> None:
        self._delete("stored_events", "position int", list(zip(positions)))

    def delete_snapshots(self, addresses: Sequence[Address]) -> None:
        self._delete("snapshots", ADDRESSES, addresses)

    def delete_statuses(self, addresses: Sequence[Address]) -> None:
        """Delete runs' statuses, and the labels by which their metadata finds them."""
        rows = f"SELECT {select(StatusRow, 't')} FROM {self._sql.joined(StatusRow, SAME_ADDRESS)}"
        found = self._sql.fetch(StatusRow, rows, values=Values(ADDRESSES, addresses))
        labels = [astuple(label) for run in found for label in label_rows(run)]
        self._delete("run_labels", columns_of(LabelRow), labels)
        self._delete("statuses", ADDRESSES, addresses)

    def delete_run_data(self, runs: Sequence[Address]) -> None:
        """Delete what runs keep beside their events: items, and earlier generations' replies."""
        items.forget_runs(self._tx.session, runs)
        forget_generations(self._tx.session, runs)

    def delete_waits(self, address: Address) -> None:
        """Delete an actor's timers and, if it is a run, its places in queues."""
        for table in ("timers", "queued_runs"):
            self._sql.run(f"DELETE FROM {table} WHERE component = $1 AND key = $2", address)

    def _delete(self, table: str, key: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:
            self._tx.delete(table, key, rows)
