"""Parsing and formatting times for the command line."""

from datetime import UTC, datetime

import typer

from sagacity.cli.printing import note

_UNITS = ("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)


def read_time(text: str, option: str) -> datetime:
    """Parse an ISO 8601 time. If it has no zone, assume UTC and tell the user so."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a date; write 2024-01-15, 2024-01-15T10:30 or 2024-01-15T10:30+01:00",
            param_hint=option,
        ) from None
    if moment.tzinfo is None:
        note(f"{option} names no time zone, so it is taken as {moment} UTC.")
        return moment.replace(tzinfo=UTC)
    return moment


def clock(moment: datetime) -> str:
    """Format a time in UTC, with no zone. The caller's heading or label must say "UTC"."""
    return moment.astimezone(UTC).isoformat(" ", "milliseconds").removesuffix("+00:00")


def age(seconds: float) -> str:
    """Format a duration in its two largest units, as in `3d 4h`."""
    parts: list[str] = []
    rest = int(seconds)
    for unit, size in _UNITS:
        count, rest = divmod(rest, size)
        if count or parts:
            parts.append(f"{count}{unit}")
    return " ".join(parts[:2]) or "0s"
