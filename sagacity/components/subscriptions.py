"""What sagas, process managers and projectors share: following other components' events."""

from collections.abc import Collection, Sequence
from typing import Any

from sagacity.codec.type_registry import TypeRegistry
from sagacity.components.edits import EDITS
from sagacity.components.handlers import inherited
from sagacity.components.protocols import Components, Subscribes
from sagacity.errors import CorruptRecord, DefinitionError, UnknownShape
from sagacity.journal.records import DAMAGED, EventRow
from sagacity.model import EVENT, Address, Eventful, Message, SourceEvent


def delivery(event: EventRow, component: str, key: str) -> Message:
    """Build the message that delivers an event to a subscriber's lane."""
    sequence = event.sequence or 0
    return Message(
        component,
        key,
        EVENT,
        f"{event.component}/{event.key}/{sequence}",
        event.type,
        event.payload,
        event.correlation_id,
        event.at,
        event.causation_id,
        event.hops,
        event.trace,
        SourceEvent(event.component, event.key, sequence, event.at),
        position=event.position,
        metadata=event.metadata,
    )


def is_edit(message: Message) -> bool:
    """Whether the message delivers the audit event of an erasure or a rewrite."""
    return message.source is not None and message.source.sequence < 0


def other_subscribers(registry: Components, source: str) -> frozenset[str]:
    """The stored names of the subscribers that are known not to follow a component."""
    subscribers = (each for each in registry.behaviors if isinstance(each, Subscribes))
    return frozenset(each.stored for each in subscribers if source not in each.sources)


class Subscriber(Subscribes):
    """A behavior that selects and decodes the events of the components that it follows."""

    followed: Sequence[Eventful] = ()
    """The components whose events it receives, as the user listed them."""
    handled: Collection[type] = ()
    """The classes that the subscriber has handlers for. Each must be an event class of a followed
    component, or a base class of such events."""
    takes_all = False
    """Whether the subscriber has a handler for `StoredEvent`, which receives every event."""

    def link(self, registry: Components) -> None:
        super().link(registry)
        if not self.followed:
            raise DefinitionError(f"{self.name} names no source to follow")
        self.sources, self._types = {}, {}
        for source in map(registry.of, self.followed):
            if source.evolver is None:
                raise DefinitionError(f"{self.name} follows {source.name}, which has no events")
            self.sources[source.stored] = source
            self._types[source.stored] = source.evolver.events
        events = [kind for types in self._types.values() for kind in types.by_class]
        handled = dict.fromkeys(events if self.takes_all else self.handled)
        self.subscribed = inherited(handled, events).keys()
        for kind in self.handled:
            if not any(kind in event.__mro__ for event in events):
                names = " or ".join(types.owner for types in self._types.values())
                raise DefinitionError(
                    f"{self.name} handles {kind.__name__}, which is not an event of {names}"
                )

    def wants(self, component: str, type: str) -> bool:
        if component not in self._types:
            return type == DAMAGED
        kind = self._types[component].class_of(type)
        # An event of an unknown type is never skipped, because newer code may have a handler.
        return kind is None or kind in self.subscribed

    def types_of(self, component: str) -> TypeRegistry:
        """Return the event types of a followed component, given its stored name."""
        if component not in self._types:
            raise UnknownShape(f"{self.name} does not follow {component}")
        return self._types[component]

    def decode(self, message: Message) -> Any:
        if message.kind != EVENT or message.source is None:
            return super().decode(message)
        if message.type == DAMAGED:
            raise CorruptRecord(f"the event at position {message.position} is damaged")
        types = EDITS if is_edit(message) else self.types_of(message.source.component)
        return types.decode(message.type, message.payload)

    def subject(self, message: Message) -> Address:
        if message.kind == EVENT and message.source:
            return message.source.address
        return super().subject(message)
