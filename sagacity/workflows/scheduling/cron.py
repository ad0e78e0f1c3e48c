"""`Cron`: an actor that starts runs of a workflow at the ticks, or times, of a schedule."""

import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from itertools import islice, pairwise, takewhile
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from sagacity.codec.codec import Codec
from sagacity.components.handlers import applies
from sagacity.components.protocols import (
    Behavior,
    Components,
    Identity,
    Revision,
    Setup,
    TakesTurns,
)
from sagacity.components.replies import ANSWER
from sagacity.components.state import EventSourced, Evolver
from sagacity.components.turn import Effects, Turn
from sagacity.errors import DefinitionError
from sagacity.model import (
    NEVER,
    SECOND,
    SEND,
    SIGNAL,
    Address,
    Message,
    Origin,
    Startable,
    to_datetime,
    to_micros,
)

_MOST_COUNTED = 100_000
"""The most missed ticks that one turn enumerates, which bounds the work after a long pause."""
_RECHECK = 60 * SECOND
"""The longest that a cron sleeps once a deploy has changed its schedule.

If that deploy is rolled back, the older code gets a turn this soon, and restores its own schedule.
A cron whose schedule has never changed sleeps until its next tick.
"""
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


@dataclass(frozen=True, eq=False)
class Cron:
    """A component that starts `flow` at each tick of `expression`, with the tick's time as input.

    A cron has one run at a time. Of the ticks that were missed, or that came while the previous run
    was still going, only the latest gets a run, which starts as soon as possible. With `catch_up`,
    each tick gets its own run, in order.
    """

    name: str
    expression: str
    flow: Startable[datetime, Any]
    _: KW_ONLY
    tz: str | ZoneInfo = "UTC"
    catch_up: bool = False

    def _behaviors(self, setup: Setup) -> list[Behavior]:
        return [CronBehavior(self, setup)]


@dataclass(frozen=True)
class Scheduled:
    """The event that gives a cron its first schedule, or a new one."""

    expression: str
    zone: str
    after: datetime
    """This schedule gives the ticks after this time, and the previous schedule those up to it."""
    revision: int


@dataclass(frozen=True)
class TicksSkipped:
    """The event that records missed ticks which got no run, because a later tick was due too."""

    first: datetime
    last: datetime
    count: int
    """How many ticks were skipped. Counting stops at 99,999."""


@dataclass(frozen=True)
class TickStarted:
    """The event that records that the cron started a run for a tick."""

    tick: datetime
    run_id: str


@dataclass(frozen=True)
class TickEnded:
    """The event that records that the cron's current run has ended."""

    run_id: str
    has_failed: bool


@dataclass(frozen=True)
class Wake:
    """The message that makes a cron check its schedule, sent by its timer and as a runtime opens.

    The cron ignores the fields. They are for `status()`, which reads them from the stored timer.
    """

    last_tick: datetime | None = None
    next_tick: datetime | None = None
    running: str | None = None


_WAKE = Codec(Wake, "Wake")


class CronState(EventSourced):
    """A cron's schedules, past and present, and how far it has got through their ticks."""

    schedules: list[Scheduled] = []
    revision: int = 0
    after: int = 0
    """Every tick up to this time has had its run started, or has been skipped."""
    last_tick: datetime | None = None
    running: str | None = None
    """The id of the cron's run that has not ended yet, if there is one."""

    @applies
    def _scheduled(self, event: Scheduled) -> None:
        self.schedules.append(event)
        self.revision = max(self.revision, event.revision)

    @applies
    def _skipped(self, event: TicksSkipped) -> None:
        self.after = to_micros(event.last)

    @applies
    def _started(self, event: TickStarted) -> None:
        self.after, self.last_tick = to_micros(event.tick), event.tick
        self.running = event.run_id

    @applies
    def _ended(self, event: TickEnded) -> None:
        self.running = None

    def ticks(self, after: int) -> Iterator[datetime]:
        """Yield the ticks after a time, each from the schedule that was in force at that tick."""
        bounds = pairwise([*(to_micros(each.after) for each in self.schedules), NEVER])
        for schedule, (since, until) in zip(self.schedules, bounds, strict=True):
            for tick in _ticks(schedule.expression, schedule.zone, max(after, since)):
                if to_micros(tick) > until:
                    break
                yield tick

    def ticks_until(self, after: int, now: int) -> Iterator[datetime]:
        """Yield the ticks later than `after`, up to and including `now`."""
        return takewhile(lambda tick: to_micros(tick) <= now, self.ticks(after))


def _spelled_out(expression: str) -> str:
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


def _ticks(expression: str, zone: str, after: int) -> Iterator[datetime]:
    # cronsim applies Debian's daylight-saving rules only to expressions of five fields. So it is
    # asked for the minutes alone, and the seconds are added here.
    start = to_datetime(after - 60 * SECOND).astimezone(ZoneInfo(zone))
    seconds = sorted(CronSim(expression, start).seconds)
    minutes = CronSim(" ".join(expression.split()[-5:]), start)
    ticks = (minute.replace(second=second) for minute in minutes for second in seconds)
    return (tick for tick in ticks if to_micros(tick) > after)


