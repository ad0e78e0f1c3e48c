"""The SQL that lists runs by their state, their metadata and their times.

Each listing reads one index in order, and tests the filter's other conditions row by row.
"""

import hashlib
from collections.abc import Mapping

from msgspec import Struct

from sagacity.journal.queries import Session
from sagacity.journal.records import LabelRow, StatusRow
from sagacity.journal.schema import IS_OVER
from sagacity.journal.sql import select, where
from sagacity.metadata import unpacked
from sagacity.model import NEVER

Bounds = tuple[int, int]
"""A span of time, from its first moment up to but not including its last."""
ALWAYS = 0, NEVER
_SAMPLE = 10_000
"""How many of a label's runs are counted at most, to find the rarest of several labels."""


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
    for label in labels[1:]:
        params.append(label)
        same = "(o.started, o.key, o.component) = (l.started, l.key, l.component)"
        fixed.append(f"(SELECT 1 FROM run_labels o WHERE o.label = ${len(params)} AND {same}) = 1")
    rows = f"SELECT {select(StatusRow, 's')} FROM {source} WHERE {' AND '.join([test, *fixed])}"
    return session.sql.fetch(StatusRow, f"{rows} ORDER BY {order} LIMIT $1", params)
