"""Aggregates: event-sourced state that decides on commands."""

import dataclasses
from collections.abc import Iterable, Sequence
from operator import is_not
from typing import Any, ClassVar

from sagacity.actors.fingerprints import fingerprint
from sagacity.actors.handlers import Handler, declared
from sagacity.actors.outputs import effects_of, listed
from sagacity.actors.protocols import Behavior, Identity, Setup, TakesTurns
from sagacity.actors.rejections import read_rejection
from sagacity.actors.state import EventSourced, Evolver
from sagacity.actors.turn import Context, Effects, Turn
from sagacity.codec.type_registry import TypeRegistry
from sagacity.errors import DefinitionError, Undeliverable
from sagacity.model import REJECTION, Cancel, Message, Schedule, Send, Start
from sagacity.supervisor import Retry

WATCHED_BYTES = 32 * 1024
"""Larger state is checked for changes in place at snapshots, and not on every turn."""


class Aggregate(EventSourced):
    """Subclass as `class Account(Aggregate, domain="account")`."""

    _identity: ClassVar[Identity]

    def __init_subclass__(
        cls,
        domain: str | None = None,
        version: object = None,
        retry: Retry | None = None,
        previous_names: Sequence[str] = (),
    ) -> None:
        super().__init_subclass__()
        cls._identity = Identity(domain, previous_names, retry)
        cls._version = version

    @classmethod
    def _behaviors(cls, setup: Setup) -> list[Behavior]:
        return [AggregateBehavior(cls, cls._identity, setup)]


class AggregateBehavior(TakesTurns):
    """Runs the handlers of event-sourced state, and holds them to leaving it unchanged."""

    kind = "aggregate"
    evolver: Evolver

    def __init__(self, cls: type[EventSourced], identity: Identity, setup: Setup) -> None:
        super().__init__(cls, identity, setup)
        self.evolver = Evolver(cls, setup.upcasters)
        self.handlers = declared(cls, "handles")
        self._refusals = declared(cls, "rejected")
        codecs = [self.evolver.layout.codec_of(kind) for kind in self.sendable()]
        self.commands = TypeRegistry(cls.__name__, codecs, setup.upcasters)
        self.fingerprint = fingerprint(self.evolver.fingerprint, [each.shape for each in codecs])
        self._mutable = bool(self.evolver.layout.mutable)
        for handler in (*self.handlers.values(), *self._refusals.values()):
            self._check(handler)

    def sendable(self) -> Iterable[type]:
        """The handled types that are stored under this component's own name."""
        return self.handlers

    def _check(self, handler: Handler) -> None:
        if handler.extras not in ((), ("context",)):
            raise DefinitionError(f"after the message, {handler.name} can take only a Context")
        for kind in handler.returns:
            known = kind in self.evolver.events.by_class or kind in (Send, Start, Schedule, Cancel)
            # A base class of events says nothing about which of them is returned.
            if dataclasses.is_dataclass(kind) and not known and not kind.__subclasses__():  # type: ignore[union-attr]
                raise DefinitionError(
                    f"{handler.name} returns {kind.__name__}, but there is no @applies for it"  # type: ignore[union-attr]
                )

    def encode(self, value: object) -> tuple[str, bytes, Any]:
        codec = self.commands.by_class.get(type(value))
        if codec is None:
            raise TypeError(
                f"{self.commands.owner} has no handler for {type(value).__name__}; "
                f"it handles {', '.join(self.commands.by_name) or 'nothing'}"
            )
        payload, copy = codec.encode(value)
        return codec.name, payload, copy

    def decode(self, message: Message) -> Any:
        if message.kind == REJECTION:
            return read_rejection(message.payload, self.registry)
        return self.commands.decode(message.type, message.payload)

    def turn(self, turn: Turn) -> Effects:
        value = turn.value
        if value is None:
            value = self.decode(turn.message)
        if turn.message.kind != REJECTION:
            handler = self.handlers[type(value)]
        elif type(value.command) in self._refusals:
            handler = self._refusals[type(value.command)]
        else:
            command = type(value.command).__name__
            raise Undeliverable(
                f"{command} was refused ({value.code}: {value.reason}), and "
                f"{self.commands.owner} has no @rejected handler for Rejection[{command}]"
            )
        return effects_of(self, turn, self._decide(handler, turn, value))

    def _decide(self, handler: Handler, turn: Turn, value: Any) -> Iterable[Any]:
        state = turn.state
        before = state.__dict__.copy()
        image = self.evolver.image(state) if self._mutable and turn.watched else None
        try:
            if handler.extras:
                context = Context(turn, self.registry.public_name)
                return listed(handler.function(state, value, context))
            return listed(handler.function(state, value))
        finally:
            after = state.__dict__
            # Equality would let 5.00 pass for 5, which a replay would not bring back.
            assigned = len(before) != len(after) or any(
                map(is_not, before.values(), after.values())
            )
            if assigned or (image and image != self.evolver.image(state)):
                raise DefinitionError(
                    f"{handler.name} changed state; return an event, and change it in @applies"
                )
            if image and len(image) > WATCHED_BYTES:
                turn.watched = False
