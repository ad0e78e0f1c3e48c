"""Aggregates: event-sourced state whose handlers accept or reject commands."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from sagacity.actors.mutation import Views, is_reassigned
from sagacity.codec.type_registry import TypeRegistry
from sagacity.codec.upcasters import name_of
from sagacity.components.fingerprints import fingerprint
from sagacity.components.handlers import Handler, annotations_of, declared, inherited
from sagacity.components.outputs import effects_of, listed
from sagacity.components.protocols import Behavior, Identity, Setup, TakesTurns
from sagacity.components.refusals import as_refusal
from sagacity.components.rejections import read_rejection
from sagacity.components.sizes import LARGE_BYTES, image
from sagacity.components.state import EventSourced, Evolver
from sagacity.components.turn import Context, Effects, Turn
from sagacity.errors import DefinitionError, Rejected, Undeliverable
from sagacity.interrupts import is_from_signal
from sagacity.model import REJECTION, Cancel, Message, Schedule, Send, Start
from sagacity.supervisor import Retry


class Aggregate(EventSourced):
    """The base class of aggregates. Subclass it as `class Account(Aggregate, domain="account")`."""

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
    """Runs an aggregate's handlers, and checks that no handler changes the state directly."""

    kind = "aggregate"
    runs_alone = True
    evolver: Evolver

    def __init__(self, cls: type[EventSourced], identity: Identity, setup: Setup) -> None:
        super().__init__(cls, identity, setup)
        self.evolver = Evolver(cls, setup.upcasters, setup.shapes)
        self.handlers = declared(cls, "handles")
        self._refusals = declared(cls, "rejected")
        written = annotations_of(cls, "handles")
        sendable = [(name_of(kind), written[kind]) for kind in self.sendable()]
        self.commands = TypeRegistry(cls.__name__, sendable, setup.upcasters, setup.shapes)
        self.types = [self.evolver.events, self.commands]
        shapes = [codec.shape for codec in self.commands.by_name.values()]
        self.fingerprint = fingerprint(self.evolver.fingerprint, shapes)
        self._event_classes = self.evolver.events.by_class
        self._mutable = self.evolver.layout.mutable
        for handler in (*self.handlers.values(), *self._refusals.values()):
            self._check(handler)

    def sendable(self) -> Iterable[type]:
        """The handled types that are stored under this component's own name."""
        return self.handlers

    def _check(self, handler: Handler) -> None:
        """Refuse a handler that takes more than a `Context`, or returns an unknown event."""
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

    def former_names(self, command: type) -> list[str]:
        events = self.evolver.events
        names = [name for name in self.commands.other_names() if name not in events.by_name]
        return [name for name in names if self.commands.class_of(name) in (command, None)]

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
        elif found := inherited(self._refusals, [type(value.command)]):
            (handler,) = found.values()
        else:
            command = type(value.command).__name__
            raise Undeliverable(
                f"{command} was refused ({value.code}: {value.reason}), and "
                f"{self.commands.owner} has no @rejected handler for Rejection[{command}]"
            )
        decide = self._decide_on_views if turn.is_large else self._decide
        outputs = decide(handler, turn, value)
        if len(outputs) == 1 and type(outputs[0]) in self._event_classes:  # The usual case.
            return Effects((self.evolver.record(turn.state, outputs[0]),))
        return effects_of(self, turn, outputs)

    def _decide(
        self, handler: Handler, turn: Turn, value: Any, whole: bool = True
    ) -> Sequence[Any]:
        """Call a handler and return its outputs. Raise if it changed the state.

        With `whole=False`, only the reassignment of a field is detected, and the caller must look
        for changes inside mutable fields.
        """
        state = turn.state
        before = state.__dict__.copy()
        mutable = whole and self._mutable and [before[name] for name in self._mutable]
        seen = mutable and image(mutable)
        try:
            if handler.extras:
                context = Context(turn, self.registry.public_name)
                return listed(handler.function(state, value, context))
            return listed(handler.function(state, value))
        except ExceptionGroup as group:
            if (refusal := as_refusal(group)) is None:
                raise
            raise refusal from refusal.__cause__
        finally:
            if is_reassigned(before, state.__dict__) or (seen and seen != image(mutable)):
                raise _changed_state(handler)
            if seen:
                turn.is_large = len(seen) > LARGE_BYTES

    def _decide_on_views(self, handler: Handler, turn: Turn, value: Any) -> Sequence[Any]:
        """Call a handler on large state, with views in place of its collections: see `mutation.py`.

        A view does not behave like the real collection in every way. If that may have affected the
        result, the handler is called again with the real state.
        """
        fields, views, outputs, refusal = turn.state.__dict__, Views(), None, None
        real = {name: fields[name] for name in self._mutable}
        fields.update({name: views.of(each) for name, each in real.items()})
        try:
            outputs = self._decide(handler, turn, value, whole=False)
        except Rejected as error:
            # A view may have raised the error that led to the refusal, or to a group's member.
            is_suspect = isinstance(error.__context__, TypeError | ValueError | ExceptionGroup)
            refusal = None if is_suspect else error
        except DefinitionError:
            raise
        except Exception as error:
            if is_from_signal(error):
                raise
        finally:
            fields.update(real)
            if views.have_changed():
                raise _changed_state(handler)
        if refusal is not None and not views.may_have_misled:
            raise refusal
        if outputs is None or views.may_have_misled or views.have_escaped():
            return self._decide(handler, turn, value)
        return outputs


def _changed_state(handler: Handler) -> DefinitionError:
    return DefinitionError(
        f"{handler.name} changed state; return an event, and change it in @applies"
    )
