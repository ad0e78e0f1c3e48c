"""A pykka actor with no thread of its own. Every use of pykka's internal hooks is here.

`pykka.Actor.__init__` is not called: its lock, uuid and queue would outweigh an account's state.
The dispatcher's lanes are the inbox, its loop is the actor's loop, and the directory stands in
for pykka's process-wide registry.
"""

from typing import Any, NoReturn

import pykka

from sagacity.actors.protocols import Behavior
from sagacity.actors.turn import Turn
from sagacity.engine.futures import Future
from sagacity.errors import UsageError
from sagacity.model import Effects


class Actor(pykka.Actor):
    __slots__ = ("behavior", "epoch", "fault", "key", "saved", "state", "used", "watched")

    def __init__(self, behavior: Behavior, key: str) -> None:
        self.behavior = behavior
        self.key = key
        self.state: Any = behavior.evolver.cls(key) if behavior.evolver else None
        self.epoch = -1
        self.used = 0
        self.saved = 0
        """The sequence at which its snapshot was last taken or tried."""
        self.watched = True
        self.fault: BaseException | None = None
        """Why its history could not be replayed."""

    def __str__(self) -> str:
        return f"{self.behavior.name}/{self.key}"

    def next_sequence(self) -> int:
        return 0 if self.state is None else self.state.next_sequence

    def on_receive(self, message: Turn) -> Effects:
        if self.fault is not None:
            raise self.fault
        message.watched = self.watched
        effects = self.behavior.turn(message)
        self.watched = message.watched
        return effects

    @staticmethod
    def _create_future() -> Future[Any]:
        return Future()

    @staticmethod
    def _create_actor_inbox() -> NoReturn:
        raise UsageError("messages reach a Sagacity actor through runtime.ref(...)")

    def _start_actor_loop(self) -> NoReturn:
        raise UsageError("a Sagacity actor starts when it is first sent a message")
