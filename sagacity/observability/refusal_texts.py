"""Reads a refusal's code, reason and text, in a form that can be stored and logged.

A user's subclass of `Rejected` may compute any of them, and may raise as it does so. These
functions then give a default.
"""

from sagacity.errors import Rejected
from sagacity.interrupts import ignore_errors
from sagacity.limits import storable_text


def code_of(error: Rejected) -> str:
    with ignore_errors():
        return storable_text(_plain(error.code), 128)
    return Rejected.code


def reason_of(error: Rejected) -> str:
    with ignore_errors():
        return storable_text(_plain(error.reason))
    return Rejected.reason


def text_of(error: Rejected) -> str:
    with ignore_errors():
        return storable_text(_plain(error))
    return reason_of(error)


def _plain(value: object) -> str:
    """Return a value as an exact `str`. A member of a `str` enum gives its value, not its name."""
    return str.__str__(value if isinstance(value, str) else str(value))
