"""`Cron`: an actor that starts runs of a workflow at the ticks, or times, of a schedule."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSimError

from sagacity import limits
from sagacity.codec.codec import Codec
from sagacity.components.protocols import (
    Behavior,
    Components,
    Identity,
    Revision,
    Setup,
    TakesTurns,
)
from sagacity.components.replies import ANSWER
from sagacity.components.state import Evolver
from sagacity.components.subscriptions import other_subscribers
from sagacity.components.turn import Effects, Turn
from sagacity.errors import DefinitionError
from sagacity.journal.records import GenerationRow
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
from sagacity.workflows.scheduling.cron_expressions import spelled_out, ticks_of
from sagacity.workflows.scheduling.cron_state import (
    Checkpoint,
    CronState,
    Paused,
    Resumed,
    Scheduled,
    TickEnded,
    TicksSkipped,
    TickStarted,
    Triggered,
    TriggerStarted,
)

_RECHECK = 60 * SECOND
"""The longest that a cron sleeps once a deploy has changed its schedule.

If that deploy is rolled back, the older code gets a turn this soon, and restores its own schedule.
A cron whose schedule has never changed sleeps until its next tick.
"""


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
class Control:
    """A caller's request to a cron. `status()` also reads the requests that wait in the inbox."""

    action: Literal["pause", "resume", "trigger"]


@dataclass(frozen=True)
class Wake:
    """The message that makes a cron check its schedule, sent by its timer and as a runtime opens.

    The cron ignores the fields. They are for `status()`, which reads them from the stored timer.
    """

    last_tick: datetime | None = None
    next_tick: datetime | None = None
    """None in the timer of a paused cron."""
    running: str | None = None


_WAKE, CONTROL = Codec(Wake, "Wake"), Codec(Control, "Control")
_CODECS = {each.name: each for each in (_WAKE, CONTROL, ANSWER)}
_Record = Callable[[object], None]


def triggered_id(cron: str, command_id: str) -> str:
    """Return the id of the run that a trigger starts, given the cron's stored name."""
    return f"{cron}/triggered/{command_id}"


def _skip(ticks: list[datetime], record: _Record) -> None:
    if ticks:
        record(TicksSkipped(ticks[0], ticks[-1], len(ticks)))


