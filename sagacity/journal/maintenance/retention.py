"""The queries that find what has been kept for long enough."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from sagacity.journal.outcomes import HAS_COMMAND
from sagacity.journal.queries import Session
from sagacity.journal.records import REMOVED
from sagacity.journal.schema import HAS_ENDED
from sagacity.journal.sql import Values, placeholders


class StoredCommand(Struct, gc=False):
    id: str
    component: str
    key: str
    at: int
    """0 if it has lost its payload."""
    size: int
    position: int
    """Of the event that it is kept with, or 0."""

    def place(self) -> tuple[str, ...]:
        return (str(self.position),) if self.position else (self.id, self.component, self.key)


class EndedRun(Struct, gc=False):
    since: int
    key: str
    status: str
    last_sequence: int
    last_position: int
    is_busy: int
    """Whether a message, a job or a timer of its own is left."""


class Retention:
    def __init__(self, session: Session) -> None:
        self._sql = session.sql

    def ended_runs(
        self, workflow: str, jobs: str, after: tuple[int, str], until: int, limit: int
    ) -> list[EndedRun]:
        """In order of their end, from the one past `after`."""
        own = "component = s.component AND key = s.key"
        last = f"FROM stored_events WHERE {own} AND sequence >= 0 ORDER BY sequence DESC LIMIT 1"
        lanes = "component = $2 AND key > s.key || '/' AND key < s.key || '0'"
        return self._sql.fetch(
            EndedRun,
            f"SELECT since, key, status, coalesce((SELECT sequence {last}), -1), "
            f"coalesce((SELECT position {last}), 0), CASE WHEN "
            f"(SELECT 1 FROM inbox WHERE {own} LIMIT 1) = 1 "
            f"OR (SELECT 1 FROM timers WHERE {own} LIMIT 1) = 1 "
            f"OR (SELECT 1 FROM inbox WHERE {lanes} LIMIT 1) = 1 THEN 1 ELSE 0 END "
            f"FROM statuses s WHERE {HAS_ENDED} AND component = $1 AND (since, key) > ($3, $4) "
            f"AND since <= $5 ORDER BY since, key LIMIT {limit}",
            [workflow, jobs, *after, until],
        )

    def with_letters(self, workflow: str, runs: Collection[str]) -> set[str]:
        sql = "SELECT root FROM letters WHERE domain = $1 AND root IN (SELECT key FROM v)"
        return set(self._sql.fetch(str, sql, [workflow], Values("key text", list(zip(runs)))))

    def in_hand(self, workflow: str, subscribers: Sequence[str]) -> list[tuple[str, str]]:
        """The subscribers that have an event of a run queued, with that run."""
        event = "FROM stored_events e WHERE e.position = i.position AND e.component = $1"
        return self._sql.fetch(
            tuple[str, str],
            f"SELECT DISTINCT component, run FROM (SELECT component, (SELECT e.key {event}) AS run "
            f"FROM inbox i WHERE component IN ({placeholders(subscribers, 2)})) q "
            "WHERE run IS NOT NULL",
            [workflow, *subscribers],
        )

    def commands(self, after: tuple[str, ...], limit: int) -> list[StoredCommand]:
        """Those past a `place`: first the ones in `outcomes`, and then the ones in events."""
        found, position = [], int(after[0]) if len(after) == 1 else 0
        if not position:
            found = self._sql.fetch(
                StoredCommand,
                f"SELECT id, component, key, {_age_and_size('payload')}, 0 FROM outcomes "
                "WHERE (id, component, key) > ($2, $3, $4) ORDER BY id, component, key LIMIT $1",
                [limit, *(after or ("", "", ""))],
            )
        return found + self._sql.fetch(
            StoredCommand,
            f"SELECT causation_id, component, key, {_age_and_size('command')}, position FROM "
            f"stored_events t WHERE position > $2 AND {HAS_COMMAND} ORDER BY position LIMIT $1",
            [limit - len(found), position],
        )


def _age_and_size(payload: str) -> str:
    return f"CASE WHEN length({payload}) > {len(REMOVED)} THEN at ELSE 0 END, length({payload})"
