"""Process managers: event-sourced state per key, fed by several domains."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from msgspec.structs import replace

from sagacity.actors.aggregate import AggregateBehavior
from sagacity.components.handlers import declared, inherited
from sagacity.components.keys import Key, key_of, use_key
from sagacity.components.protocols import Behavior, Components, Identity, Setup
from sagacity.components.state import EventSourced
from sagacity.components.subscriptions import Subscriber
from sagacity.components.turn import Effects, Turn
from sagacity.errors import DefinitionError, UnknownShape
from sagacity.model import EVENT, Eventful, Message
from sagacity.supervisor import Retry

# The prefix of the lane that an event goes to if its key cannot be computed. The event's turn fails
# there and becomes a dead letter. A replay computes the key again, and forwards the event.
_UNKEYED = "(no key) "


class ProcessManager(EventSourced):
    """A component that keeps event-sourced state for each key, and reacts to several sources.

    Subclass as `class Flow(ProcessManager, name="flow", sources=[Order], key="order_id")`.
    """

    _identity: ClassVar[Identity]
    _sources: ClassVar[Sequence[Eventful]]
    _keys: ClassVar[tuple[Any]]

    def __init_subclass__(
        cls,
        name: str | None = None,
        sources: Sequence[Eventful] = (),
        key: Key | None = None,
        version: object = None,
        retry: Retry | None = None,
        previous_names: Sequence[str] = (),
    ) -> None:
        super().__init_subclass__()
        cls._identity = Identity(name, previous_names, retry)
        cls._sources, cls._keys, cls._version = sources, (key,), version

    @classmethod
    def _behaviors(cls, setup: Setup) -> list[Behavior]:
        return [ProcessManagerBehavior(cls, setup)]


class ProcessManagerBehavior(Subscriber, AggregateBehavior):
    """Runs a process manager as an aggregate that is also sent its sources' events, by key."""

    kind = "process manager"

    def __init__(self, cls: type[ProcessManager], setup: Setup) -> None:
        (self._key,), self.followed = cls._keys, cls._sources
        super().__init__(cls, cls._identity, setup)

    def sendable(self) -> Iterable[type]:
        """The handled classes that can be a timer's message, and so are stored by their name.

        That excludes base classes of the sources' events, and events whose name is ambiguous
        because two sources use it.
        """
        names = Counter(kind.__name__ for kind in self.handlers)
        classes = [source for source in self.followed if isinstance(source, type)]
        events = {kind for source in classes for kind in declared(source, "applies")}
        bases = {base for event in events for base in event.__mro__} - events
        handled = [kind for kind in self.handlers if kind not in bases]
        return [kind for kind in handled if names[kind.__name__] == 1 or kind not in events]

    def link(self, registry: Components) -> None:
        evolvers = [registry.of(source).evolver for source in self.followed]
        events = {kind for evolver in evolvers if evolver for kind in evolver.events.by_class}
        own = declared(self.evolver.cls, "handles")
        # A handled class that is neither a source's event nor a base of one is a timer's message.
        self.handled = {base for event in events for base in event.__mro__} & own.keys()
        super().link(registry)
        self.handlers = own | inherited(own, events)
        use_key(self, self._key)
        # Refuse a handler for an event of a component that is missing from `sources=`. The event
        # would be mistaken for a timer's message, and would silently never arrive.
        for other in registry.behaviors:
            if other is self or other.evolver is None:
                continue
            for kind in other.evolver.events.by_class:
                if kind in own and kind not in self.handled:
                    raise DefinitionError(
                        f"{self.name} handles {kind.__name__}, an event of {other.name}; "
                        "add that to its sources="
                    )

    def route(self, event: Message) -> str:
        try:
            return key_of(self, self._key, event)
        except UnknownShape:
            raise
        except Exception:
            return _UNKEYED + super().route(event)

    def turn(self, turn: Turn) -> Effects:
        message = turn.message
        if message.kind != EVENT or message.source is None:
            return super().turn(turn)
        turn.value = self.decode(message)
        if type(turn.value) not in self.handlers:
            return Effects()
        # Compute the key again if that failed before, or if the event has since been rewritten.
        if message.key.startswith(_UNKEYED) or message.edition:
            key = key_of(self, self._key, message)
            if key != message.key:
                return Effects(messages=[replace(message, key=key)])
        return super().turn(turn)