class CronBehavior(TakesTurns):
    """Runs a cron as one actor, which wakes on a timer and starts the run of a due tick."""

    kind = "cron"
    ordered = True
    evolver: Evolver
    revision: Revision

    def __init__(self, cron: Cron, setup: Setup) -> None:
        super().__init__(cron, Identity(cron.name), setup)
        self._cron, self.evolver = cron, Evolver(CronState)
        try:
            zone = ZoneInfo(cron.tz.key if isinstance(cron.tz, ZoneInfo) else cron.tz)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise DefinitionError(
                f"cron {self.name}: {cron.tz!r} is no time zone that this machine knows; give a "
                'name such as "Europe/Oslo", or install tzdata'
            ) from None
        try:
            self._schedule = _spelled_out(cron.expression), zone.key
            next(_ticks(*self._schedule, 0))
        except (CronSimError, StopIteration, AttributeError) as error:
            raise DefinitionError(
                f"cron {self.name}: {cron.expression!r} is no schedule "
                f"({str(error) or 'it never ticks'}); "
                'give minute, hour, day, month and weekday, as in "0 3 * * *"'
            ) from None
        self.fingerprint = " ".join(self._schedule)
        self.revision = Revision(self.fingerprint)

    def link(self, registry: Components) -> None:
        super().link(registry)
        self.revision.component = self.stored
        self._flow = registry.of(self._cron.flow)
        try:
            self._flow.encode(next(_ticks(*self._schedule, 0)))
        except (TypeError, ValueError):
            raise DefinitionError(
                f"cron {self.name} starts a workflow with the tick's time, so the input of "
                f"{self._flow.name} must be a datetime"
            ) from None

    def opening(self, id: str, now: int) -> list[Message]:
        payload, _ = _WAKE.encode(Wake())
        return [Message(self.stored, "ticks", SIGNAL, id, _WAKE.name, payload, id, now)]

    def revision_for(self, message: Message, state: CronState | None) -> int:
        return state.revision if state else 0

    def decode(self, message: Message) -> Any:
        return (ANSWER if message.type == ANSWER.name else _WAKE).decode(message.payload)

    def turn(self, turn: Turn) -> Effects:
        state: CronState = turn.state
        events, messages = [], []

        def record(event: object) -> None:
            events.append(self.evolver.record(state, event))

        answer = self.decode(turn.message)
        if getattr(answer, "token", "") == state.running:
            record(TickEnded(answer.token, answer.result is None))
        last = state.schedules[-1] if state.schedules else None
        if last is None or (last.expression, last.zone) != self._schedule:
            # This code's schedule differs from the recorded one, and normally takes over now. After
            # a rolled-back deploy it takes over from when the newer code set this timer, which is
            # the last time that the newer code is known to have run.
            is_rollback = self.revision.number < state.revision and turn.message.timer is not None
            after = max(turn.message.at if is_rollback else turn.now, state.after)
            since = max(to_datetime(after), last.after) if last else to_datetime(after)
            record(Scheduled(*self._schedule, since, self.revision.number))
        if state.running is None and (tick := self._due(state, turn.now, record)):
            run_id = f"{self.stored}/{to_datetime(to_micros(tick)):%Y-%m-%dT%H:%M:%SZ}"
            record(TickStarted(tick, run_id))
            messages.append(self._start(turn, tick, run_id))
        return Effects(events, messages, [("tick", self._timer(turn, state))])

    def _timer(self, turn: Turn, state: CronState) -> Message | None:
        """The timer for the cron's next turn, or None if the schedule has no more ticks."""
        if (following := next(state.ticks(max(turn.now, state.after)), None)) is None:
            return None
        payload, _ = _WAKE.encode(Wake(state.last_tick, following, state.running))
        timer = turn.output("tick", Address(self.stored, state.root), SIGNAL, _WAKE.name, payload)
        timer.timer, timer.hops = "tick", 0
        is_newest = self.revision.number >= state.revision > 0
        timer.not_before = min(to_micros(following), turn.now + _RECHECK if is_newest else NEVER)
        return timer

    def _due(self, state: CronState, now: int, record: Any) -> datetime | None:
        """Return the tick to start a run for now, or None if no tick is due.

        With `catch_up` that is the oldest due tick. Otherwise it is the latest, and any earlier due
        ticks are recorded as skipped.
        """
        most = 1 if self._cron.catch_up else _MOST_COUNTED
        ticks = list(islice(state.ticks_until(state.after, now), most))
        if len(ticks) == _MOST_COUNTED:
            # Too many ticks were missed to list. Find the last two by looking back from now, over
            # spans that double in length.
            spans = (list(state.ticks_until(now - (SECOND << power), now)) for power in range(64))
            ticks[-2:] = next(latest for latest in spans if len(latest) > 1)[-2:]
        if len(ticks) > 1:
            record(TicksSkipped(ticks[0], ticks[-2], len(ticks) - 1))
        return ticks[-1] if ticks else None

    def _start(self, turn: Turn, tick: datetime, run_id: str) -> Message:
        flow, own = self._flow, Address(self.stored, turn.message.key)
        type, payload, _ = flow.encode(tick)
        start = turn.output("start", Address(flow.stored, run_id), SEND, type, payload)
        start.correlation_id, start.hops = run_id, 0
        start.revision = flow.revision.number if flow.revision else 0
        start.origin = Origin(self.name, self.kind, reply_to=own, event=None, token=run_id)
        return start
