"""The SQL that lists runs by their state, their metadata, their times and what they wait for.

`matching_runs` reads one index in order, and tests the filter's other conditions row by row.
"""

import hashlib
from collections.abc import Mapping

from msgspec import Struct

from sagacity.journal.queries import Session
from sagacity.journal.records import LabelRow, StatusRow
from sagacity.journal.schema import IS_OVER
from sagacity.journal.sql import select, where
from sagacity.metadata import unpacked
from sagacity.model import FOR_LIMIT, NEVER

Bounds = tuple[int, int]
"""A span of time, from its first moment up to but not including its last."""
ALWAYS = 0, NEVER
_SAMPLE = 10_000
"""How many of a label's runs are counted at most, to find the rarest of several labels."""

# A run's status row shows neither its dead letters nor that a step waits for a permit, so listings
# and counts read those from their own tables. A dead letter goes before any other wait.
WITH_LETTERS = (
    "statuses s LEFT JOIN (SELECT domain, root, min(first_failed) AS since FROM letters "
    "WHERE domain IN (SELECT stored_name FROM components WHERE kind = 'workflow') "
    "AND component = domain GROUP BY domain, root) d ON d.root = s.key AND d.domain = s.component"
)
_AWAITS_PERMIT = (
    "(SELECT 1 FROM queued_runs q WHERE q.key = s.key AND q.component = s.component "
    f"AND q.queue LIKE '{FOR_LIMIT}%' LIMIT 1) = 1"
)
AWAITS = (
    "CASE WHEN d.root IS NOT NULL THEN 'dead letter' WHEN s.awaits <> 'step' THEN s.awaits "
    f"WHEN {_AWAITS_PERMIT} THEN 'limit' ELSE s.awaits END"
)
SINCE = "coalesce(d.since, s.since, 0)"
IS_WAITING = "(s.awaits IS NOT NULL OR d.root IS NOT NULL)"


class RunFilter(Struct, frozen=True):
    """The conditions that listed runs must meet. None matches any run."""

    key: str | None = None
    component: str | None = None
    status: str | None = None
    labels: tuple[bytes, ...] = ()
    started: Bounds | None = None
    ended: Bounds | None = None
    is_cancelled: bool | None = None

    @property
    def time(self) -> str | None:
        """The field of `StatusRow` by which the runs are ordered, or None for their ids."""
        if self.labels or self.started or self.is_cancelled is not None:
            return "started"
        return "since" if self.ended else None

    def cursor_after(self, row: StatusRow) -> tuple[int, str, str]:
        return getattr(row, self.time) if self.time else 0, row.key, row.component


def labels_of(metadata: Mapping[str, str]) -> tuple[bytes, ...]:
    """Return a digest of each name and value. An index of digests is small, and holds no text."""
    pairs = (f"{len(name)} {name}{value}".encode() for name, value in metadata.items())
    return tuple(hashlib.blake2b(pair, digest_size=16).digest() for pair in pairs)


def label_rows(run: StatusRow) -> list[LabelRow]:
    labels = labels_of(unpacked(run.metadata))
    return [LabelRow(label, run.started, run.key, run.component) for label in labels]


def matching_runs(
    session: Session, filter: RunFilter, after: tuple[int, str, str] | None, limit: int
) -> list[StatusRow]:
    """List the runs that match, in the filter's order, after a cursor that the filter gave."""
    labels = [*filter.labels]
    if len(labels) > 1:
        sample = f"SELECT 1 FROM run_labels WHERE label = $1 LIMIT {_SAMPLE}"
        count = f"SELECT count(*) FROM ({sample}) n"
        labels.sort(key=lambda label: session.sql.fetch(int, count, [label])[0])
    source, index, fixed = "statuses s", "s", []
    if labels:
        source, index = "run_labels l CROSS JOIN statuses s", "l"
        fixed.append("s.key = l.key AND s.component = l.component")
    if filter.ended:
        fixed.append(IS_OVER)
    if filter.is_cancelled is not None:
        fixed.append(f"s.is_cancelled = {filter.is_cancelled:d}")

    # The operators `|| ''` and `+ 0` keep the planner from choosing another index.
    order, other = f"{index}.key, {index}.component", " || ''" if filter.time else ""
    wanted: dict[str, object] = {
        "s.key =": filter.key,
        f"s.component{other} =": filter.component,
        f"s.status{other} =": filter.status,
    }
    if filter.time is None:
        wanted[f"({order}) >"] = after and after[1:]
    else:
        low, high = (filter.started if filter.time == "started" else filter.ended) or ALWAYS
        order = f"{index}.{filter.time}, {order}"
        wanted[f"({order}) >"] = max(after or (0, "", ""), (low, "", ""))
        wanted[f"{index}.{filter.time} <"] = high
    if filter.ended and filter.time != "since":
        wanted["s.since + 0 >="], wanted["s.since + 0 <"] = filter.ended
    if labels:
        wanted["l.label ="] = labels[0]
    test, params = where(limit, wanted)
    fixed += [_has_label(label, index, params) for label in labels[1:]]
    rows = f"SELECT {select(StatusRow, 's')} FROM {source} WHERE {' AND '.join([test, *fixed])}"
    return session.sql.fetch(StatusRow, f"{rows} ORDER BY {order} LIMIT $1", params)


def waiting_runs(
    session: Session,
    filter: RunFilter,
    statuses: tuple[str, ...],
    awaits: str | None,
    after: tuple[int, str, str] | None,
    limit: int,
) -> list[StatusRow]:
    """List the waiting runs that match and have one of `statuses`, the longest wait first.

    `after` is the (since, key, component) of the last run of the page before.
    """
    order, fixed = f"{SINCE}, s.key, s.component", [IS_WAITING]
    wanted: dict[str, object] = {
        "s.status IN": statuses,
        "s.status || '' =": filter.status,
        "s.component =": filter.component,
        f"{AWAITS} =": awaits,
        f"({order}) >": after,
    }
    if filter.status is not None:
        fixed.clear()  # A caller who names a state gets all of its runs.
    if filter.is_cancelled is not None:
        fixed.append(f"s.is_cancelled = {filter.is_cancelled:d}")
    if filter.started:
        wanted["s.started + 0 >="], wanted["s.started + 0 <"] = filter.started
    if filter.ended:
        wanted["s.since + 0 >="], wanted["s.since + 0 <"] = filter.ended
        fixed.append(IS_OVER)
    test, params = where(limit, wanted)
    fixed += [_has_label(label, "s", params) for label in filter.labels]
    columns = (
        f"s.key, s.component, s.status, {AWAITS}, {SINCE}, s.started, s.is_cancelled, s.metadata"
    )
    rows = f"SELECT {columns} FROM {WITH_LETTERS} WHERE {' AND '.join([test, *fixed])}"
    return session.sql.fetch(StatusRow, f"{rows} ORDER BY {order} LIMIT $1", params)


def _has_label(label: bytes, run: str, params: list[object]) -> str:
    """Return the condition that the run in the table `run` has a label, which joins `params`."""
    params.append(label)
    same = f"(o.started, o.key, o.component) = ({run}.started, {run}.key, {run}.component)"
    return f"(SELECT 1 FROM run_labels o WHERE o.label = ${len(params)} AND {same}) = 1"
