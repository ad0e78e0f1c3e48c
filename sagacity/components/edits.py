"""The audit events that record an edit: the erasure or the rewrite of a stream.

An audit event is stored under the stream that was edited, so a projector receives it after that
stream's other events. It is not part of the stream's history, so its sequence is negative: -1 for
the stream's first edit, -2 for the second, and so on.

An edit leaves a projector out of date if the projector has no handler for it. Each durable
projector lists such edits in the store, so a process that lacks its code can mark it too.
"""

import json
from dataclasses import dataclass

from sagacity.codec.type_registry import TypeRegistry
from sagacity.journal.queries import Session
from sagacity.journal.records import ProjectorRow


@dataclass(frozen=True)
class Erased:
    """Tells a projector that a stream was erased, so that it can delete its copy of the data."""

    domain: str
    root: str
    reason: str


@dataclass(frozen=True)
class Rewritten:
    """Tells a projector that a stream's events were replaced, so that it can correct its data."""

    domain: str
    root: str
    reason: str


EDITS = TypeRegistry("an edit", [(kind.__name__, kind) for kind in (Erased, Rewritten)])

_UNLISTED = "null"
"""Stands for the list of unhandled edits of a projector that has not yet stored its list."""


def edit_name(component: str, type: str) -> str:
    """Name one kind of edit of a component's streams, as in "account/Erased"."""
    return f"{component}/{type}"


def missing(session: Session, edit: str) -> list[ProjectorRow]:
    """Return a row for each durable projector that does not handle `edit`, marked as missed.

    A projector whose code has not opened the store since the migration to format 3 has listed
    nothing, so it is taken to handle no edit.
    """
    durable = {row.stored_name for row in session.components() if row.kind == "projector"}
    lists = dict.fromkeys(sorted(durable & session.cursors().keys()), _UNLISTED)
    lists |= {name: row.unhandled for name, row in session.projectors().items()}
    return [
        ProjectorRow(name, unhandled, edit)
        for name, unhandled in lists.items()
        if unhandled == _UNLISTED or edit in json.loads(unhandled)
    ]
