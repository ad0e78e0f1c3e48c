"""A pykka actor that has no thread of its own. The engine drives it through pykka's lifecycle.

`pykka.Actor.__init__` is not called: its lock, uuid and queue would outweigh an account's state.
A lane is its inbox, a round is its loop, and the actor cache is its registry.
"""

from typing import Any, NoReturn

import pykka

from sagacity.components.protocols import Behavior
from sagacity.components.turn import Effects, Turn
from sagacity.errors import UsageError
from sagacity.model import Address


def no_direct_access(*_: object) -> NoReturn:
    """Raise `UsageError`. This part of pykka would reach an actor behind the journal's back."""
    raise UsageError("that would bypass the journal; use ask, tell and state on runtime.ref(...)")


class Actor(pykka.Actor):
    __slots__ = (
        "behavior",
        "edition",
        "epoch",
        "fault",
        "is_large",
        "key",
        "saved",
        "state",
        "used",
    )

    next_snapshot = 0
    """No snapshot is considered before this sequence."""
    was_overdue = False
    """Whether it was due a snapshot already when it was loaded."""

    # pykka requires these of every actor, to start one with a thread and a queue.
    _create_actor_inbox = _create_future = _start_actor_loop = staticmethod(no_direct_access)
    start = staticmethod(no_direct_access)

    def __init__(self, behavior: Behavior, key: str) -> None:
        self.behavior: Any = behavior
        self.key = key
        self.state: Any = None
        self.epoch = -1
        self.edition = 0
        """That of its stream, as it has read it. It is negative once the stream is gone."""
        self.used = 0
        self.saved = 0
        """The sequence at which its snapshot was last taken or tried."""
        self.is_large = False
        self.fault: BaseException | None = None
        """Why it takes no more turns."""

    @property
    def address(self) -> Address:
        return Address(self.behavior.stored, self.key)

    def __str__(self) -> str:
        return f"{self.behavior.name}/{self.key}"

    def on_start(self) -> None:
        """Take the state that precedes every event. Many actors then catch up in one query."""
        if self.behavior.evolver:
            self.state = self.behavior.evolver.cls(self.key)

    def on_receive(self, message: Turn) -> Effects:
        if self.fault is not None:
            raise self.fault
        message.is_large = self.is_large
        effects: Effects = self.behavior.turn(message)
        self.is_large = message.is_large
        return effects

    def on_failure(self, exception_type: object, exception_value: Any, traceback: object) -> None:
        """A replay or a turn broke off, so the state may be half changed."""
        self.fault = exception_value

    def on_stop(self) -> None:
        """It has left the cache, and another actor may now take its stream further."""
        self.fault = pykka.ActorDeadError(f"{self} has stopped")
