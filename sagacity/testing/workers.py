"""The jobs of one simulated process: workflow steps and projectors' batches."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from sagacity.engine.jobs import Claim
from sagacity.model import NEVER, SECOND
from sagacity.testing.store import Killed

if TYPE_CHECKING:
    from sagacity.testing.process import Process


class Workers:
    def __init__(self, process: "Process") -> None:
        self._process = process
        self._world = process.world
        self._late_wait = process.registry.setup.config.late_result_wait
        self.waiting: dict[Claim, int] = {}
        """Jobs that have not begun, and when each may."""
        self.tasks: list[asyncio.Task[None]] = []

    def accept(self, claim: Claim) -> None:
        begins, strikes = self._world.now, self._world.choices.strikes
        if claim.deadline != NEVER:
            if strikes("slow_step"):
                begins = claim.deadline + int(self._late_wait * SECOND / 2)
                self._process.tell(f"{self._name(claim)} stalls past its timeout")
            elif strikes("very_slow_step"):
                begins = claim.deadline + int(self._late_wait * SECOND * 2)
                self._process.tell(f"{self._name(claim)} stalls past the wait for a late result")
        if claim.job.is_async:
            self._spawn(claim, lambda: self._begin_async(claim, begins))
        else:
            self.waiting[claim] = begins

    def run(self, claim: Claim) -> None:
        del self.waiting[claim]
        try:
            value = contextvars.Context().run(self._begin, claim)
        except BaseException as error:
            self._end(claim, None, error)
        else:
            if inspect.isawaitable(value):
                self._spawn(claim, lambda: value)
            else:
                self._end(claim, value, None)

    def _begin(self, claim: Claim) -> Any:
        if self._world.choices.strikes("crash_before_job"):
            self._process.crash(f"crash before {self._name(claim)} runs")
        self._process.check()
        self._process.tell(f"{self._name(claim)} runs")
        return claim.job.call(claim.holds)

    async def _begin_async(self, claim: Claim, begins: int) -> Any:
        await asyncio.sleep((begins - self._world.now) / SECOND)
        return await self._begin(claim)

    def _spawn(self, claim: Claim, begin: Callable[[], Awaitable[Any]]) -> None:
        async def run() -> None:
            limit = claim.job.timeout
            try:
                async with asyncio.timeout(limit and limit + self._late_wait):
                    value = await begin()
            except BaseException as error:
                self._end(claim, None, error)
            else:
                self._end(claim, value, None)

        task = self._world.loop().create_task(run(), context=contextvars.Context())
        self.tasks.append(task)
        task.add_done_callback(self.tasks.remove)

    def _end(self, claim: Claim, value: Any, error: BaseException | None) -> None:
        process = self._process
        if isinstance(error, Killed) or not process.is_open():
            return
        if error is not None and process.is_interrupt(error):
            self._world.fail(error)
        elif self._world.choices.strikes("crash_after_job"):
            process.crash(f"crash after {self._name(claim)} has run, before its report")
        else:
            claim.end(value, error)
            process.dispatcher.look_again()

    def stop(self) -> None:
        self.waiting.clear()
        for task in self.tasks:
            task.cancel()

    def _name(self, claim: Claim) -> str:
        return f"the job {self._world.story.name(claim.address)}"
