"""The statements on Sagacity's tables there. Each integration makes the tables in its own way."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sagacity.codec.packing import Packed
from sagacity.errors import UsageError
from sagacity.journal.application.database import OutboxRow, Transaction
from sagacity.model import Address, SourceEvent


class Mark(NamedTuple):
    """How many transactions of a component have committed in one slot, and the last one's event."""

    slot: int
    generation: int
    commits: int
    witness: SourceEvent | None


def _slots(count: int, each: str = "{}") -> str:
    return ", ".join([each] * count)


class Tables:
    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction

    def _run(self, sql: str, *parameters: object) -> list[Any]:
        return self.transaction.run(sql, parameters)

    def _update_own(self, sql: str, *parameters: object) -> None:
        """Of a row that this transaction wrote. After a rollback, SQLite silently begins anew."""
        if not self._run(f"{sql} RETURNING 1", *parameters):
            raise UsageError("the job's transaction was rolled back, by an error that was caught")

    def limit_idling(self, seconds: float) -> None:
        """So that a process which is paused does not keep its locks."""
        if self.transaction.is_postgres:
            sql = "SELECT set_config('idle_in_transaction_session_timeout', {}, true)"
            self._run(sql, str(int(min(seconds * 1000 + 1, 2**31 - 1))))

    # The outbox

    def add_to_outbox(self, row: OutboxRow) -> None:
        self._run("INSERT INTO sagacity_outbox (component, key, body) VALUES ({}, {}, {})", *row)

    def outbox(self, components: Collection[str], limit: int) -> dict[int, OutboxRow]:
        """The oldest rows, by id."""
        rows = self._run(
            "SELECT id, component, key, body FROM sagacity_outbox "
            f"WHERE component IN ({_slots(len(components))}) ORDER BY id LIMIT {limit}",
            *components,
        )
        return {id: OutboxRow(component, key, bytes(body)) for id, component, key, body in rows}

    def remove_from_outbox(self, ids: Collection[int]) -> None:
        # Another relay may be removing some of them, and be paused in the middle of that.
        lock = " FOR UPDATE SKIP LOCKED" if self.transaction.is_postgres else ""
        listed = f"SELECT id FROM sagacity_outbox WHERE id IN ({_slots(len(ids))}){lock}"
        self._run(f"DELETE FROM sagacity_outbox WHERE id IN ({listed})", *ids)

    # Marks

    def marks(self, component: str) -> list[Mark]:
        rows = self._run(
            "SELECT slot, generation, commits, source, key, sequence, recorded_at "
            "FROM sagacity_marks WHERE component = {}",
            component,
        )
        return [Mark(*row[:3], SourceEvent(*row[3:]) if row[3] else None) for row in rows]  # type: ignore[call-arg]

    def lock_mark(self, component: str, slot: int) -> int:
        """Count one more commit, and give the count. No other transaction passes this meanwhile."""
        ((commits,),) = self._run(
            "INSERT INTO sagacity_marks "
            "(component, slot, generation, commits, source, key, sequence, recorded_at) "
            "VALUES ({}, {}, 0, 1, '', '', 0, 0) "
            "ON CONFLICT (component, slot) DO UPDATE SET commits = sagacity_marks.commits + 1 "
            "RETURNING commits",
            component,
            slot,
        )
        return int(commits)

    def set_mark(
        self, component: str, slot: int, commits: int, generation: int, witness: SourceEvent | None
    ) -> None:
        """Call this with its lock."""
        self._update_own(
            "UPDATE sagacity_marks SET generation = {}, source = {}, key = {}, sequence = {}, "
            "recorded_at = {} WHERE component = {} AND slot = {} AND commits = {}",
            generation,
            *(witness or ("", "", 0, 0)),
            component,
            slot,
            commits,
        )

    # Projectors

    def places(self, projector: str, streams: Collection[Address]) -> dict[Address, int]:
        """The next sequence of each stream that it has had events of, and perhaps of others."""
        sources, keys = ({stream[part] for stream in streams} for part in (0, 1))
        rows = self._run(
            "SELECT source, key, next_sequence FROM sagacity_places WHERE projector = {} "
            f"AND source IN ({_slots(len(sources))}) AND key IN ({_slots(len(keys))})",
            projector,
            *sources,
            *keys,
        )
        return {Address(source, key): sequence for source, key, sequence in rows}

    def set_places(self, projector: str, places: Mapping[Address, int]) -> None:
        rows: Sequence[Any] = [(projector, *stream, at) for stream, at in places.items()]
        if rows:
            self._run(
                "INSERT INTO sagacity_places (projector, source, key, next_sequence) "
                f"VALUES {_slots(len(rows), '({}, {}, {}, {})')} "
                "ON CONFLICT (projector, source, key) "
                "DO UPDATE SET next_sequence = excluded.next_sequence",
                *(each for row in rows for each in row),
            )

    def clear_places(self, projector: str) -> None:
        self._run("DELETE FROM sagacity_places WHERE projector = {}", projector)

    # Steps

    def take_step(self, id: str, run: Address) -> bool:
        """Add its row, void so far, unless it has one. This waits for an attempt that is open."""
        sql = "INSERT INTO sagacity_steps (id, workflow, run) VALUES ({}, {}, {}) "
        return bool(self._run(sql + "ON CONFLICT (id) DO NOTHING RETURNING id", id, *run))

    def result(self, id: str) -> Packed | None:
        """None for a void row."""
        sql = "SELECT result_type, result FROM sagacity_steps WHERE id = {}"
        ((type, payload),) = self._run(sql, id)
        return None if type is None else Packed(type, bytes(payload))

    def set_result(self, id: str, result: Packed) -> None:
        sql = "UPDATE sagacity_steps SET result_type = {}, result = {} WHERE id = {}"
        self._update_own(sql, result.packed_type, result.packed, id)

    def forget_steps(self, run: Address) -> None:
        self._run("DELETE FROM sagacity_steps WHERE workflow = {} AND run = {}", *run)
