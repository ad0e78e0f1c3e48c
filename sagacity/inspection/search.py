"""Searching everything in a store for a text. Nothing here writes."""

import base64
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any
from urllib.parse import quote_plus

from msgspec.structs import astuple

from sagacity.codec.packing import readable
from sagacity.journal.queries import Session
from sagacity.journal.records import (
    QUEUES,
    WHOLE_ROWS,
    EditionRow,
    EventRow,
    InboxRow,
    ItemRow,
    JournalRow,
    LetterRow,
    Outcome,
    ReplyRow,
    SnapshotRow,
    StatusRow,
    TimerRow,
    readable_message,
)
from sagacity.model import Address

_ROW_LABELS: dict[type, str] = {
    EventRow: "event",
    Outcome: "command",
    InboxRow: "message",
    TimerRow: "timer",
    LetterRow: "dead letter",
    SnapshotRow: "snapshot",
    StatusRow: "run",
    ReplyRow: "reply",
    ItemRow: "item",
    EditionRow: "id",
}


@dataclass(frozen=True)
class Finding:
    """A count of the rows of one stream, kind and type that contain the text."""

    domain: str
    root: str
    place: str
    """The kind of row, such as "event", "timer" or "dead letter"."""
    type: str | None
    count: int


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def find(session: Session, text: str, advance: Callable[[int], None]) -> list[Finding]:
    """Search every column of every table for a text, ignoring case.

    `advance` is called with the number of rows in each page that has been searched.
    """
    if not (text := text.strip()):
        raise ValueError("there is no text to find")
    # Search for the text's escaped forms too: metadata is stored as JSON, trace baggage is
    # URL-encoded, and an error may quote the `repr` of a value.
    forms = (
        text,
        json.dumps(text, ensure_ascii=False)[1:-1],
        json.dumps(text)[1:-1],
        repr(text)[1:-1],
        quote_plus(text),
    )
    matches = re.compile("|".join(re.escape(_folded(each)) for each in forms)).search
    components = session.components()
    names = {row.stored_name: row.name for row in components if row.current}
    kinds = {row.stored_name: row.kind for row in components}
    counts: Counter[tuple[str, str, str, str | None]] = Counter()
    for kind, table in WHOLE_ROWS.items():
        for page in session.rows(kind):
            for row in chain.from_iterable(map(_parts, page)):
                if matches(_folded("\0".join(_texts(row)))):
                    (component, root), label, type = _where(
                        row, _ROW_LABELS.get(row.__class__, table)
                    )
                    domain = names.get(component, component)
                    if kinds.get(component) == "steps":
                        domain, root = domain.removesuffix("/steps"), root.rpartition("/")[0]
                    counts[domain, root, label, type] += 1
            advance(len(page))
    return [Finding(*key, count) for key, count in sorted(counts.items(), key=repr)]


def _parts(row: Any) -> Iterator[Any]:
    """Split a row that holds both an event and its command in two. Yield any other row as it is."""
    if not isinstance(row, JournalRow):
        yield row
        return
    yield EventRow(*astuple(row)[: len(EventRow.__struct_fields__)])
    if row.command_type is not None:
        yield Outcome(
            id=row.causation_id,
            component=row.component,
            key=row.key,
            type=row.command_type,
            payload=row.command or b"",
            correlation_id=row.correlation_id,
            cause=row.command_cause,
            at=0,
            status="",
            first_sequence=0,
            next_sequence=0,
            issuer=row.command_issuer,
        )


def _texts(row: Any) -> Iterator[str]:
    for cell in astuple(row):
        if isinstance(cell, str | bytes):
            yield cell if isinstance(cell, str) else cell.decode(errors="replace")
    if isinstance(row, Outcome) and row.refusal:
        with suppress(ValueError, KeyError):
            for payload in json.loads(row.refusal)["attributes"].values():
                yield base64.b64decode(payload).decode(errors="replace")


def _where(row: Any, label: str) -> tuple[Address, str, str | None]:
    """Return the stream, the label and the message type under which to list a row.

    A row that copies another stream's data is listed under that stream, whose erasure removes it.
    """
    address, type = (
        Address(getattr(row, "component", ""), getattr(row, "key", "")),
        getattr(row, "type", None),
    )
    if isinstance(row, LetterRow):
        return Address(row.domain, row.root), label, type
    if isinstance(row, InboxRow | TimerRow):
        message = readable_message(address.component, address.key, row.body)
        return message.source.address if message.source else address, label, message.type
    if address.component == QUEUES and isinstance(row, EventRow | Outcome):
        return (
            Address(row.key, (readable(row.payload) or {}).get("root", "")),
            "resolved letter",
            type,
        )
    return address, label, type
