"""The SQL of the items that steps and bodies emit.

A run's items are numbered from 1, under the lock of the run's partition. The run's row in
`item_heads` has the last position, and the partition's version when that item was stored. So a
reader finds the runs that have new items without asking about each run that it follows.
"""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from sagacity.journal.queries import ADDRESSES, EDITION, SAME_ADDRESS, Session
from sagacity.journal.records import EmissionRow, EventRow, Heads, ItemHeadRow, ItemRow
from sagacity.journal.sql import Values, placeholders, select
from sagacity.model import Address

_LAST_POSITION = f"SELECT t.position FROM item_heads t WHERE {SAME_ADDRESS}"


class Standing(Struct, gc=False):
    """A run's status and the position of its last item, as of one instant."""

    component: str
    key: str
    status: str | None
    last_position: int
    edition: int
    """Negative if the run was erased or has expired."""


def standings(session: Session, runs: Sequence[Address]) -> dict[Address, Standing]:
    status, final = (
        f"SELECT t.status FROM {name} t WHERE {SAME_ADDRESS}" for name in ("statuses", "editions")
    )
    sql = (
        f"SELECT v.component, v.key, coalesce(({status}), ({final})), "
        f"coalesce(({_LAST_POSITION}), 0), coalesce(({EDITION}), 0) FROM v"
    )
    rows = session.sql.fetch(Standing, sql, values=Values(ADDRESSES, runs))
    return {Address(row.component, row.key): row for row in rows}


def append(
    session: Session, heads: Heads, rows: Sequence[ItemRow], parts: Mapping[Address, int]
) -> None:
    """Store items, which are in order of position within each run. `parts` has the runs'
    partitions."""
    lasts = []
    session.sql.add(rows)
    for (component, key), last in {(row.component, row.key): row.position for row in rows}.items():
        part = parts[Address(component, key)]
        lasts.append(ItemHeadRow(component, key, part, heads.versions[part] + 1, last))
    session.sql.put(lasts)


def append_from_bodies(
    session: Session, heads: Heads, emissions: Sequence[EmissionRow], events: Sequence[EventRow]
) -> None:
    """Store the values that bodies have emitted. `events` are those of the same turns."""
    parts, rows = {Address(each.component, each.key): each.part for each in events}, []
    found = standings(session, [*{Address(each.component, each.key) for each in emissions}])
    for each in emissions:
        standing = found[run := Address(each.component, each.key)]
        for value in each.values:
            standing.last_position += 1
            rows.append(ItemRow(*run, standing.last_position, -1, "", 0, value))
    append(session, heads, rows, parts)


def count_since(session: Session, run: Address, ticket: int, first: int) -> int:
    """Count the items of one attempt from the position `first` on."""
    test = "component = $1 AND key = $2 AND position >= $3 AND ticket = $4"
    sql = f"SELECT count(*) FROM items WHERE {test}"
    return session.sql.fetch(int, sql, [*run, first, ticket])[0]


def following(
    session: Session, positions: Mapping[Address, int], limit: int
) -> dict[Address, list[ItemRow]]:
    """Return up to `limit` items of each run, after a position. Large values are left out, for
    `Connection.page` to read."""
    match = f"{SAME_ADDRESS} AND t.position > v.seen"
    rows = session.sql.first_rows(ItemRow, match, "t.position", limit)
    sql = f"SELECT {select(ItemRow, 'i', paged=True)} FROM {rows}"
    values = Values(f"{ADDRESSES}, seen int", [(*run, seen) for run, seen in positions.items()])
    found: dict[tuple[str, str], list[ItemRow]] = {run: [] for run in positions}
    for row in session.sql.fetch(ItemRow, sql, values=values):
        found[row.component, row.key].append(row)
    return {run: sorted(found[run], key=lambda row: row.position) for run in positions}


def changed_runs(
    session: Session, seen: Heads, heads: Heads, workflows: Collection[str]
) -> list[Address]:
    """Return the runs of these workflows that have had an item or an event since `seen`."""
    parts = [
        (part, version, seen.positions[part])
        for part, version in enumerate(seen.versions)
        if version != heads.versions[part]
    ]
    if not parts:
        return []
    among = f"t.component || '' IN ({placeholders([*workflows])})"  # No index is to serve this.
    items = session.sql.joined(ItemHeadRow, "t.part = v.part AND t.version > v.version")
    events = session.sql.joined(EventRow, "t.part = v.part AND t.position > v.seen")
    sql = " UNION ".join(
        f"SELECT t.component, t.key FROM {rows} WHERE {among}" for rows in (items, events)
    )
    values = Values("part int, version int, seen int", parts)
    return sorted(
        Address(*run) for run in session.sql.fetch(tuple[str, str], sql, [*workflows], values)
    )


def forget_runs(session: Session, runs: Sequence[Address]) -> None:
    """Delete the items and the last positions of runs that are erased or have expired."""
    for run, standing in standings(session, runs).items():
        for table in ("items", "item_heads") if standing.last_position else ():
            session.sql.run(f"DELETE FROM {table} WHERE component = $1 AND key = $2", run)
