"""A run's stream of emitted items, as callers read it."""

from collections.abc import AsyncIterator, Iterator
from functools import partial

from sagacity.components.items import Item
from sagacity.engine.callers.futures import Future, in_job
from sagacity.engine.item_readers import ItemWait, Page
from sagacity.errors import RunRemoved, UsageError
from sagacity.host.host import Host
from sagacity.journal.records import EXPIRED
from sagacity.model import NEVER, Address, Seconds, to_seconds
from sagacity.workflows.history.events import ENDED_STATUSES, SagaState


class ItemStream:
    """The items of one run after a position. Each `for` or `async for` starts at that position."""

    def __init__(
        self, host: Host, run: Address, workflow: str, after: int, timeout: Seconds | None
    ) -> None:
        host.check()
        if type(after) is not int or not 0 <= after < NEVER:
            raise ValueError(f"after= is an item's position, or 0 for the start, not {after!r}")
        if timeout is not None and not to_seconds(timeout) > 0:
            raise ValueError(f"timeout= of a stream must be more than 0 seconds, not {timeout!r}")
        self._host, self._run, self._after, self._timeout = host, run, after, timeout
        self._name = f"the run {run.key!r} of {workflow}"

    def __iter__(self) -> Iterator[Item]:
        after = self._after
        while True:
            page = self._next_page(after).get()
            yield from page.items
            if self._is_last(page):
                return
            after = page.last_position

    async def __aiter__(self) -> AsyncIterator[Item]:
        after = self._after
        while True:
            page = await self._next_page(after)
            for item in page.items:
                yield item
            if self._is_last(page):
                return
            after = page.last_position

    def _next_page(self, after: int) -> Future[Page]:
        future = self._host.future(self._timeout, f"{self._name} has no item after {after}")
        future.needs = self._run.__eq__
        if (job := in_job.get()) is not None and not job.has_ended:
            if job.address == self._run:
                raise UsageError(
                    "a step cannot read its own run's stream, which ends after the step"
                )
            future.is_patient = True
            job.step_aside()
        future.on_change = partial(
            self._host.watch, ItemWait(future, self._run, after, ENDED_STATUSES)
        )
        future.on_change()
        return future

    def _is_last(self, page: Page) -> bool:
        """Whether the stream ends with this page. Raise if the run has been removed."""
        if (standing := page.standing) is None:
            return False
        if standing.edition < 0:
            how = "has expired" if standing.edition == EXPIRED else "was erased"
            state = SagaState(standing.status) if standing.status else None
            raise RunRemoved(f"{self._name} {how}, and its items are gone", state)
        return standing.status in ENDED_STATUSES
