"""Finds the cause of a dead letter, so that letters with the same cause can be grouped.

The error's text is not part of the cause, because that text often contains an id.
"""

import hashlib
import re
from typing import Literal, NamedTuple

from sagacity.codec.packing import readable
from sagacity.journal.records import LetterRow, readable_message
from sagacity.model import SIGNAL

_CHAINED = re.compile(r"\n\n(?:The above exception was|During handling of the above).*:\n\n")
_STACK = re.compile(r"(?:.*Traceback \(most recent call last\):\n(?:(?:  \| )?  [^|].*\n)*)?")
_FRAME = re.compile(
    r'^[ |]+File "(.*)", line (\d+), in (\S+)$(?:\n(?:  \| )?    (.*))?', re.MULTILINE
)
_ERROR_TYPE = re.compile(r"(?:  \| )?(?:[\w<>]+\.)*(\w+)")
_OURS_OR_STANDARD = re.compile(r"/sagacity/|/(Lib|lib/python[\d.t]+)/(?!.*-packages/)|^<")
_PACKAGE = re.compile(r".*-packages/[^/]+")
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


class Frame(NamedTuple):
    """One entry of a printed traceback."""

    path: str
    line: str
    function: str
    source: str


def cause_of(letter: LetterRow) -> Cause:
    # A workflow run filed this letter, and began its error with the step's key.
    if not letter.traceback:
        step = re.match(r"(.*?)(: | succeeded after)", letter.error)
        return Cause(letter.type, _BRANCH_AND_COUNT.sub("", step[1]) if step else "")
    frames, error = parse_traceback(letter.traceback)
    named, location = _ERROR_TYPE.match(error), ""
    for path, line, function, _ in (application_frames(frames) or frames)[-1:]:
        # Use only the file's name, because its folder may differ between deployments.
        location = f"{path.rpartition('/')[2]}:{line} in {function}"
    return Cause(named[1] if named else letter.type, location)


def parse_traceback(traceback: str) -> tuple[list[Frame], str]:
    """Return the frames of a traceback's last error, outermost first, and the text after them."""
    last = _CHAINED.split(traceback)[-1]
    stack = "".join(_STACK.findall(last)[:1])
    frames = [Frame(path.replace("\\", "/"), *rest) for path, *rest in _FRAME.findall(stack)]
    return frames, last[len(stack) :]


def application_frames(frames: list[Frame]) -> list[Frame]:
    """Return the frames that belong to the application.

    They are the frames outside Sagacity, the standard library and installed packages. If there are
    none, the application is taken to be the installed package that was called first.
    """
    called = [each for each in frames if not _OURS_OR_STANDARD.search(each.path)]
    packages = [found[0] if (found := _PACKAGE.match(each.path)) else "" for each in called]
    own = "" if "" in packages else "".join(packages[:1])
    return [each for each, package in zip(called, packages, strict=True) if package == own]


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
