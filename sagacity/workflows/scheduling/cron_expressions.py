"""Reading a cron's expression, and listing the times at which it ticks."""

import re
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from sagacity.model import SECOND, to_datetime, to_micros

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WEEKDAYS = {"SUN": 0, "MON": 1, "TUE": 2, "WED": 3, "THU": 4, "FRI": 5, "SAT": 6}
_WEEKDAYS |= {str(day): day for day in range(8)}


def spelled_out(expression: str) -> str:
    """Rewrite what cronsim lacks: a shorthand, and a range of weekdays that passes Saturday."""
    if (word := expression.strip().lower()) == "@reboot":
        raise CronSimError("processes share a cron, so it has no start-up; call runtime.start then")
    if word.startswith("@"):
        if word not in _SHORTHANDS:
            raise CronSimError(f"the shorthands are {', '.join(_SHORTHANDS)}")
        return _SHORTHANDS[word]
    return re.sub(r"\S+(?=\s*$)", lambda last: ",".join(map(_days, last[0].split(","))), expression)


def _days(term: str) -> str:
    """List the days of a range that wraps, such as `FRI-MON`. Return any other term unchanged."""
    match = re.fullmatch(r"(\w+)-(\w+)(?:/([1-9][0-9]*))?", term.upper())
    if not (match and match[1] in _WEEKDAYS and match[2] in _WEEKDAYS):
        return term
    first, last = _WEEKDAYS[match[1]], _WEEKDAYS[match[2]]
    days = range(first, last + 8, int(match[3] or 1))
    return term if first <= last else ",".join(str(day % 7) for day in days)


def ticks_of(expression: str, zone: str, after: int) -> Iterator[datetime]:
    """Yield the ticks of a spelled-out expression in a time zone, after a time."""
    # cronsim applies Debian's daylight-saving rules only to expressions of five fields. So it is
    # asked for the minutes alone, and the seconds are added here.
    start = to_datetime(after - 60 * SECOND).astimezone(ZoneInfo(zone))
    seconds = sorted(CronSim(expression, start).seconds)
    minutes = CronSim(" ".join(expression.split()[-5:]), start)
    ticks = (minute.replace(second=second) for minute in minutes for second in seconds)
    return (tick for tick in ticks if to_micros(tick) > after)
