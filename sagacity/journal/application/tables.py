"""The statements on Sagacity's tables in the application's database.

Each integration creates the tables in its own way, and says which schema they are in.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sagacity.codec.packing import Packed
from sagacity.errors import UsageError
from sagacity.journal.application.database import OutboxRow, Run, Transaction
from sagacity.model import Address, SourceEvent

_OUTBOX = "{schema}sagacity_outbox"
_COMMIT_COUNTS = "{schema}sagacity_marks"
_POSITIONS = "{schema}sagacity_places"
_STEPS = "{schema}sagacity_steps"
_INSERT_COUNTS = (
    f"INSERT INTO {_COMMIT_COUNTS} AS counts "
    "(component, slot, generation, commits, source, key, sequence, recorded_at)"
)


class CommitCount(NamedTuple):
    """How many of a component's transactions have committed in one slot."""

    slot: int
    generation: int
    commits: int
    last_event: SourceEvent | None
    """The event that the last of those transactions was for."""


def _parameters(count: int, each: str = "{}") -> str:
    return ", ".join([each] * count)


def add_to_outbox(run: Run, row: OutboxRow) -> None:
    run(f"INSERT INTO {_OUTBOX} (component, key, body) VALUES ({_parameters(3)})", row)


def outbox_ids(
    run: Run, components: Collection[str], keys: Collection[str] | None, limit: int
) -> list[int]:
    """The ids of the oldest rows for these components, and if `keys` is given, for those keys."""
    test = f"component IN ({_parameters(len(components))})"
    if keys is not None:
        test += f" AND key IN ({_parameters(len(keys))})"
    sql = f"SELECT id FROM {_OUTBOX} WHERE {test} ORDER BY id LIMIT {limit}"
    return [id for (id,) in run(sql, [*components, *(keys or ())]).rows]


def outbox_rows(run: Run, ids: Collection[int]) -> dict[int, OutboxRow]:
    """Those of the rows that still exist, in order of id."""
    sql = f"SELECT id, component, key, body FROM {_OUTBOX} WHERE id IN ({_parameters(len(ids))})"
    rows = run(f"{sql} ORDER BY id", [*ids]).rows
    return {id: OutboxRow(component, key, bytes(body)) for id, component, key, body in rows}


def _adding_to_count(commits: int) -> str:
    """The statement that adds to the count of a component's slot, and so locks the slot."""
    return (
        f"{_INSERT_COUNTS} VALUES ({{}}, {{}}, 0, {commits}, '', '', 0, 0) "
        f"ON CONFLICT (component, slot) DO UPDATE SET commits = counts.commits + {commits}"
    )


