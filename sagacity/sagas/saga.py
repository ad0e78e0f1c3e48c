"""Event sagas: stateless translators from one domain's events to commands."""

import typing
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeVar

from sagacity import limits
from sagacity.components.fingerprints import fingerprint
from sagacity.components.handlers import Handler, declared, handler_of, inherited, members
from sagacity.components.outputs import effects_of, listed
from sagacity.components.protocols import Behavior, Components, Identity, Setup, TakesTurns
from sagacity.components.subscriptions import Subscriber
from sagacity.components.turn import Context, Effects, Turn
from sagacity.errors import DefinitionError
from sagacity.model import Address, Eventful, Id, Send
from sagacity.supervisor import Retry

E = TypeVar("E")

Destination = tuple[type, Id]
"""An aggregate's class and a root, whose state a saga's handler wants to read."""


class EventRouter:
    """A saga made of functions: `EventRouter(name, source=Account).on(MoneySent, deposit)`."""

    def __init__(
        self,
        name: str,
        *,
        source: Eventful,
        target: Eventful | None = None,
        retry: Retry | None = None,
        previous_names: Sequence[str] = (),
    ) -> None:
        self.__name__ = name
        self._identity = Identity(name, previous_names, retry)
        self._source = source
        self._target = target
        self._handlers: dict[type, Handler] = {}
        self._preparers: dict[type, Handler] = {}

    def on(
        self,
        event_type: type[E],
        function: Callable[..., object],
        *,
        prepares: Callable[[E], Destination | list[Destination] | None] | None = None,
    ) -> Self:
        """Route an event to `function(event)`, which may also take `context` or `destinations`."""
        for kind in (typing.get_origin(each) or each for each in members(event_type)):
            if kind in self._handlers:
                raise DefinitionError(f"{self.__name__} already routes {kind.__name__}")
            self._handlers[kind] = handler_of(function, skip=1)
            if prepares is not None:
                self._preparers[kind] = handler_of(prepares, skip=1)
        return self

    def _behaviors(self, setup: Setup) -> list[Behavior]:
        return [SagaBehavior(self, setup, self._handlers, self._preparers, tuple)]


class Saga:
    """A stateless component whose handlers turn the events of one source into commands.

    Subclass as `class Transfer(Saga, name="saga-transfer", source=Account)`.
    """

    _identity: ClassVar[Identity]
    _source: ClassVar[Eventful | None]
    _target: ClassVar[Eventful | None]

    def __init_subclass__(
        cls,
        name: str | None = None,
        source: Eventful | None = None,
        target: Eventful | None = None,
        retry: Retry | None = None,
        previous_names: Sequence[str] = (),
    ) -> None:
        super().__init_subclass__()
        cls._identity = Identity(name, previous_names, retry)
        cls._source, cls._target = source, target

    @classmethod
    def _behaviors(cls, setup: Setup) -> list[Behavior]:
        if declared(cls, "rejected") or declared(cls, "applies"):
            raise DefinitionError(
                f"{cls.__name__} is a saga and has no state; put @rejected on its source "
                "aggregate, or make it a ProcessManager"
            )
        handlers, preparers = declared(cls, "handles"), declared(cls, "prepares")
        # A new instance for each event, so that nothing can be kept on `self`.
        return [SagaBehavior(cls, setup, handlers, preparers, lambda: (cls(),))]


class SagaBehavior(Subscriber, TakesTurns):
    """Runs a `Saga` or an `EventRouter`: each turn calls the handler of one event."""

    kind = "saga"

    def __init__(
        self,
        saga: type[Saga] | EventRouter,
        setup: Setup,
        handlers: dict[type, Handler],
        preparers: dict[type, Handler],
        receiver: Callable[[], tuple[Any, ...]],
    ) -> None:
        super().__init__(saga, saga._identity, setup)
        self.followed = [saga._source] if saga._source else []
        self.handled = self._handlers = dict(handlers)
        self.fingerprint = fingerprint(self.name, *handlers)
        self._target = saga._target
        self._preparers = dict(preparers)
        self._receiver = receiver
        """Gives the arguments that precede the event: a new `self`, or none for a router."""
        for kind, handler in preparers.items():
            if not inherited(handlers, [kind]):
                raise DefinitionError(
                    f"{handler.name} prepares {kind.__name__}, which has no handler"
                )
        for kind, handler in handlers.items():
            if "destinations" in handler.extras and not inherited(preparers, [kind]):
                raise DefinitionError(
                    f"{handler.name} takes destinations, but no @prepares names any"
                )

    def link(self, registry: Components) -> None:
        super().link(registry)
        self._handlers = inherited(self._handlers, self.subscribed)
        self._preparers = inherited(self._preparers, self.subscribed)
        if self._target is not None:
            registry.of(self._target)

    def turn(self, turn: Turn) -> Effects:
        event = self.decode(turn.message)
        handler = self._handlers.get(type(event))
        if handler is None:
            return Effects()
        receiver = self._receiver()
        extras = [
            Context(turn, self.registry.public_name)
            if extra == "context"
            else self._destinations(turn, receiver, event)
            for extra in handler.extras
        ]
        outputs = listed(handler.function(*receiver, event, *extras))
        if self._target is not None:
            for output in outputs:
                if isinstance(output, Send) and output.target is not self._target:
                    raise DefinitionError(
                        f"{handler.name} sends to {_label(output.target)}, "
                        f"but the saga's target is {_label(self._target)}"
                    )
        return effects_of(self, turn, outputs)

    def _destinations(self, turn: Turn, receiver: tuple[Any, ...], event: object) -> Any:
        """Read the states of the aggregates that the event's `prepares` function names.

        The result has the form that the function returned: one state, a list of states, or None.
        """

        def read(destination: Destination) -> Any:
            aggregate, root = destination
            return turn.read(
                Address(self.registry.of(aggregate).stored, limits.checked_id(root, "a root"))
            )

        named = self._preparers[type(event)].function(*receiver, event)
        return [read(each) for each in named] if isinstance(named, list) else named and read(named)


def _label(target: Eventful) -> str:
    return target.__name__ if isinstance(target, type) else repr(target)
