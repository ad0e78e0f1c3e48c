"""`Simulation`: the production runtime, run on one thread with a virtual clock."""

import dataclasses
from collections.abc import Callable, Iterable
from copy import copy
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from msgspec.structs import replace

from sagacity.client.reader import serve_receipts
from sagacity.components.protocols import AroundJob
from sagacity.components.registry import Registry
from sagacity.components.state import EventSourced
from sagacity.config import Config, load_config
from sagacity.errors import DefinitionError
from sagacity.journal.application.database import Database
from sagacity.model import NEVER, SECOND, Seconds, to_datetime, to_micros, to_seconds
from sagacity.runtime import Path, Runtime, Services, register
from sagacity.supervisor import Retry
from sagacity.testing.callers import Callers
from sagacity.testing.plan import Plan
from sagacity.testing.world import World

S = TypeVar("S", bound=EventSourced)
Check = TypeVar("Check", bound=Callable[[], object])

START = datetime(2030, 1, 1, tzinfo=UTC)


class Simulation(Runtime):
    """A `Runtime` that runs only while you call it, in the order that `schedule` gives.

    Use it in a `with` block, which adds the story (the log of turns, jobs and faults) to any
    exception that leaves the block. `previous` lists the components of an earlier deploy. The fault
    `old_code` runs them in an extra process, beside the current `components`. `background` has a
    list for each kind of process, as given to `Runtime(background=)`. At least one process of each
    kind then runs.
    """

    def __init__(
        self,
        components: Iterable[object],
        schedule: Plan | None = None,
        *,
        previous: Iterable[object] | None = None,
        background: Iterable[Iterable[object]] = (),
        services: Services = (),
        retry: Retry | None = None,
        config: Config | Path | None = None,
        database: Database | None = None,
        around_job: AroundJob | None = None,
        now: datetime = START,
    ) -> None:
        if not isinstance(schedule, Plan | None):
            raise TypeError(
                f"the schedule is a {type(schedule).__name__}, not a Plan; "
                "draw one with @given(schedule=schedules())"
            )
        self.schedule = schedule or Plan()
        settings = Config(snapshot_every=3) if config is None else load_config(config)
        # Simulated crashes and outages are never a message's fault, so raise the limits at which
        # the runtime would give up on a message.
        settings = replace(settings, max_crashes=10**9, outage_wait=10**9)
        components = [*components]
        registry = register(components, services, retry, settings, around_job, database)
        kinds = [_placed(registry, each, components) for each in _listed(background)]
        older = (
            None
            if previous is None
            else register(
                previous, services, retry, settings, around_job, database, registry.setup.shapes
            )
        )
        plan = dataclasses.replace(
            self.schedule, processes=max(self.schedule.processes, len(kinds))
        )
        self._world = world = World(registry, older, kinds or [registry], plan, to_micros(now))
        self._callers = Callers(world, plan.processes)
        self._attach(self._callers, world.store, registry, world.telemetry, world.followers)
        if older:
            serve_receipts(self._callers, older)

    def __exit__(self, *raised: object) -> None:
        self.close()
        if isinstance(error := raised[1], BaseException):
            lines = [f"{number:3}. {line}" for number, line in enumerate(self.story, 1)]
            error.add_note("\n".join([f"With schedule={self.schedule!r}:", *lines]))

    async def __aexit__(self, *raised: object) -> None:
        self.__exit__(*raised)

    @property
    def now(self) -> datetime:
        """The virtual time."""
        return to_datetime(self._world.now + self._world.ahead)

    @property
    def story(self) -> list[str]:
        """What has happened so far: a line for each turn, job and fault."""
        return self._world.story.lines()

    def states(self, component: type[S]) -> dict[str, S]:
        """Return a copy of the state of each instance that has events, by root.

        The states are as of the latest committed turn.
        """
        behavior = self._registry.of(component)
        if behavior.evolver is None:
            raise TypeError(f"{behavior.name} is a {behavior.kind}, which has no state")
        return self._world.audit.states(behavior)

    def invariant(self, check: Check) -> Check:
        """Run `check()` now and after every turn. `check` may assert, or return False to fail."""
        self._world.audit.require(check)
        self._world.audit.invariants.append(check)
        return check

    def advance(self, span: Seconds, *, settle: bool = True) -> None:
        """Move the clock forward, and run everything that comes due on the way, each at its time.

        With `settle=False`, work that is due at the very end of the span is left to race with the
        test's next call.
        """
        seconds = to_seconds(span)
        if not 0 <= seconds <= (datetime.max.replace(tzinfo=UTC) - self.now).total_seconds():
            raise ValueError(f"the clock cannot advance by {span}")
        self._callers.wait(lambda: False, 0, "advance() has not ended")
        self._world.story.add(f"the clock advances by {timedelta(seconds=seconds)}")
        end = NEVER if settle else self._world.waited + round(seconds * SECOND)
        self._callers.wait(lambda: self._world.waited >= end, seconds, "advance() has not ended")

    def crash(self) -> None:
        """Kill every process and start new ones. Calls that had no answer are sent again."""
        self._host.check()
        self._world.refuse_in_invariant()
        for process in [*self._world.processes]:
            process.crash("crash")


def _listed(background: object) -> Iterable[Any]:
    """Pass a value that is no list on as a single kind of process, which `_placed` refuses."""
    return background if isinstance(background, Iterable) else [background]


def _placed(registry: Registry, background: Iterable[object], components: list[object]) -> Registry:
    """Return the registry of a process that does the stored work of `background` only."""
    placed = copy(registry)
    if not isinstance(background, list | tuple | set) or not placed.place(background, components):
        raise DefinitionError(
            "a Simulation's background= takes a list of components for each kind of process, "
            "such as [[film], [render]], and no list may be empty"
        )
    return placed
