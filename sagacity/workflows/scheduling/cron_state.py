"""A cron's events, and the state that they build."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice, pairwise, takewhile

from sagacity.components.handlers import applies
from sagacity.components.state import EventSourced
from sagacity.model import NEVER, SECOND, to_micros
from sagacity.workflows.scheduling.cron_expressions import ticks_of

_MOST_COUNTED = 100_000
"""The most missed ticks that one turn enumerates, which bounds the work after a long pause."""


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
    """The event that records missed ticks which got no run, because a later tick was due too, or
    because the cron was paused."""

    first: datetime
    last: datetime
    count: int
    """How many ticks were skipped. Counting stops at about 100,000."""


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
class Paused:
    """The event after which the cron starts no run for a tick, until it is `Resumed`."""


@dataclass(frozen=True)
class Resumed:
    """The event that ends a pause."""


@dataclass(frozen=True)
class Triggered:
    """The event that records a request for an extra run, whose input is to be the time `at`."""

    at: datetime
    run_id: str


@dataclass(frozen=True)
class TriggerStarted:
    """The event that records that the cron started the run of its oldest waiting trigger."""

    run_id: str


@dataclass(frozen=True)
class Checkpoint:
    """The event that restates all of a cron's state, so that earlier events can be deleted."""

    number: int
    sequence: int
    at: datetime
    schedules: list[Scheduled]
    after: int
    last_tick: datetime | None
    running: str | None
    is_paused: bool
    triggers: list[Triggered]


class CronState(EventSourced):
    """A cron's schedules, past and present, and how far it has got through their ticks."""

    schedules: list[Scheduled] = []
    revision: int = 0
    after: int = 0
    """Every tick up to this time has had its run started, or has been skipped."""
    last_tick: datetime | None = None
    running: str | None = None
    """The id of the cron's run that has not ended yet, if there is one."""
    is_paused: bool = False
    triggers: list[Triggered] = []
    """The triggers whose runs have not started yet, oldest first."""
    checkpoint: Checkpoint | None = None

    @applies
    def _restated(self, event: Checkpoint) -> None:
        self.checkpoint, self.revision = event, max(each.revision for each in event.schedules)
        self.schedules, self.triggers = [*event.schedules], [*event.triggers]
        self.after, self.last_tick = event.after, event.last_tick
        self.running, self.is_paused = event.running, event.is_paused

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

    @applies
    def _paused(self, event: Paused) -> None:
        self.is_paused = True

    @applies
    def _resumed(self, event: Resumed) -> None:
        self.is_paused = False

    @applies
    def _triggered(self, event: Triggered) -> None:
        self.triggers.append(event)

    @applies
    def _trigger_started(self, event: TriggerStarted) -> None:
        del self.triggers[0]
        self.running = event.run_id

    def ticks(self, after: int) -> Iterator[datetime]:
        """Yield the ticks after a time, each from the schedule that was in force at that tick."""
        bounds = pairwise([*(to_micros(each.after) for each in self.schedules), NEVER])
        for schedule, (since, until) in zip(self.schedules, bounds, strict=True):
            for tick in ticks_of(schedule.expression, schedule.zone, max(after, since)):
                if to_micros(tick) > until:
                    break
                yield tick

    def ticks_until(self, after: int, now: int) -> Iterator[datetime]:
        """Yield the ticks later than `after`, up to and including `now`."""
        return takewhile(lambda tick: to_micros(tick) <= now, self.ticks(after))

    def owed_ticks(self, now: int) -> list[datetime]:
        """List the ticks up to `now` that have been neither started nor skipped.

        If there are too many to list, some before the last two are left out.
        """
        ticks = list(islice(self.ticks_until(self.after, now), _MOST_COUNTED))
        if len(ticks) == _MOST_COUNTED:
            # Find the last two ticks by looking back from now, over spans that double in length.
            spans = (list(self.ticks_until(now - (SECOND << power), now)) for power in range(64))
            ticks[-2:] = next(latest for latest in spans if len(latest) > 1)[-2:]
        return ticks