class CronBehavior(TakesTurns):
    """Runs a cron as one actor, which wakes on a timer and starts the run of a due tick."""

    kind = "cron"
    key = "ticks"
    """The key of the cron's only actor."""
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
            self._schedule = spelled_out(cron.expression), zone.key
            next(ticks_of(*self._schedule, 0))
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
            self._flow.encode(next(ticks_of(*self._schedule, 0)))
        except (TypeError, ValueError):
            raise DefinitionError(
                f"cron {self.name} starts a workflow with the tick's time, so the input of "
                f"{self._flow.name} must be a datetime"
            ) from None

    def opening(self, id: str, now: int) -> list[Message]:
        payload, _ = _WAKE.encode(Wake())
        return [Message(self.stored, self.key, SIGNAL, id, _WAKE.name, payload, id, now)]

    def revision_for(self, message: Message, state: CronState | None) -> int:
        return state.revision if state else 0

    def decode(self, message: Message) -> Any:
        return _CODECS.get(message.type, _WAKE).decode(message.payload)

    def turn(self, turn: Turn) -> Effects:
        state: CronState = turn.state
        events, messages = [], []

        def record(event: object) -> None:
            events.append(self.evolver.record(state, event))

        received = self.decode(turn.message)
        if getattr(received, "token", "") == state.running:
            record(TickEnded(received.token, received.result is None))
        last = state.schedules[-1] if state.schedules else None
        if last is None or (last.expression, last.zone) != self._schedule:
            # This code's schedule differs from the recorded one, and normally takes over now. After
            # a rolled-back deploy it takes over from when the newer code set this timer, which is
            # the last time that the newer code is known to have run.
            is_rollback = self.revision.number < state.revision and turn.message.timer is not None
            after = max(turn.message.at if is_rollback else turn.now, state.after)
            since = max(to_datetime(after), last.after) if last else to_datetime(after)
            record(Scheduled(*self._schedule, since, self.revision.number))
        if isinstance(received, Control):
            self._obey(received, turn, record)
        if state.running is None and (input := self._begin_next(turn, record)):
            messages.append(self._start(turn, input, turn.state.running))
        effects = Effects(events, messages, [("tick", self._timer(turn, state))])
        if events and (generation := self._trim(state, turn.now, record)):
            effects.rows, effects.generation = [generation], generation
        return effects

    def _trim(self, state: CronState, now: int, record: _Record) -> GenerationRow | None:
        """If the workflow's runs expire, record a checkpoint once in each retention period.

        Return the row that deletes the events before the previous checkpoint, and the tombstones
        of the runs that had expired by then. No tick is started twice, so none is needed.
        """
        keep, previous = self._flow.keep, state.checkpoint
        if keep is None or (previous and now < limits.later(to_micros(previous.at), keep * SECOND)):
            return None
        record(
            Checkpoint(
                number=previous.number + 1 if previous else 1,
                sequence=state.next_sequence,
                at=to_datetime(now),
                schedules=state.schedules,
                after=state.after,
                last_tick=state.last_tick,
                running=state.running,
                is_paused=state.is_paused,
                triggers=state.triggers,
            )
        )
        if previous is None:
            return None
        expired = to_datetime(max(to_micros(previous.at) - int(keep * SECOND), 0))
        return GenerationRow(
            self.stored,
            self.key,
            generation=previous.number,
            first_sequence=previous.sequence,
            other_subscribers=other_subscribers(self.registry, self.stored),
            tombstones=(self._flow.stored, f"{self.stored}/", self._run_id(expired)),
        )

    def _run_id(self, tick: datetime) -> str:
        return f"{self.stored}/{to_datetime(to_micros(tick)):%Y-%m-%dT%H:%M:%SZ}"

    def _obey(self, control: Control, turn: Turn, record: _Record) -> None:
        """Record a caller's request. It counts from when it was sent, however long it waited."""
        state, sent = turn.state, min(turn.message.at, turn.now)
        if control.action == "trigger":
            record(Triggered(to_datetime(sent), triggered_id(self.stored, turn.message.id)))
        elif control.action == "pause" and not state.is_paused:
            record(Paused())
        elif control.action == "resume" and state.is_paused:
            _skip([] if self._cron.catch_up else state.owed_ticks(sent), record)
            record(Resumed())

    def _begin_next(self, turn: Turn, record: _Record) -> datetime | None:
        """Record the start of the run that is due now, if any is, and return the run's input.

        A trigger goes before a tick, so that it does not wait for a long catch-up.
        """
        state, message = turn.state, turn.message
        if state.triggers:
            trigger: Triggered = state.triggers[0]
            record(TriggerStarted(trigger.run_id))
            return trigger.at.astimezone(ZoneInfo(state.schedules[-1].zone))
        # A pause from before the tick may wait behind a message that is older than the tick. So
        # such a message leaves the tick to the timer, which fires behind all stored messages.
        is_outdated = message.timer is None and any(state.ticks_until(message.at, turn.now))
        if state.is_paused or is_outdated or (tick := self._due(state, turn.now, record)) is None:
            return None
        record(TickStarted(tick, self._run_id(tick)))
        return tick

    def _timer(self, turn: Turn, state: CronState) -> Message | None:
        """The timer for the cron's next turn, or None if the schedule has no more ticks."""
        is_held_up = state.is_paused or state.running is not None
        after = max(turn.now, state.after) if is_held_up else state.after
        if (following := next(state.ticks(after), None)) is None:
            return None
        next_tick = None if state.is_paused else following
        payload, _ = _WAKE.encode(Wake(state.last_tick, next_tick, state.running))
        timer = turn.output("tick", Address(self.stored, state.root), SIGNAL, _WAKE.name, payload)
        timer.timer, timer.hops = "tick", 0
        is_newest = self.revision.number >= state.revision > 0
        timer.not_before = min(to_micros(following), turn.now + _RECHECK if is_newest else NEVER)
        return timer

    def _due(self, state: CronState, now: int, record: _Record) -> datetime | None:
        """Return the tick to start a run for now, or None if no tick is due.

        With `catch_up` that is the oldest due tick. Otherwise it is the latest, and any earlier due
        ticks are recorded as skipped.
        """
        if self._cron.catch_up:
            return next(state.ticks_until(state.after, now), None)
        ticks = state.owed_ticks(now)
        _skip(ticks[:-1], record)
        return ticks[-1] if ticks else None

    def _start(self, turn: Turn, tick: datetime, run_id: str) -> Message:
        flow, own = self._flow, Address(self.stored, turn.message.key)
        type, payload, _ = flow.encode(tick)
        start = turn.output("start", Address(flow.stored, run_id), SEND, type, payload)
        start.correlation_id, start.hops = run_id, 0
        start.revision = flow.revision.number if flow.revision else 0
        start.origin = Origin(self.name, self.kind, reply_to=own, event=None, token=run_id)
        return start
