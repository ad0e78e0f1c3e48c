"""Finds the cause of a dead letter, so that letters with the same cause can be grouped.

The error's text is not part of the cause, because that text often contains an id.
"""

import hashlib
import re
from typing import Literal, NamedTuple

from sagacity.codec.packing import readable
from sagacity.journal.error_sites import decode_site
from sagacity.journal.records import LetterRow, readable_message
from sagacity.model import SIGNAL

_BRANCH_AND_COUNT = re.compile(r"^(.*/|\d+\.)|#\d+$")
_OF_STEPS = (
    *("FailedStep", "FailedCompensation", "FailedCleanUp"),
    *("LateSuccess", "LateError", "StillRunning"),
)
"""The types of the dead letters that a run files about one of its operations."""


class Cause(NamedTuple):
    """The type of error that made a dead letter, and where it was raised."""

    error_type: str
    location: str
    """The last line of the application's code that the error passed through. For a letter with no
    traceback, the name of the workflow step that failed."""


class FailedOperation(NamedTuple):
    """The operation of a run that a dead letter is about."""

    key: str
    phase: Literal["action", "compensation"]

    @property
    def name(self) -> str:
        """The operation's name, which is the same in every branch and at every repetition."""
        return _BRANCH_AND_COUNT.sub("", self.key)


def cause_of(letter: LetterRow) -> Cause:
    if site := decode_site(letter.site):
        return Cause(site.error_type, site.location)
    # Nothing was raised. A workflow run filed this letter, and began its error with the step's key.
    step = re.match(r"(.*?)(: | succeeded after)", letter.error)
    return Cause(letter.type, _BRANCH_AND_COUNT.sub("", step[1]) if step else "")


def operation_of(letter: LetterRow) -> FailedOperation | None:
    """Return the operation about which a run filed a dead letter, or None for any other letter."""
    if letter.type not in _OF_STEPS:
        return None
    message = readable_message(letter.component, letter.key, letter.body)
    data = readable(message.payload) if message.kind == SIGNAL else None
    if not (isinstance(data, dict) and (key := data.get("step"))):
        return None
    is_undo = letter.type == "FailedCompensation" or letter.error.startswith(f"undoing {key}: ")
    return FailedOperation(key, "compensation" if is_undo else "action")


def group_of(letter: LetterRow) -> str:
    """Return the id that the dead letters share which have this letter's component and cause and,
    if a run filed it, the same step and phase."""
    parts = [letter.component, *cause_of(letter)]
    if operation := operation_of(letter):
        parts += [operation.name, operation.phase]
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=6).hexdigest()
