"""`Cron`: an actor that starts one run of a workflow for each tick of a schedule."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from itertools import islice, takewhile
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from sagacity.actors.handlers import applies
from sagacity.actors.protocols import Behavior, Components, Identity, Revision, Setup, TakesTurns
from sagacity.actors.replies import ANSWER
from sagacity.actors.state import EventSourced, Evolver
from sagacity.actors.turn import Effects, Turn
from sagacity.codec.codec import Codec
from sagacity.errors import DefinitionError
from sagacity.model import (
    SECOND,
    SEND,
    SIGNAL,
    TIMER,
    Message,
    Origin,
    Startable,
    to_datetime,
    to_micros,
)

_MOST_COUNTED = 100_000


@dataclass(frozen=True, eq=False)
class Cron:
    """A component that starts `flow` at each tick of `expression`, with the tick's time as input.

    Ticks that were missed, or came while the last run went on, become one run as soon as can be.
    With `catch_up`, each of them has its run, in order.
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
    schedule: str
    after: datetime
    """Its first tick is the next one after this."""
    revision: int


@dataclass(frozen=True)
class TicksSkipped:
    first: datetime
    last: datetime
    count: int
    """Up to 100,000."""


@dataclass(frozen=True)
class TickStarted:
    tick: datetime
    run_id: str


@dataclass(frozen=True)
class TickEnded:
    run_id: str
    error: str | None


@dataclass(frozen=True)
class Wake:
    """As a timer, it is also where `status()` finds the last tick."""

    last_tick: datetime | None = None


_WAKE = Codec(Wake, "Wake")


class CronState(EventSourced):
    schedule: str = ""
    revision: int = 0
    after: datetime | None = None
    """Every tick up to this time is dealt with."""
    last_tick: datetime | None = None
    running: str | None = None

    @applies
    def _scheduled(self, event: Scheduled) -> None:
        self.schedule, self.after = event.schedule, event.after
        self.revision = max(self.revision, event.revision)

    @applies
    def _skipped(self, event: TicksSkipped) -> None:
        self.after = event.last

    @applies
    def _started(self, event: TickStarted) -> None:
        self.after = self.last_tick = event.tick
        self.running = event.run_id

    @applies
    def _ended(self, event: TickEnded) -> None:
        self.running = None


class CronBehavior(TakesTurns):
    kind = "cron"
    ordered = True
    evolver: Evolver
    revision: Revision

    def __init__(self, cron: Cron, setup: Setup) -> None:
        super().__init__(cron, Identity(cron.name), setup)
        self._cron, self.evolver = cron, Evolver(CronState)
        try:
            self._zone = cron.tz if isinstance(cron.tz, ZoneInfo) else ZoneInfo(cron.tz)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise DefinitionError(
                f"cron {self.name}: {cron.tz!r} is no time zone that this machine knows; give a "
                'name such as "Europe/Oslo", or install tzdata'
            ) from None
        self._schedule = f"{cron.expression} {self._zone.key}"
        try:
            next(self._ticks(0))
        except (CronSimError, StopIteration, AttributeError) as error:
            raise DefinitionError(
                f"cron {self.name}: {cron.expression!r} is no schedule "
                f"({str(error) or 'it never ticks'}); "
                'give minute, hour, day, month and weekday, as in "0 3 * * *"'
            ) from None
        self.revision = Revision(self._schedule)
        self.fingerprint = self._schedule

    def link(self, registry: Components) -> None:
        super().link(registry)
        self.revision.component = self.stored
        self._flow = registry.of(self._cron.flow)
        try:
            self._flow.encode(next(self._ticks(0)))
        except (TypeError, ValueError):
            raise DefinitionError(
                f"cron {self.name} starts a workflow with the tick's time, so the input of "
                f"{self._flow.name} must be a datetime"
            ) from None

    def _ticks(self, after: int, *, reverse: bool = False) -> Iterator[datetime]:
        start = to_datetime(after).astimezone(self._zone)
        ticks = CronSim(self._cron.expression, start, reverse=reverse)
        # In an hour that summer time repeats, it may begin on the wrong side of its start.
        return (t for t in ticks if (to_micros(t) < after if reverse else to_micros(t) > after))

    def opening(self, id: str, now: int) -> list[Message]:
        return [
            Message(self.stored, "ticks", SIGNAL, id, _WAKE.name, _WAKE.encode(Wake())[0], id, now)
        ]

    def revision_for(self, message: Message, state: CronState | None) -> int:
        return state.revision if state else 0

    def decode(self, message: Message) -> Any:
        return (ANSWER if message.type == ANSWER.name else _WAKE).decode(message.payload)

    def turn(self, turn: Turn) -> Effects:
        state: CronState = turn.state
        events, messages, now = [], [], to_datetime(turn.now)

        def record(event: object) -> None:
            events.append(self.evolver.record(state, event))

        answer = self.decode(turn.message)
        if getattr(answer, "token", "") == state.running:
            refused = answer.refusal and answer.refusal.reason
            record(TickEnded(answer.token, answer.error or refused or None))
        if state.schedule != self._schedule:
            after = max(now, state.after or now)
            record(Scheduled(self._schedule, after, self.revision.place))
        if state.running is None and (tick := self._due(state, turn.now, record)):
            run_id = f"{self.stored}/{to_datetime(to_micros(tick)):%Y-%m-%dT%H:%M:%SZ}"
            record(TickStarted(tick, run_id))
            messages.append(self._start(turn, tick, run_id))
        payload = _WAKE.encode(Wake(state.last_tick))[0]
        timer = turn.output("tick", (self.stored, state.root), TIMER, _WAKE.name, payload)
        following = next(self._ticks(max(turn.now, to_micros(state.after or now))), None)
        timer.timer, timer.hops = "tick", 0
        timer.not_before = to_micros(following) if following else 0
        return Effects(events, messages, [("tick", timer if following else None)])

    def _due(self, state: CronState, now: int, record: Any) -> datetime | None:
        """The tick to run now, if any has come."""
        assert state.after is not None
        come = takewhile(lambda tick: to_micros(tick) <= now, self._ticks(to_micros(state.after)))
        ticks = list(islice(come, 1 if self._cron.catch_up else _MOST_COUNTED))
        if len(ticks) == _MOST_COUNTED:
            latest = self._ticks(now - now % SECOND + SECOND, reverse=True)
            ticks[-1:] = reversed(list(islice(latest, 2)))
        if len(ticks) > 1:
            record(TicksSkipped(ticks[0], ticks[-2], len(ticks) - 1))
        return ticks[-1] if ticks else None

    def _start(self, turn: Turn, tick: datetime, run_id: str) -> Message:
        flow, own = self._flow, (self.stored, turn.message.key)
        start = turn.output("start", (flow.stored, run_id), SEND, *flow.encode(tick)[:2])
        start.correlation_id, start.hops = run_id, 0
        start.revision = flow.revision.place if flow.revision else 0
        start.origin = Origin(self.name, self.kind, own, None, run_id)
        return start
