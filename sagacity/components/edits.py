"""The audit events that record an edit: the erasure or the rewrite of a stream.

An audit event is stored under the stream that was edited, so a projector receives it after that
stream's other events. It is not part of the stream's history, so its sequence is negative: -1 for
the stream's first edit, -2 for the second, and so on.
"""

from dataclasses import dataclass

from sagacity.codec.type_registry import TypeRegistry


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
