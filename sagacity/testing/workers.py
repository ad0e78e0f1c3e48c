"""The workers of one simulated process: the production ones, with stalls and crashes."""

import asyncio
import contextvars
from collections.abc import Callable
from functools import partial
from typing import Any

from sagacity.engine.attempts.claims import AttemptClaim
from sagacity.engine.jobs.claims import Claim
from sagacity.host.host import Host
from sagacity.host.workers import Workers
from sagacity.model import NEVER, SECOND
from sagacity.testing.world import Killed, World, is_interrupt


class SimulatedWorkers(Workers):
    """Runs jobs on the simulation's own thread and loop, at the times that the schedule picks."""

    def __init__(self, world: World, index: int, host: Host, ended: Callable[[], None]) -> None:
        super().__init__(host, world.telemetry, world.registry.setup, ended)
        self._world, self._index = world, index
        self._tell = partial(world.story.add, process=index)
        self.waiting: dict[Claim, int] = {}
        """Jobs that have not begun and need a thread, and when each may."""

    def _stall(self, claim: Claim) -> int:
        """The time at which the job's code runs. A slow job counts as begun now; a late job not."""
        now, strikes = self._world.now, self._world.choices.strikes
        if claim.deadline == NEVER:
            return now
        if strikes("late_start"):
            self._tell(f"{self._name(claim)} gets no thread until past its timeout")
            return claim.deadline + 2 * self._late_wait
        if strikes("slow_step") and claim.begin():
            self._tell(f"{self._name(claim)} stalls past its timeout")
            return claim.deadline + self._late_wait // 2
        if strikes("very_slow_step") and claim.begin():
            self._tell(f"{self._name(claim)} stalls past the wait for a late result")
            return claim.deadline + 2 * self._late_wait
        return now

    def _submit(self, claim: Claim) -> None:
        self.waiting[claim] = self._stall(claim)

    def _loop(self) -> asyncio.AbstractEventLoop:
        return self._world.loop()

    def run(self, claim: Claim) -> None:
        del self.waiting[claim]
        contextvars.Context().run(self._run, claim)

    def _call(self, claim: Claim) -> Any:
        return self._call_later(claim) if claim.work.is_async else self._call_now(claim)

    async def _call_later(self, claim: Claim) -> Any:
        await asyncio.sleep((self._stall(claim) - self._world.now) / SECOND)
        called = self._call_now(claim)
        return await called if claim.has_begun else None

    def _call_now(self, claim: Claim) -> Any:
        if self._host.is_open() and self._world.choices.strikes("crash_before_job"):
            self._world.crash(self._index, f"crash before {self._name(claim)} runs")
        self._host.check()
        if not (claim.has_begun or claim.begin()):
            return None
        self._tell(f"{self._name(claim)} runs")
        return self._work(claim)

    def _end(self, claim: Claim, value: Any, error: BaseException | None) -> None:
        if isinstance(error, Killed) or not self._host.is_open():
            return
        if error is not None and is_interrupt(error):
            self._world.fail(error)
        elif self._world.choices.strikes("crash_after_job"):
            how = f"crash after {self._name(claim)} has run, before its report"
            self._world.crash(self._index, how)
        else:
            super()._end(claim, value, error)

    def _name(self, claim: Claim) -> str:
        name = self._world.story.name(claim.address)
        if isinstance(claim, AttemptClaim):
            return f"{claim.work.name} of {name}"
        return f"the job {name}"
