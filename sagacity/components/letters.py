"""Turning a failure into text, and a failed message into the row of a dead letter."""

import traceback

from msgspec.structs import replace

from sagacity import limits
from sagacity.components.protocols import Behavior
from sagacity.components.turn import Parked
from sagacity.errors import Rejected
from sagacity.journal.causes import group_of
from sagacity.journal.records import LetterRow, encode_message
from sagacity.model import ASK, TELL


def describe(error: BaseException) -> tuple[str, str]:
    """An error's line and its traceback, fit to store whatever its text holds."""
    summary = traceback.TracebackException.from_exception(error)
    name, text = type(error).__name__, str(summary)
    if isinstance(error, Rejected):
        name = f"Rejected ({error.code})"
    return (
        limits.storable_text(f"{name}: {text}" if text else name),
        limits.storable_text("".join(summary.format()), limits.TRACEBACK_CHARACTERS),
    )


def letter(
    behavior: Behavior, part: int, parked: Parked, id: str, now: int, holds: bool
) -> LetterRow:
    message = parked.message
    # Nobody waits for a replay's answer, and it starts with all of its hops.
    kind = TELL if message.kind == ASK else message.kind
    fresh = replace(message, kind=kind, hops=0)
    row = LetterRow(
        id,
        part,
        *behavior.subject(message),
        behavior.stored,
        message.key,
        message.id,
        message.type,
        message.correlation_id,
        int(holds),
        parked.error,
        parked.traceback,
        max(parked.attempts, 1),
        parked.first_failed or now,
        now,
        encode_message(fresh),
    )
    row.group_id = group_of(row)
    return row
