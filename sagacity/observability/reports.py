"""What the dispatcher tells observers about a committed batch."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from sagacity.model import Message

Result = Literal["accepted", "rejected", "retried", "dead", "waiting"]


class TurnReport(Struct):
    """One turn, or one message of a job. Component names are the stored ones."""

    message: Message
    result: Result
    events: Sequence[Any] = ()
    """The `EventRow`s that it appended."""
    next_sequence: int = 0
    reply: Any = None
    error: BaseException | None = None
    span: Any = None


class BatchReport(Struct):
    turns: list[TurnReport]
    now: int
    write_started: float
    """When the last write and the commit began, by `time.perf_counter`."""
    committed: float
    live_actors: int
    mailbox_depth: int
