"""What runs a dispatcher and stands between it and callers: threads, or a simulation."""

import asyncio
import contextvars
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sagacity.actors.registry import Registry
from sagacity.engine.futures import Future, Waiter
from sagacity.engine.watches import Watch
from sagacity.journal.queries import Session
from sagacity.journal.store import Store
from sagacity.model import Address
from sagacity.observability.telemetry import Telemetry

if TYPE_CHECKING:
    from sagacity.engine.followers import Follower
    from sagacity.engine.jobs import Claim
    from sagacity.engine.lanes import Entry


class Host(Waiter, ABC):
    store: Store
    registry: Registry
    telemetry: Telemetry
    new_id: Callable[[], str]
    followers: Sequence["Follower"]

    @abstractmethod
    def check(self) -> None:
        """Raise if this is no place to call the runtime from."""

    @abstractmethod
    def send(self, entry: "Entry", *, may_run: bool) -> None:
        """Queue a caller's message. If `may_run`, the calling thread may run its batch."""

    @abstractmethod
    def watch(self, watch: Watch) -> None: ...

    @abstractmethod
    def evict(self, address: Address) -> None: ...

    @abstractmethod
    def start(self, claim: "Claim") -> None:
        """Run a claimed job on a worker, and call `claim.end` with what came of it."""

    @abstractmethod
    def offload(self, task: Callable[[], None]) -> None:
        """Run a task off the caller's thread, and have the dispatcher step afterwards."""

    def is_interrupt(self, error: BaseException) -> bool:
        """Whether an exception is the host's own, such as a simulated crash, and not a failure."""
        return False

    @abstractmethod
    def is_open(self) -> bool: ...

    @abstractmethod
    def close(self, timeout: float | None) -> None: ...

    def enter(self, loop: asyncio.AbstractEventLoop | None) -> None:
        """The runtime's `with` block begins; `loop` is given for an `async with`."""

    def future(self, timeout: float | None, why: str) -> Future[Any]:
        self.check()
        future: Future[Any] = Future(self, timeout)
        future.why = why
        return future

    def until(
        self,
        check: Callable[[Any, Session], Any],
        why: str,
        block: bool,
        timeout: float | None,
        address: Address | None = None,
    ) -> Any:
        """Give the first answer of `check` that is not `NOT_YET`, or a future of it."""
        future = self.future(timeout, why)
        self.watch(Watch(future, check, address))
        return future.get() if block else future

    def perform(self, task: Callable[[], Any], block: bool, timeout: float | None) -> Any:
        """Give the result of a task that does I/O, or a future of it.

        It may replay events, so like a turn it does not see the caller's context variables.
        """
        self.check()
        if block and timeout is None:
            return contextvars.Context().run(task)
        future: Future[Any] = Future(self, timeout)

        def run() -> None:
            try:
                future.set(task())
            except Exception as error:
                future.fail(error)

        self.offload(run)
        return future.get() if block else future
