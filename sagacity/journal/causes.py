"""Finds the cause of a dead letter, so that letters with the same cause can be grouped.

The error's text is not part of the cause, because that text often contains an id.
"""

import hashlib
import re
from typing import NamedTuple

from sagacity.journal.records import LetterRow

_CHAINED = re.compile(r"\n\n(?:The above exception was|During handling of the above).*:\n\n")
_STACK = re.compile(r"(?:.*Traceback \(most recent call last\):\n(?:(?:  \| )?  [^|].*\n)*)?")
_FRAME = re.compile(r'^[ |]+File "(.*)", line (\d+), in (\S+)$', re.MULTILINE)
_ERROR_TYPE = re.compile(r"(?:  \| )?(?:[\w<>]+\.)*(\w+)")
_OURS_OR_STANDARD = re.compile(r"/sagacity/|/(Lib|lib/python[\d.t]+)/(?!.*-packages/)|^<")
_PACKAGE = re.compile(r".*-packages/[^/]+")
_BRANCH_AND_COUNT = re.compile(r"gather(#\d+)?\.\d+/|#\d+")


class Cause(NamedTuple):
    """The type of error that made a dead letter, and where it was raised."""

    error_type: str
    location: str
    """The last line of the application's code that the error passed through. For a letter with no
    traceback, the name of the workflow step that failed."""


class _Frame(NamedTuple):
    """One entry of a printed traceback."""

    path: str
    line: str
    function: str


def cause_of(letter: LetterRow) -> Cause:
    # A workflow run filed this letter, and began its error with the step's key.
    if not letter.traceback:
        step = re.match(r"(.*?)(: | succeeded after)", letter.error)
        return Cause(letter.type, _BRANCH_AND_COUNT.sub("", step[1]) if step else "")
    last = _CHAINED.split(letter.traceback)[-1]
    stack = "".join(_STACK.findall(last)[:1])
    frames = [
        _Frame(path.replace("\\", "/"), line, function)
        for path, line, function in _FRAME.findall(stack)
    ]
    named, location = _ERROR_TYPE.match(last, len(stack)), ""
    for path, line, function in (_application_frames(frames) or frames)[-1:]:
        # Use only the file's name, because its folder may differ between deployments.
        location = f"{path.rpartition('/')[2]}:{line} in {function}"
    return Cause(named[1] if named else letter.type, location)


def _application_frames(frames: list[_Frame]) -> list[_Frame]:
    """Return the frames that belong to the application.

    They are the frames outside Sagacity, the standard library and installed packages. If there are
    none, the application is taken to be the installed package that was called first.
    """
    called = [each for each in frames if not _OURS_OR_STANDARD.search(each.path)]
    packages = [found[0] if (found := _PACKAGE.match(each.path)) else "" for each in called]
    own = "" if "" in packages else "".join(packages[:1])
    return [each for each, package in zip(called, packages, strict=True) if package == own]


def group_of(letter: LetterRow) -> str:
    """Return the id that all dead letters with this letter's component and cause share."""
    name = "\0".join((letter.component, *cause_of(letter)))
    return hashlib.blake2b(name.encode(), digest_size=6).hexdigest()
