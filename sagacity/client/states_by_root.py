"""The mapping that `runtime.states` returns."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from functools import partial
from typing import Any

from sagacity import limits
from sagacity.client.reader import Reader
from sagacity.components.protocols import Behavior
from sagacity.errors import LimitExceeded
from sagacity.host.host import Host
from sagacity.model import Id

_ROOTS, _STATES = 2_000, 128
"""How many roots, and how many states, are read at a time."""


class StatesByRoot(Mapping[str, Any]):
    """The states of a component's roots that have events. Each use reads the store.

    A loop over `items()` or `values()` gives the states as they were when the loop began, so it
    never finds one command of a group applied and another not. A lookup gives the current state.
    """

    def __init__(self, host: Host, reader: Reader, behavior: Behavior) -> None:
        self._host, self._reader, self._behavior = host, reader, behavior

    def __repr__(self) -> str:
        return f"<the states of {self._behavior.name}>"

    def __getitem__(self, root: Id) -> Any:
        try:
            key = limits.checked_id(root, "a root")
        except LimitExceeded:  # No root can have this name, which may be empty or too long.
            raise KeyError(root) from None
        read = partial(self._reader.current, self._behavior, key)
        if not (state := self._host.perform(read, True, None)).next_sequence:
            raise KeyError(root)
        return state

    def __iter__(self) -> Iterator[str]:
        return (root for page in self._pages(_ROOTS) for root, _ in page)

    def __len__(self) -> int:
        return sum(map(len, self._pages(_ROOTS)))

    def __bool__(self) -> bool:
        return any(self._pages(1))

    def items(self) -> ItemsView[str, Any]:
        return _Items(self)

    def values(self) -> ValuesView[Any]:
        return _Values(self)

    def _states(self) -> Iterator[Any]:
        for page in self._pages(_STATES):
            load = partial(self._reader.states, self._behavior, page)
            # A root that was erased after it was listed has no events.
            yield from (each for each in self._host.perform(load, True, None) if each.next_sequence)

    def _pages(self, size: int) -> Iterator[list[tuple[str, int]]]:
        """The roots, each with its number of events, as of the first page."""
        heads, after = list[int](), ""

        def read() -> list[tuple[str, int]]:
            with self._reader.reports() as reports:
                heads[:] = heads or reports.session.heads().positions
                return reports.roots(self._behavior.stored, heads, after, size)

        while True:
            if page := self._host.perform(read, True, None):
                yield page
            if len(page) < size:
                return
            after = page[-1][0]


class _Items(ItemsView[str, Any]):
    _mapping: StatesByRoot

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((state.root, state) for state in self._mapping._states())


class _Values(ValuesView[Any]):
    _mapping: StatesByRoot

    def __iter__(self) -> Iterator[Any]:
        return self._mapping._states()
