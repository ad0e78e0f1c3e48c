"""Listing which events were committed between two readings of the partitions' heads."""

from msgspec import Struct

from sagacity.journal.queries import Session
from sagacity.journal.records import Cursor, EventRow
from sagacity.journal.sql import Values


class NewEvent(Struct, gc=False):
    """An event's position, and the columns by which a follower may select the event."""

    position: int
    component: str
    key: str
    correlation_id: str
    type: str


def new_events(session: Session, cursor: Cursor, heads: Cursor, limit: int) -> list[NewEvent]:
    """Return up to `limit` of the events past `cursor` and up to `heads`, in any order."""
    spans = [(part, seen, heads[part]) for part, seen in enumerate(cursor) if seen < heads[part]]
    if not spans:
        return []
    in_span = "t.part = v.part AND t.position > v.seen AND t.position <= v.head"
    # Without the casts, a value that damage has turned into a blob would fail the whole query.
    texts = ", ".join(f"CAST(t.{name} AS TEXT)" for name in NewEvent.__struct_fields__[1:])
    sql = f"SELECT t.position, {texts} FROM {session.sql.joined(EventRow, in_span)} LIMIT $1"
    return session.sql.fetch(NewEvent, sql, [limit], Values("part int, seen int, head int", spans))
