"""The audit events of erasures and rewrites.

Each is listed with its stream, and so reaches a projector after that stream's other events. It is
no part of the history: the sequence of a stream's first edit is -1, that of its second -2.
"""

from dataclasses import dataclass

from sagacity.codec.type_registry import TypeRegistry


@dataclass(frozen=True)
class Erased:
    """A stream was erased. A projector removes what it has of it."""

    domain: str
    root: str
    reason: str


@dataclass(frozen=True)
class Rewritten:
    """A stream's events were replaced. A projector mends what it made of the old ones."""

    domain: str
    root: str
    reason: str


EDITS = TypeRegistry("an edit", [(kind.__name__, kind) for kind in (Erased, Rewritten)])
