"""The engine's actor: a pykka actor with no thread, which the engine drives through pykka's hooks.

`pykka.Actor.__init__` is not called, because its lock, uuid and queue would take more memory than a
typical state. A lane replaces pykka's inbox, a round its loop, and the actor cache its registry.
"""

from typing import Any, NoReturn

import pykka

from sagacity.components.protocols import Behavior
from sagacity.components.turn import Effects, Turn
from sagacity.errors import UsageError
from sagacity.model import Address


def no_direct_access(*_: object) -> NoReturn:
    """Raise `UsageError`. This replaces the pykka methods that would bypass the journal."""
    raise UsageError("that would bypass the journal; use ask, tell and state on runtime.ref(...)")


class Actor(pykka.Actor):
    """One instance of a component in memory: its state, and what the cache knows about it."""

    __slots__ = (
        "behavior",
        "edition",
        "epoch",
        "fault",
        "is_large",
        "key",
        "saved",
        "size",
        "state",
        "used",
    )

    next_snapshot = 0
    """The sequence that the actor must reach before another snapshot is considered."""
    was_overdue = False
    """Whether a snapshot was already due when the actor was loaded. That suggests that taking the
    snapshot crashed an earlier process."""

    # pykka requires these methods in order to start an actor with a thread and a queue.
    _create_actor_inbox = _create_future = _start_actor_loop = staticmethod(no_direct_access)
    start = staticmethod(no_direct_access)

    def __init__(self, behavior: Behavior, key: str) -> None:
        self.behavior: Any = behavior
        self.key = key
        self.state: Any = None
        self.epoch = -1
        """The partition's epoch when the actor last read its new events, or -1 if it never has. The
        cache raises the epoch after another writer commits, which marks the actor as out of
        date."""
        self.edition = 0
        """The edition of the stream that the state was built from. The edition changes each time
        the stream is rewritten or continues as new. It is negative once erased or expired."""
        self.used = 0
        """When the actor was last used. A time in the future protects the actor from eviction."""
        self.saved = 0
        """The sequence at which a snapshot of the actor was last taken or tried."""
        self.size = behavior.actor_bytes
        """Roughly the bytes that the state may hold: its last snapshot, and the events since."""
        self.is_large = False
        self.fault: BaseException | None = None
        """The error that keeps the actor from taking more turns, or None if it is healthy."""

    @property
    def address(self) -> Address:
        return Address(self.behavior.stored, self.key)

    def __str__(self) -> str:
        return f"{self.behavior.name}/{self.key}"

    def on_start(self) -> None:
        """Create the initial state. Events are replayed later, for many actors in one query."""
        if self.behavior.evolver:
            self.state = self.behavior.evolver.cls(self.key)

    def enter_edition(self, edition: int, first_sequence: int) -> None:
        """Note that the state is built from an edition's events, which begin at a sequence."""
        self.edition, self.saved, self.size = edition, first_sequence, self.behavior.actor_bytes

    def on_receive(self, message: Turn) -> Effects:
        if self.fault is not None:
            raise self.fault
        message.is_large = self.is_large
        effects: Effects = self.behavior.turn(message)
        self.is_large = message.is_large
        if effects.generation is not None:
            self.enter_edition(effects.generation.generation, effects.generation.first_sequence)
        return effects

    def on_failure(self, exception_type: object, exception_value: Any, traceback: object) -> None:
        """Mark the actor as unusable, so that any further turn raises `exception_value`.

        Either loading or a turn failed, and may have half changed the state; or the actor is a
        placeholder with no state, made only to fail one message, such as a poison message.
        """
        self.fault = exception_value

    def on_stop(self) -> None:
        """Mark the actor as stopped. It has left the cache, so its state may become outdated."""
        self.fault = pykka.ActorDeadError(f"{self} has stopped")
