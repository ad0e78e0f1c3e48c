"""What the dispatcher reports to the logs, metrics and traces."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from sagacity.codec.packing import readable
from sagacity.errors import Rejected
from sagacity.journal.records import EventRow
from sagacity.model import COMMANDS, FOR_LIMIT, Message

Result = Literal["accepted", "rejected", "retried", "dead", "waiting", "postponed"]


class TurnReport(Struct, gc=False):
    """The result of one turn, or of one message of a job. Components have their stored names."""

    message: Message
    result: Result
    events: Sequence[EventRow] = ()
    error: BaseException | None = None
    span: Any = None
    attempts: int = 0
    """How many times the message has failed."""
    is_partial: bool = False
    """Whether more turns of the same group follow, which commit together with this turn."""

    def ends_command(self) -> bool:
        """Whether this report ends a command. That is true once, however many attempts it took."""
        if self.message.kind not in COMMANDS:
            return False
        if self.result == "dead":
            # A refused `tell` is reported as rejected, and then again as a dead letter.
            return not isinstance(self.error, Rejected)
        return self.result in ("accepted", "rejected")


def awaited(row: EventRow) -> tuple[str, str] | None:
    """If this event begins a wait of a workflow run, return the wait's kind and its step's key."""
    if row.type not in ("StepStarted", "CompensationStarted", "WaitingFor", "AttemptQueued"):
        return None
    data = readable(row.payload)
    if row.type == "AttemptQueued":
        return ("limit", data["step"]) if data["queue"].startswith(FOR_LIMIT) else None
    return "retry" if data.get("attempt", 1) > 1 else data.get("kind", "step"), data["step"]


class ErrorReport(TurnReport, gc=True):
    """A report that holds an error. The error's traceback can refer back to the report, so unlike a
    `TurnReport` it must be tracked by the garbage collector."""


class BatchReport(Struct):
    """The turns of a committed batch, and the batch's timings."""

    turns: list[TurnReport]
    now: int
    write_started: float
    """When the batch's last write and its commit began, by `time.perf_counter`."""
    committed: float
    started: float
    """The `time.perf_counter` at which the store's clock read `now`."""


class Vitals(Struct):
    """The figures that a dispatcher can give for the gauges without any I/O."""

    versions: list[int]
    """The partitions' versions, which change with every commit to the store by any process."""
    live_actors: int
    mailbox_depth: int
