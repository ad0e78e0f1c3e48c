"""Builds the row of a dead letter, and the text that describes its error."""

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
    """Return an error's one-line summary and its traceback, shortened and escaped for storage."""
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
    """Build the dead-letter row for a failed message.

    With `holds`, the later messages of its lane wait until the dead letter is resolved.
    """
    message = parked.message
    # The message is stored as an operator's replay will send it. No caller waits for that answer,
    # so an ask becomes a tell, and the count of hops starts again from zero.
    kind = TELL if message.kind == ASK else message.kind
    fresh = replace(message, kind=kind, hops=0)
    subject = behavior.subject(message)
    row = LetterRow(
        id=id,
        part=part,
        domain=subject.component,
        root=subject.key,
        component=behavior.stored,
        key=message.key,
        message_id=message.id,
        type=message.type,
        correlation_id=message.correlation_id,
        holds=int(holds),
        error=parked.error,
        traceback=parked.traceback,
        attempts=max(parked.attempts, 1),
        first_failed=parked.first_failed or now,
        last_failed=now,
        body=encode_message(fresh),
    )
    row.group_id = group_of(row)
    return row
