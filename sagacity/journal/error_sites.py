"""Where an error was raised, in the form that dead letters and failed attempts store."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from traceback import FrameSummary
from typing import NamedTuple

import msgspec

from sagacity.codec.packing import OwnRecord
from sagacity.limits import storable_text

_MOST_FRAMES = 8
_FIELD_CHARACTERS = 300
_OURS_OR_STANDARD = re.compile(r"/sagacity/|/(Lib|lib/python[\d.t]+)/(?!.*-packages/)|^<")
_PACKAGE = re.compile(r".*-packages/[^/]+")


@dataclass(frozen=True)
class Frame:
    """A line of code that an error passed through."""

    path: str
    line: int
    function: str
    source: str


class ErrorSite(OwnRecord, frozen=True):
    """The type of an error, and the code that it passed through."""

    error_type: str
    location: str
    """The application's innermost frame, as `bank.py:7 in pay`. If the application has no frame,
    the innermost of all. The folder is left out, because it may differ between deployments."""
    frames: tuple[Frame, ...]
    """The application's innermost frames, the innermost first. A recursion's are listed once."""


def site_of(error_type: str, stack: Iterable[FrameSummary]) -> ErrorSite:
    """Return the site of an error, given the frames of its traceback, the outermost first."""
    frames = [*map(_frame, stack)]
    own, location = _application_frames(frames), ""
    for last in (own or frames)[-1:]:
        location = f"{last.path.rpartition('/')[2]}:{last.line} in {last.function}"
    innermost = tuple(dict.fromkeys(reversed(own)))[:_MOST_FRAMES]
    return ErrorSite(storable_text(error_type, _FIELD_CHARACTERS), location, innermost)


def _frame(summary: FrameSummary) -> Frame:
    return Frame(
        path=storable_text(summary.filename.replace("\\", "/")),
        line=summary.lineno or 0,
        function=storable_text(summary.name, _FIELD_CHARACTERS),
        source=storable_text(summary.line or "", _FIELD_CHARACTERS),
    )


def _application_frames(frames: list[Frame]) -> list[Frame]:
    """Return the frames that belong to the application.

    They are the frames outside Sagacity, the standard library and installed packages. If there are
    none, the application is taken to be the installed package that was called first.
    """
    called = [each for each in frames if not _OURS_OR_STANDARD.search(each.path)]
    packages = [found[0] if (found := _PACKAGE.match(each.path)) else "" for each in called]
    own = "" if "" in packages else "".join(packages[:1])
    return [each for each, package in zip(called, packages, strict=True) if package == own]


class StoredError(NamedTuple):
    """An exception, in the form that a dead letter or a failed attempt stores.

    `text` is a one-line summary, `traceback` is the traceback as Python prints it, and `site` has
    the exception's type and the lines of code that it passed through.
    """

    text: str
    traceback: str = ""
    site: ErrorSite | None = None


def encode_site(site: ErrorSite | None) -> str | None:
    """Return a site as the JSON that a dead letter's row holds."""
    return None if site is None else msgspec.json.encode(site).decode()


def decode_site(stored: str | None) -> ErrorSite | None:
    """Read the site in a dead letter's row. Return None if there is none, or if it is damaged."""
    try:
        return msgspec.json.decode(stored, type=ErrorSite) if stored else None
    except msgspec.DecodeError:
        return None
