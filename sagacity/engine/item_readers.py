"""The callers that wait for a run's next items, and the reads that serve them between batches.

A run is read only when a caller begins to wait, or when the run may have changed. The dispatcher
knows which runs its own batches have changed. After any other commit, one query finds the changed
runs, whatever the number of runs that callers wait for. The callers of a run share one read.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from sagacity.components.items import Item, item_of, shared_items
from sagacity.engine.callers.futures import Future
from sagacity.journal import items
from sagacity.journal.items import Standing
from sagacity.journal.queries import Session
from sagacity.journal.records import Heads, ItemRow
from sagacity.model import NEVER, Address

_POSITION = attrgetter("position")
_RUNS_PER_READ, _ITEMS_PER_READ = 256, 4096
_EVENTS_PER_RUN = 16
"""About how many events can be scanned in the time that it takes to ask about one run."""


class Page(NamedTuple):
    """The items that follow a caller's position."""

    items: Iterable[Item]
    last_position: int
    standing: Standing | None
    """The run's status at the time of the read, if the run then had no item after this page."""


@dataclass(frozen=True, eq=False)
class ItemWait:
    """A caller's wait for a `Page`. It ends when the run has an item after the position `after`,
    has a status in `final`, or is removed."""

    future: Future[Page]
    address: Address
    after: int
    final: frozenset[str]


class ItemReaders:
    """Completes `ItemWait`s. It reads at most once in `pace` ticks, so that callers share reads."""

    def __init__(self, pace: int) -> None:
        self._pace, self._next_read = pace, 0
        self._new: deque[ItemWait] = deque()
        self._has_new = False
        self.waits: dict[Address, dict[ItemWait, None]] = {}
        self._changed: dict[Address, None] = {}
        """The runs to read, as an ordered set."""
        self._seen: Heads | None = None
        """The heads up to which the commits of others have been searched for changed runs."""
        self._must_search = False

    def add(self, wait: ItemWait) -> bool:
        """Have the next `read` consider a wait, or drop it if its caller has left. Return whether
        the dispatcher must be woken for that. Any thread may call this."""
        self._new.append(wait)
        was_woken, self._has_new = self._has_new, True
        return not was_woken

    def touch(self, runs: Iterable[Address]) -> None:
        """Note the runs that this dispatcher's batch has changed."""
        self._changed.update(dict.fromkeys(filter(self.waits.__contains__, runs)))

    def noticed_commit(self) -> None:
        """Note that something other than this dispatcher's batches has written to the store."""
        self._must_search = bool(self.waits)

    def next_time(self) -> int:
        """The tick at which to call `read`."""
        return self._next_read if self._has_new or self._changed or self._must_search else NEVER

    def read(self, session: Session, tick: int) -> None:
        self._has_new, self._next_read = False, tick + self._pace
        for _ in range(len(self._new)):
            wait = self._new.popleft()
            self.waits.setdefault(wait.address, {})[wait] = self._changed[wait.address] = None
        if self._must_search:
            self._search(session)
        while runs := [*islice(self._changed, _RUNS_PER_READ)]:
            self._serve(session, runs)

    def _search(self, session: Session) -> None:
        """Find the awaited runs that others have changed."""
        seen, heads, most = self._seen, session.heads(), _EVENTS_PER_RUN * len(self.waits)
        if seen is None or max(heads.positions) - max(seen.positions) > most:
            self.touch(self.waits)
        else:
            self.touch(
                items.changed_runs(session, seen, heads, {*(r.component for r in self.waits)})
            )
        self._seen, self._must_search = heads, False

    def _serve(self, session: Session, runs: list[Address]) -> None:
        """Read one page of each run, for the caller that is furthest behind, and answer every
        caller that the page reaches. A run stays changed while a caller is beyond its page."""
        standings = items.standings(session, runs)
        starts = {}
        for run in runs:
            wanted = [wait.after for wait in self.waits[run] if wait.future.is_wanted()]
            if wanted and min(wanted) < standings[run].last_position:
                starts[run] = min(wanted)
        # A power of two keeps the number of distinct statements small.
        limit = _ITEMS_PER_READ >> len(starts).bit_length()
        found = items.following(session, starts, limit) if starts else {}
        for run in runs:
            rows, waits = found.pop(run, []), self.waits[run]
            page = session.sql.page(rows)
            is_whole = len(page) == len(rows) < limit
            # A value that is still empty was deleted, with its run's other items, during the read.
            _answer(waits, [row for row in page if row.value], standings[run] if is_whole else None)
            if is_whole or not waits:
                del self._changed[run]
            if not waits:
                del self.waits[run]

    def give_up(self, error: Exception, spares: Callable[[Future[Any]], bool]) -> None:
        """Fail every waiting future, except the futures for which `spares` returns True."""
        known = [wait for some in self.waits.copy().values() for wait in some.copy()]
        for wait in (*self._new.copy(), *known):
            if not (wait.future.done or spares(wait.future)):
                wait.future.fail(error)
                self.add(wait)


def _answer(waits: dict[ItemWait, None], rows: list[ItemRow], standing: Standing | None) -> None:
    """Complete the waits that these rows or this standing end, and remove all that are over."""
    shared = shared_items(rows)
    for wait in [*waits]:
        first = bisect_right(rows, wait.after, key=_POSITION)
        is_over = standing is not None and (standing.edition < 0 or standing.status in wait.final)
        if wait.future.is_wanted() and (first < len(rows) or is_over):
            own = map(item_of, rows[first:]) if shared is None else shared[first:]
            wait.future.set(Page(own, rows[-1].position if rows else wait.after, standing))
        if not wait.future.is_wanted():
            del waits[wait]
