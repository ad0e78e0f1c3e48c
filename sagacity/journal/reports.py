"""The queries behind what people look at: listings, counts and backlogs."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from sagacity.codec.packing import pack
from sagacity.journal import outcomes
from sagacity.journal.inbox import FOR_CODE
from sagacity.journal.permits import Requester
from sagacity.journal.queries import ADDRESSES, EVENT, SAME_ADDRESS, Session
from sagacity.journal.records import (
    DEAD,
    GRANTED,
    IMPORTED,
    REJECTED,
    RUNNING,
    WAITING,
    Cursor,
    EventRow,
    LetterRow,
    Outcome,
    SnapshotRow,
    StatusRow,
    TimerRow,
)
from sagacity.journal.run_listings import AWAITS, IS_WAITING, SINCE, WITH_LETTERS
from sagacity.journal.sql import Values, placeholders, select, where
from sagacity.model import DELAY, FOR_LIMIT, NEVER, Address


class EventFilter(Struct, frozen=True):
    """The column values that listed events must have. None matches any value."""

    component: str | None = None
    key: str | None = None
    correlation_id: str | None = None
    type: str | None = None
    part: int | None = None


class LetterFilter(Struct, frozen=True):
    """The column values that listed dead letters must have. None matches any value."""

    id: str | None = None
    domain: str | None = None
    component: str | None = None
    correlation_id: str | None = None
    error: str | None = None
    root: str | None = None
    group_id: str | None = None


class ListedLetter(LetterRow):
    """A dead letter as listings show it."""

    waiting: int = 0
    """How many messages are held behind the letter in its lane."""


class LetterCount(Struct):
    """A summary of the dead letters that have the same group, message type and `holds`."""

    group_id: str
    count: int
    first_failed: int
    last_failed: int
    oldest: str


class Pending(Struct):
    """A message that waits in the inbox or in a timer. `hold` is that of its lane's first row."""

    body: bytes
    attempts: int = 0
    owner: str | None = None
    note: str | None = None
    hold: str | None = None


class StreamSize(Struct):
    """A stream's number of events and its last sequence."""

    key: str
    component: str
    count: int
    last: int


class Backlog(Struct):
    """How many messages a component has in the inbox, and why some of them cannot run."""

    component: str
    messages: int
    waiting_for_code: int
    failing: int
    reason: str | None


class Count(Struct):
    """One row of a grouped count. Each query that returns it says what its fields hold."""

    name: str
    total: int
    some: int
    label: str | None


def _equal(filter: Struct, table: str) -> dict[str, object]:
    return {f"{table}.{name} =": getattr(filter, name) for name in filter.__struct_fields__}


def _numbered(ranges: Sequence[tuple[int, int]]) -> Values:
    return Values("number int, first int, stop int", [(n, *each) for n, each in enumerate(ranges)])


