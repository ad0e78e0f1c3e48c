"""Builds the row of a dead letter, and the text that describes its error."""

import traceback

from msgspec.structs import replace

from sagacity import limits
from sagacity.components.protocols import Behavior
from sagacity.components.refusals import as_refusal, members_of
from sagacity.components.turn import Parked
from sagacity.journal.causes import group_of
from sagacity.journal.error_sites import StoredError, encode_site, site_of
from sagacity.journal.records import LetterRow, encode_message
from sagacity.model import ASK, TELL
from sagacity.observability.refusal_texts import code_of, text_of


def describe(error: BaseException) -> StoredError:
    """Return an error's one-line summary, its printed traceback, and where it was raised.

    All are shortened and escaped for storage.
    """
    captured = traceback.TracebackException.from_exception(error)
    return StoredError(
        summarize(error),
        limits.storable_text("".join(captured.format()), limits.TRACEBACK_CHARACTERS),
        site_of(type(error).__name__, captured.stack),
    )


def summarize(error: BaseException) -> str:
    """Return an error's one-line summary, shortened and escaped for storage."""
    return limits.storable_text(_summary(error))


def _summary(error: BaseException) -> str:
    """Return an error's class and text. For an exception group, add those of its members."""
    if (refusal := as_refusal(error)) is not None:
        name, text = f"Rejected ({code_of(refusal)})", text_of(refusal)
    else:
        name = type(error).__name__
        text = str(traceback.TracebackException(type(error), error, None, limit=0))
        if isinstance(error, BaseExceptionGroup):
            text += ": " + "; ".join(dict.fromkeys(map(_summary, members_of(error))))
    return f"{name}: {text}" if text else name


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
        site=encode_site(parked.site),
        attempts=max(parked.attempts, 1),
        first_failed=parked.first_failed or now,
        last_failed=now,
        body=encode_message(fresh),
    )
    row.group_id = group_of(row)
    return row
