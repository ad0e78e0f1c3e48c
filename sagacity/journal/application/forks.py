"""Keeps Sagacity's use of the application's database from reaching a forked child.

A child that inherited a connection would share its socket with the parent, and read the parent's
answers. A child that inherited a lock, SQLite's or a module's, would have no thread to release it.
So a fork waits for Sagacity's transactions to end, and then the connections are closed or dropped.
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_LONGEST_WAIT = 5.0
"""The seconds for which a fork waits for Sagacity's transactions."""


class _Hooks(NamedTuple):
    """What to do with an owner of connections when the process forks."""

    before: Callable[[Any], object] | None
    in_child: Callable[[Any], object] | None


class _ForkGate:
    """Lets either forks or Sagacity's transactions go ahead, but not both at once."""

    def __init__(self) -> None:
        self.hooks: weakref.WeakKeyDictionary[Any, _Hooks] = weakref.WeakKeyDictionary()
        self._reset()

    def _reset(self) -> None:
        self.changed = threading.Condition()
        self.threads_inside: list[int] = []
        self.threads_forking: list[int] = []

    def before_fork(self) -> None:
        with self.changed:
            # A job that forks must not wait for itself, nor for another job that is forking.
            (forking := self.threads_forking).append(threading.get_ident())
            self.changed.notify_all()
            self.changed.wait_for(lambda: {*self.threads_inside} <= {*forking}, _LONGEST_WAIT)
            hooks = [*self.hooks.items()]
        for owner, (before, _) in hooks:
            if before:
                with suppress(Exception):  # A connection that fails to close is unusable anyway.
                    before(owner)

    def after_fork_in_parent(self) -> None:
        with self.changed:
            self.threads_forking.remove(threading.get_ident())
            self.changed.notify_all()

    def after_fork_in_child(self) -> None:
        self._reset()
        for owner, (_, in_child) in [*self.hooks.items()]:
            if in_child:
                in_child(owner)


@functools.cache
def _gate() -> _ForkGate:
    """Python runs the newest `before` hook first. This gate is made after the store's hooks are
    registered, so the jobs that it waits for can still use the store."""
    gate = _ForkGate()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=gate.before_fork,
            after_in_parent=gate.after_fork_in_parent,
            after_in_child=gate.after_fork_in_child,
        )
    return gate


def at_each_fork(
    owner: T,
    *,
    before: Callable[[T], object] | None = None,
    in_child: Callable[[T], object] | None = None,
) -> None:
    """Call the hooks with `owner` at each fork, for as long as `owner` lives."""
    gate = _gate()
    with gate.changed:
        gate.hooks[owner] = _Hooks(before, in_child)


@contextmanager
def holding_off_forks() -> Iterator[None]:
    """Make a fork wait until this block has ended. A thread may nest these blocks."""
    gate, thread = _gate(), threading.get_ident()
    with gate.changed:
        gate.changed.wait_for(lambda: not gate.threads_forking or thread in gate.threads_inside)
        (inside := gate.threads_inside).append(thread)
    try:
        yield
    finally:
        with gate.changed:
            inside.remove(thread)
            gate.changed.notify_all()