class Reports:
    """The queries for listings, counts and backlogs, run on one session."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._sql = session.sql

    def events(
        self, filter: EventFilter, after: int, before: int, limit: int, *, backwards: bool
    ) -> list[EventRow]:
        """Return the matching events strictly between two positions, in order of position."""
        span = {"e.position >": after, "e.position <": before}
        return self._events({**_equal(filter, "e"), **span}, "e.position", limit, backwards)

    def stream(
        self,
        filter: EventFilter,
        after: int = -1,
        before: int = NEVER,
        limit: int = 1,
        *,
        backwards: bool = False,
        positions: tuple[int, int] = (0, NEVER),
    ) -> list[EventRow]:
        """One stream's events strictly between two sequences, and between two positions."""
        low, high = positions
        # The "+ 0" stops the planner from using the index on position instead of the stream's
        # index.
        span = {"e.position + 0 >": low, "e.position + 0 <": high}
        span |= {"e.sequence >": after, "e.sequence <": before}
        return self._events({**_equal(filter, "e"), **span}, "e.sequence", limit, backwards)

    def _events(
        self, conditions: dict[str, object], order: str, limit: int, backwards: bool
    ) -> list[EventRow]:
        test, params = where(limit, conditions)
        direction = "DESC" if backwards else "ASC"
        rows = f"SELECT {EVENT} FROM stored_events e WHERE {test}"
        sql = f"{rows} ORDER BY {order} {direction} LIMIT $1"
        return [row.check() for row in self._sql.page(self._sql.fetch(EventRow, sql, params))]

    def events_with(self, stream: Address, texts: Collection[str]) -> list[EventRow]:
        """Return a stream's events in which some field equals one of `texts`, in any order."""
        has = f"EXISTS (SELECT 1 FROM v WHERE {self._sql.contains('e.payload', 'v.text')})"
        test = f"e.component = $1 AND e.key = $2 AND {has}"
        sql = f"SELECT {select(EventRow, 'e')} FROM stored_events e WHERE {test}"
        values = Values("text blob", [(pack(each),) for each in texts])
        return [row.check() for row in self._sql.fetch(EventRow, sql, stream, values)]

    def notices(self, filter: EventFilter, *, with_edits: bool = True) -> list[int]:
        """Return the positions of a stream's rejection notices and, if `with_edits`, of the audit
        events of its erasures and rewrites."""
        test, params = where(NEVER, _equal(filter, "e"))
        rows = f"SELECT position FROM stored_events e WHERE {test} AND sequence"
        edits = f" UNION ALL {rows} < 0" if with_edits else ""
        return sorted(self._sql.fetch(int, f"{rows} IS NULL{edits} LIMIT $1", params))

    def correlated_outcomes(self, correlation_id: str, limit: int) -> list[Outcome]:
        sql = f"{outcomes.OF_CORRELATION} ORDER BY at LIMIT $2"
        found = self._sql.fetch(Outcome, sql, [correlation_id, limit])
        return [row.check() for row in found]

    def queued_with(self, text: str, limit: int) -> list[Pending]:
        """Return the inbox's messages in which some field equals `text`, except dead letters.

        This scans the inbox, because an index would slow down the writing of every message.
        """
        return self._sql.fetch(
            Pending,
            "SELECT t.body, t.attempts, t.owner, t.note, (SELECT h.hold FROM inbox h WHERE "
            "h.component = t.component AND h.key = t.key ORDER BY h.id LIMIT 1) FROM inbox t "
            f"WHERE {self._sql.contains('t.body', '$1')} AND coalesce(t.hold, '') <> '{DEAD}' "
            "ORDER BY t.id LIMIT $2",
            [pack(text), limit],
        )

    def timers_with(self, text: str, limit: int) -> list[Pending]:
        """Return the messages of pending timers in which some field equals `text`."""
        test = f"due IS NOT NULL AND {self._sql.contains('body', '$1')}"
        sql = f"SELECT body FROM timers WHERE {test} LIMIT $2"
        return [Pending(body) for body in self._sql.fetch(bytes, sql, [pack(text), limit])]

    def refusals(
        self, address: Address, before: tuple[int, str] | None, limit: int
    ) -> list[Outcome]:
        """Return the commands that a root refused, newest first, from before an (at, id)."""
        wanted = {"o.key =": address.key, "o.component =": address.component}
        test, params = where(limit, {**wanted, "(o.at, o.id) <": before})
        rows = f"SELECT {select(Outcome, 'o')} FROM outcomes o WHERE o.status = '{REJECTED}'"
        sql = f"{rows} AND {test} ORDER BY o.at DESC, o.id DESC LIMIT $1"
        return [row.check() for row in self._sql.fetch(Outcome, sql, params)]

    def first_recorded(self, ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
        """For each range of positions, return the position and the time of its first event that was
        not imported, or zeros if it has none. A range does not include its last position."""
        first = (
            "SELECT e.position FROM stored_events e WHERE e.position >= v.first "
            f"AND e.position < v.stop AND e.hops <> {IMPORTED} ORDER BY e.position LIMIT 1"
        )
        found = f"(SELECT v.number, ({first}) AS position FROM v) f"
        return self._sql.fetch(
            tuple[int, int],
            f"SELECT coalesce(t.position, 0), coalesce(t.at, 0) FROM {found} "
            "LEFT JOIN stored_events t ON t.position = f.position ORDER BY f.number",
            values=_numbered(ranges),
        )

    def imported_in(self, ranges: Sequence[tuple[int, int]]) -> list[int]:
        """Count the imported events in each range of positions."""
        test = f"e.hops = {IMPORTED} AND e.position >= v.first AND e.position < v.stop"
        sql = f"SELECT (SELECT count(*) FROM stored_events e WHERE {test}) FROM v ORDER BY v.number"
        return self._sql.fetch(int, sql, values=_numbered(ranges))

    def imported_since(self, position: int, start: int, width: int) -> dict[int, int]:
        """Count the imported events from a position on by their own times, in intervals of `width`
        that are numbered from the time `start`."""
        test = f"hops = {IMPORTED} AND position >= $1 AND at >= $2"
        sql = f"SELECT (at - $2) / $3, count(*) FROM stored_events WHERE {test} GROUP BY 1"
        return dict(self._sql.fetch(tuple[int, int], sql, [position, start, width]))

    def streams(self, after: tuple[str, str], limit: int) -> list[StreamSize]:
        """Return the sizes of the streams that sort after the (key, component) `after`."""
        return self._sql.fetch(
            StreamSize,
            "SELECT key, component, count(*), max(sequence) FROM stored_events "
            "WHERE (key, component) > ($1, $2) AND sequence >= 0 GROUP BY key, component "
            "ORDER BY key, component LIMIT $3",
            [*after, limit],
        )

    def roots(self, component: str, heads: Cursor, after: str, limit: int) -> list[tuple[str, int]]:
        """List a component's roots past the key `after`, each with the number of events that it had
        when the partitions stood at `heads`. Roots that had none, or were erased, are left out."""
        head = self._sql.element("$4", "e.part")
        same = "t.key = e.key AND t.component = e.component"
        # The "+ 0" stops the planner from using the index on position instead of the stream's.
        earlier = f"stored_events t WHERE {same} AND t.sequence >= 0 AND t.position + 0 <= {head}"
        count = f"SELECT t.sequence + 1 FROM {earlier} ORDER BY t.sequence DESC LIMIT 1"
        return self._sql.fetch(
            tuple[str, int],
            f"SELECT e.key, ({count}) FROM stored_events e WHERE e.key > $1 AND e.component = $2 "
            f"AND e.sequence = 0 AND e.position + 0 <= {head} "
            f"AND coalesce((SELECT t.edition FROM editions t WHERE {same}), 0) >= 0 "
            "ORDER BY e.key LIMIT $3",
            [after, component, limit, list(heads)],
        )

    def snapshot_summaries(self, addresses: Sequence[Address]) -> list[SnapshotRow]:
        """Return these actors' snapshots, with large states left empty."""
        snapshots = self._sql.joined(SnapshotRow, SAME_ADDRESS)
        sql = f"SELECT {select(SnapshotRow, 't', paged=True)} FROM {snapshots}"
        return self._sql.fetch(SnapshotRow, sql, values=Values(ADDRESSES, addresses))

    def snapshots_without_events(self) -> list[SnapshotRow]:
        events = "stored_events WHERE key = s.key AND component = s.component AND sequence >= 0"
        rows = f"SELECT {select(SnapshotRow, 's', paged=True)} FROM snapshots s"
        return self._sql.fetch(SnapshotRow, f"{rows} WHERE NOT EXISTS (SELECT 1 FROM {events})")

    def count_until(self, address: Address, at: int) -> int:
        """Return how many events a stream had at the time `at`."""
        test = "component = $1 AND key = $2 AND sequence >= 0 AND at <= $3"
        sql = f"SELECT coalesce(max(sequence) + 1, 0) FROM stored_events WHERE {test}"
        return self._sql.fetch(int, sql, [*address, at])[0]

    def letters(
        self,
        filter: LetterFilter,
        ids: tuple[str, ...] | None,
        failed_before: int | None,
        after: str,
        limit: int,
    ) -> list[ListedLetter]:
        """Dead letters past the id `after`, oldest first."""
        span = {"l.id IN": ids, "l.id >": after, "l.last_failed <": failed_before}
        test, params = where(limit, {**_equal(filter, "l"), **span})
        return self._sql.fetch(
            ListedLetter,
            f"SELECT {select(LetterRow, 'l')}, CASE WHEN l.holds = 1 THEN (SELECT count(*) - 1 "
            "FROM inbox i WHERE i.component = l.component AND i.key = l.key) ELSE 0 END "
            f"FROM letters l WHERE {test} ORDER BY l.id LIMIT $1",
            params,
        )

    def holding(self, address: Address) -> list[LetterRow]:
        """Return the dead letter that holds a run's lane, as a list that is empty if none does."""
        test = "holds = 1 AND component = $1 AND domain = $1 AND root = $2"
        sql = f"SELECT {select(LetterRow, 'l')} FROM letters l WHERE {test}"
        return self._sql.fetch(LetterRow, sql, address)

    def letters_by_group(
        self, filter: LetterFilter, failed_before: int | None
    ) -> list[LetterCount]:
        """Count dead letters by group, message type and `holds`, starting with the oldest
        letter."""
        test, params = where(NEVER, {**_equal(filter, "l"), "l.last_failed <": failed_before})
        return self._sql.fetch(
            LetterCount,
            "SELECT group_id, count(*), min(first_failed), max(last_failed), min(id) AS oldest "
            f"FROM letters l WHERE {test} GROUP BY group_id, type, holds ORDER BY oldest LIMIT $1",
            params,
        )

    def letter_counts(self) -> list[Count]:
        """Count each domain's dead letters, as `total`."""
        return self._sql.fetch(Count, "SELECT domain, count(*), 0, NULL FROM letters GROUP BY 1")

    def holding_counts(self) -> list[Count]:
        """Count each component's dead letters that hold a lane, as `total`, with the id of the
        oldest as `label`."""
        sql = "SELECT component, count(*), 0, min(id) FROM letters WHERE holds = 1 GROUP BY 1"
        return self._sql.fetch(Count, sql)

    def running_attempts(self) -> list[Count]:
        """Count each workflow's running attempts, as `total`."""
        total = "CAST(sum(attempts) AS BIGINT)"
        sql = f"SELECT component, {total}, 0, NULL FROM holds WHERE attempts > 0 GROUP BY 1"
        return self._sql.fetch(Count, sql)

    def backlogs(self) -> list[Backlog]:
        for_code, is_failing = f"hold LIKE '{FOR_CODE}%'", "hold IS NULL AND note IS NOT NULL"
        return self._sql.fetch(
            Backlog,
            "SELECT component, count(*), "
            f"count(CASE WHEN {for_code} THEN 1 END), count(CASE WHEN {is_failing} THEN 1 END), "
            f"coalesce(max(CASE WHEN {for_code} THEN note END), "
            f"max(CASE WHEN {is_failing} THEN note END)) FROM inbox GROUP BY component",
        )

    def attempt_backlogs(self) -> list[Backlog]:
        """Count each workflow's attempts that are running or queued, as `messages`."""
        is_failing, is_limited = f"queue = '{DELAY}'", f"queue LIKE '{FOR_LIMIT}%'"
        rows = "SELECT component, attempts, queue, note FROM queued_runs"
        rows += " UNION ALL SELECT component, attempts, '', NULL FROM holds"
        return self._sql.fetch(
            Backlog,
            "SELECT component, CAST(sum(attempts) AS BIGINT), 0, "
            f"CAST(sum(CASE WHEN {is_failing} THEN attempts ELSE 0 END) AS BIGINT), "
            f"coalesce(max(CASE WHEN {is_failing} THEN note END), 'it waits for the limit ' || "
            f"substr(max(CASE WHEN {is_limited} THEN queue END), {len(FOR_LIMIT) + 1})) "
            f"FROM ({rows}) a GROUP BY component",
        )

    def work_of(self, components: Sequence[str]) -> list[int]:
        """Return how many messages, timers, dead letters and open runs these components have."""
        test = f"component IN ({placeholders(components)})"
        counts = [f"SELECT count(*) FROM {t} WHERE {test}" for t in ("inbox", "timers", "letters")]
        is_open = "status IN ('pending', 'running', 'compensating')"
        counts.append(f"SELECT count(*) FROM statuses WHERE {is_open} AND {test}")
        return [self._sql.fetch(int, sql, components)[0] for sql in counts]

    def permit_counts(self) -> list[Count]:
        """Count each limit's permits in use, as `total`, and its waiting attempts, as `some`."""
        return self._sql.fetch(
            Count,
            f"SELECT component, count(CASE WHEN state IN ('{GRANTED}', '{RUNNING}') THEN 1 END), "
            f"count(CASE WHEN state = '{WAITING}' THEN 1 END), NULL "
            "FROM permits GROUP BY component",
        )

    def permits_in_use(self, limit: Address) -> int:
        """Return how many permits of one key of a limit are granted or running."""
        test = f"component = $1 AND key = $2 AND state IN ('{GRANTED}', '{RUNNING}')"
        return self._sql.fetch(int, f"SELECT count(*) FROM permits WHERE {test}", limit)[0]

    def waits_for_permit(self, limit: Address, run: Address, ticket: int) -> bool:
        """Whether one key of a limit has put a run's request in its queue, and not granted it."""
        test = "component = $1 AND key = $2 AND job_component = $3 AND job_key = $4"
        params = *limit, *Requester(*run, ticket).stored()
        return self._sql.fetch(str, f"SELECT state FROM permits WHERE {test}", params) == [WAITING]

    def queued_events(self, component: str) -> int:
        """Return how many events wait in a subscriber's inbox."""
        sql = "SELECT count(position) FROM inbox WHERE component = $1"
        return self._sql.fetch(int, sql, [component])[0]

    def timer_counts(self, now: int) -> list[Count]:
        """Count each component's pending timers, as `total`, and its overdue timers, as `some`."""
        return self._sql.fetch(
            Count,
            "SELECT component, count(*), count(CASE WHEN due < $1 THEN 1 END), NULL FROM timers "
            "WHERE due IS NOT NULL GROUP BY component",
            [now],
        )

    def wait_counts(self, statuses: Sequence[str]) -> list[Count]:
        """Count each component's waiting instances, as `total`, by what they await, as `label`.

        `some` is the time at which the longest of these waits began, or 0 if that is unknown.
        """
        return self._sql.fetch(
            Count,
            f"SELECT s.component, count(*), min({SINCE}), {AWAITS} FROM {WITH_LETTERS} "
            f"WHERE s.status IN ({placeholders(statuses)}) AND {IS_WAITING} GROUP BY 1, 4",
            statuses,
        )

    def count_correlated(self, correlation_id: str) -> int:
        sql = "SELECT count(*) FROM stored_events WHERE correlation_id = $1"
        return self._sql.fetch(int, sql, [correlation_id])[0]

    def timers_of(self, component: str) -> list[TimerRow]:
        sql = f"SELECT {select(TimerRow, 't')} FROM timers t WHERE component = $1"
        return self._sql.fetch(TimerRow, sql, [component])

    def status_counts(self) -> list[Count]:
        """Count each component's instances, as `total`, by status, as `label`."""
        sql = "SELECT component, count(*), 0, status FROM statuses GROUP BY status, component"
        return self._sql.fetch(Count, sql)

    def lag(self, cursor: Cursor, components: Sequence[str] | None) -> int:
        """Count the events past a cursor: those of `components`, or of every component for None."""
        among = "" if components is None else f" AND t.component IN ({placeholders(components)})"
        match = f"t.part = v.part AND t.position > v.seen AND t.sequence IS NOT NULL{among}"
        sql = f"SELECT count(*) FROM {self._sql.joined(EventRow, match)}"
        values = Values("part int, seen int", list(enumerate(cursor)))
        return self._sql.fetch(int, sql, components or (), values)[0]

    def statuses(
        self,
        key: str | None,
        component: str | None,
        status: str | None,
        limit: int,
        after: tuple[str, str] | None = None,
    ) -> list[StatusRow]:
        """List statuses in order of key and component, starting after the pair `after`."""
        wanted = {"key =": key, "component =": component, "status =": status}
        test, params = where(limit, {**wanted, "(key, component) >": after})
        sql = (
            f"SELECT {select(StatusRow, 's')} FROM statuses s WHERE {test} ORDER BY key, component"
        )
        return self._sql.fetch(StatusRow, f"{sql} LIMIT $1", params)
