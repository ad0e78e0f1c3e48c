"""An event loop on the virtual clock, for async steps."""

import asyncio
import heapq
from collections.abc import Callable
from typing import Any, TypeVar

from sagacity.model import NEVER, SECOND

T = TypeVar("T")


def outside_loop(function: Callable[[], T]) -> T:
    """Call a function as if this thread had no running event loop, as a worker thread has none."""
    outer = asyncio._get_running_loop()
    task = outer and asyncio.current_task(outer)
    if outer and task:  # From Python 3.14 on, a thread has one current task for all loops.
        asyncio.tasks._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        return function()
    finally:
        asyncio._set_running_loop(outer)
        if outer and task:
            asyncio.tasks._enter_task(outer, task)


class VirtualLoop(asyncio.SelectorEventLoop):
    """An event loop that never waits. The simulation runs it whenever it has work that is due."""

    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._epoch = now()
        self._alarms: list[asyncio.TimerHandle] = []
        self._has_callbacks = False
        super().__init__()
        self._clock_resolution = 1 / SECOND

    def time(self) -> float:
        return (self._now() - self._epoch) / SECOND

    def call_soon(self, *arguments: Any, **options: Any) -> asyncio.Handle:  # type: ignore[override]
        self._has_callbacks = True
        return super().call_soon(*arguments, **options)

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_at(self, *arguments: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        alarm = super().call_at(*arguments, **options)
        heapq.heappush(self._alarms, alarm)
        return alarm

    def run_in_executor(  # type: ignore[override]
        self, executor: object, function: Callable[..., Any], *arguments: Any
    ) -> asyncio.Future[Any]:
        """Use this thread: a real one would end at a time that no schedule can repeat."""

        async def run() -> Any:
            return outside_loop(lambda: function(*arguments))

        return self.create_task(run())

    def next_time(self) -> int:
        if self.is_running():
            return NEVER  # A step has made a blocking call on the loop.
        return 0 if self._has_callbacks else self._next_alarm()

    def _next_alarm(self) -> int:
        while self._alarms and self._alarms[0].cancelled():
            heapq.heappop(self._alarms)
        if not self._alarms:
            return NEVER
        return self._epoch + round(min(self._alarms[0].when() * SECOND, NEVER))

    def run_once(self) -> None:
        while self._next_alarm() <= self._now():
            heapq.heappop(self._alarms)
        self.call_soon(self.stop)
        self._has_callbacks = False
        outside_loop(self.run_forever)
