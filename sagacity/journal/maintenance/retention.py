"""The queries that find the runs and commands whose retention period has passed."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from sagacity.journal.outcomes import HAS_COMMAND
from sagacity.journal.queries import Session
from sagacity.journal.records import REMOVED
from sagacity.journal.schema import HAS_ENDED
from sagacity.journal.sql import Values, placeholders


class StoredCommand(Struct, gc=False):
    """A stored command's name, age and size, from which retention decides whether it expires."""

    id: str
    component: str
    key: str
    at: int
    """When the command was stored, or 0 if its payload has already been removed."""
    size: int
    position: int
    """The position of the event whose row holds the command, or 0 if it is in `outcomes`."""

    def page_key(self) -> tuple[str, ...]:
        """Return the value of `after` with which `Retention.commands` resumes after this
        command."""
        return (str(self.position),) if self.position else (self.id, self.component, self.key)


class EndedRun(Struct, gc=False):
    """A workflow run that ended at the time `since`, and so may be due to expire."""

    since: int
    key: str
    status: str
    last_sequence: int
    last_position: int
    is_busy: int
    """Whether the run still has a message, an attempt or a timer."""


class Retention:
    """The queries with which a retention sweep finds what may expire."""

    def __init__(self, session: Session) -> None:
        self._sql = session.sql

    def ended_runs(
        self, workflow: str, after: tuple[int, str], until: int, limit: int
    ) -> list[EndedRun]:
        """Return the runs that ended by `until`, earliest first, after the (since, key) `after`."""
        own = "component = s.component AND key = s.key"
        last = f"FROM stored_events WHERE {own} AND sequence >= 0 ORDER BY sequence DESC LIMIT 1"
        return self._sql.fetch(
            EndedRun,
            f"SELECT since, key, status, coalesce((SELECT sequence {last}), -1), "
            f"coalesce((SELECT position {last}), 0), CASE WHEN "
            f"(SELECT 1 FROM inbox WHERE {own} LIMIT 1) = 1 "
            f"OR (SELECT 1 FROM timers WHERE {own} LIMIT 1) = 1 "
            f"OR (SELECT 1 FROM queued_runs WHERE {own} LIMIT 1) = 1 "
            "OR s.key IN (SELECT key FROM holds WHERE component = $1) THEN 1 ELSE 0 END "
            f"FROM statuses s WHERE {HAS_ENDED} AND component = $1 AND (since, key) > ($2, $3) "
            f"AND since <= $4 ORDER BY since, key LIMIT {limit}",
            [workflow, *after, until],
        )

    def with_letters(self, workflow: str, runs: Collection[str]) -> set[str]:
        """Return those of `runs` that have a dead letter."""
        sql = "SELECT root FROM letters WHERE domain = $1 AND root IN (SELECT key FROM v)"
        return set(self._sql.fetch(str, sql, [workflow], Values("key text", list(zip(runs)))))

    def events_of_type(
        self, workflow: str, type: str, runs: Sequence[str]
    ) -> list[tuple[str, bytes]]:
        """Return the run and the payload of each event of one type in these runs."""
        sql = (
            "SELECT key, payload FROM stored_events WHERE key IN (SELECT key FROM v) "
            "AND component = $1 AND sequence >= 0 AND type = $2"
        )
        keys = Values("key text", list(zip(runs)))
        return self._sql.fetch(tuple[str, bytes], sql, [workflow, type], keys) if runs else []

    def in_hand(self, workflow: str, subscribers: Sequence[str]) -> list[tuple[str, str]]:
        """Return a (subscriber, run) pair for each run with an event in that subscriber's inbox."""
        event = "FROM stored_events e WHERE e.position = i.position AND e.component = $1"
        return self._sql.fetch(
            tuple[str, str],
            f"SELECT DISTINCT component, run FROM (SELECT component, (SELECT e.key {event}) AS run "
            f"FROM inbox i WHERE component IN ({placeholders(subscribers, 2)})) q "
            "WHERE run IS NOT NULL",
            [workflow, *subscribers],
        )

    def commands(self, after: tuple[str, ...], limit: int) -> list[StoredCommand]:
        """Return the next page of commands: first those in `outcomes`, then those in events' rows.

        `after` is empty to start, or else the `StoredCommand.place` of the previous page's end.
        """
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