class Tables:
    """Sagacity's bookkeeping, within one transaction of its own."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction

    def _run(self, sql: str, *parameters: object) -> list[Any]:
        return self.transaction.run(sql, parameters).rows

    def _update_own(self, sql: str, *parameters: object) -> None:
        """Update a row that this transaction wrote, and raise if that row is gone.

        After some errors SQLite rolls back, and silently begins another transaction.
        """
        if not self.transaction.run(sql, parameters).changed:
            raise UsageError("the job's transaction was rolled back, by an error that was caught")

    def limit_idling(self, seconds: float) -> None:
        """Have the server end this transaction if it idles, so a paused process keeps no locks."""
        # Set in a savepoint, the limit would stay on the longer transaction around it.
        if self.transaction.is_postgres and not self.transaction.is_savepoint:
            sql = "SELECT set_config('idle_in_transaction_session_timeout', {}, true)"
            self._run(sql, str(int(min(seconds * 1000 + 1, 2**31 - 1))))

    def remove_from_outbox(self, ids: Collection[int]) -> None:
        # Another relay may be removing some of the rows, and be paused in the middle of that.
        lock = " FOR UPDATE SKIP LOCKED" if self.transaction.is_postgres else ""
        listed = f"SELECT id FROM {_OUTBOX} WHERE id IN ({_parameters(len(ids))}){lock}"
        self._run(f"DELETE FROM {_OUTBOX} WHERE id IN ({listed})", *ids)

    # Commit counts

    def commit_counts(self, component: str) -> list[CommitCount]:
        rows = self._run(
            "SELECT slot, generation, commits, source, key, sequence, recorded_at "
            f"FROM {_COMMIT_COUNTS} WHERE component = {{}}",
            component,
        )
        return [
            CommitCount(slot, generation, commits, SourceEvent(*event) if event[0] else None)
            for slot, generation, commits, *event in rows
        ]

    def count_commit(self, component: str, slot: int) -> int:
        """Add one to a slot's count, and give the new count. The slot stays locked."""
        upsert = _adding_to_count(1)
        if self.transaction.is_postgres:
            sql = f"{upsert} RETURNING commits"
        else:  # SQLite has RETURNING only from 3.35 on.
            self._run(upsert, component, slot)
            sql = f"SELECT commits FROM {_COMMIT_COUNTS} WHERE component = {{}} AND slot = {{}}"
        ((commits,),) = self._run(sql, component, slot)
        return int(commits)

    def lock_slot(self, component: str, slot: int) -> None:
        """Wait for the job that has locked a slot, and then lock the slot. Count no commit."""
        self._run(_adding_to_count(0), component, slot)

    def complete_count(self, component: str, count: CommitCount) -> None:
        """Store the generation and the event of a count that `count_commit` has given."""
        self._update_own(
            f"UPDATE {_COMMIT_COUNTS} SET "
            "generation = {}, source = {}, key = {}, sequence = {}, recorded_at = {} "
            "WHERE component = {} AND slot = {} AND commits = {}",
            count.generation,
            *(count.last_event or ("", "", 0, 0)),
            component,
            count.slot,
            count.commits,
        )

    def raise_count(self, component: str, slot: int, generation: int, commits: int) -> None:
        """Set a slot's count, unless the slot has a higher count or a later generation."""
        self._run(
            f"{_INSERT_COUNTS} VALUES ({_parameters(4)}, '', '', 0, 0) "
            "ON CONFLICT (component, slot) DO UPDATE "
            "SET generation = excluded.generation, commits = excluded.commits "
            "WHERE (counts.generation, counts.commits) < (excluded.generation, excluded.commits)",
            component,
            slot,
            generation,
            commits,
        )

    # Projectors

    def positions(self, projector: str, streams: Collection[Address]) -> dict[Address, int]:
        """The next sequence that a projector expects of each stream that it has had events of.

        The answer may include other streams than those asked for.
        """
        sources, keys = {each.component for each in streams}, {each.key for each in streams}
        rows = self._run(
            f"SELECT source, key, next_sequence FROM {_POSITIONS} WHERE projector = {{}} "
            f"AND source IN ({_parameters(len(sources))}) AND key IN ({_parameters(len(keys))})",
            projector,
            *sources,
            *keys,
        )
        return {Address(source, key): sequence for source, key, sequence in rows}

    def set_positions(self, projector: str, positions: Mapping[Address, int]) -> None:
        rows = [(projector, *stream, sequence) for stream, sequence in positions.items()]
        if rows:
            self._run(
                f"INSERT INTO {_POSITIONS} (projector, source, key, next_sequence) "
                f"VALUES {_parameters(len(rows), '({}, {}, {}, {})')} "
                "ON CONFLICT (projector, source, key) "
                "DO UPDATE SET next_sequence = excluded.next_sequence",
                *(each for row in rows for each in row),
            )

    def clear_positions(self, projector: str) -> None:
        self._run(f"DELETE FROM {_POSITIONS} WHERE projector = {{}}", projector)

    # Steps

    def take_step(self, id: str, run: Address) -> bool:
        """Add a row with no result for a step. Return False if the step has a row already.

        If another attempt has added the row and is still open, this waits for that attempt.
        """
        sql = f"INSERT INTO {_STEPS} (id, workflow, run) VALUES ({_parameters(3)})"
        return self.transaction.run(f"{sql} ON CONFLICT (id) DO NOTHING", (id, *run)).changed > 0

    def result(self, id: str) -> Packed | None:
        """A step's result, or None if its row says that it may never have one."""
        sql = f"SELECT result_type, result FROM {_STEPS} WHERE id = {{}}"
        ((type, payload),) = self._run(sql, id)
        return None if type is None else Packed(type, bytes(payload))

    def set_result(self, id: str, result: Packed) -> None:
        sql = f"UPDATE {_STEPS} SET result_type = {{}}, result = {{}} WHERE id = {{}}"
        self._update_own(sql, result.packed_type, result.packed, id)

    def forget_step(self, id: str) -> None:
        self._run(f"DELETE FROM {_STEPS} WHERE id = {{}}", id)

    def forget_steps(self, workflow: str, runs: Collection[str]) -> None:
        sql = f"DELETE FROM {_STEPS} WHERE workflow = {{}} AND run IN ({_parameters(len(runs))})"
        self._run(sql, workflow, *runs)
