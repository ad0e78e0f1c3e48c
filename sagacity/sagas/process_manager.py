"""Process managers: event-sourced state per key, fed by several domains."""

from collections.abc import Sequence
from typing import ClassVar

from msgspec.structs import replace

from sagacity.actors.aggregate import Deciding
from sagacity.actors.behavior import Behavior, Identity, Setup
from sagacity.actors.keys import Key, key_of
from sagacity.actors.registry import Registry
from sagacity.actors.state import EventSourced
from sagacity.actors.subscriptions import Subscriber
from sagacity.actors.turn import Turn
from sagacity.errors import DefinitionError, UnknownShape
from sagacity.journal.records import EventRow
from sagacity.model import EVENT, Effects
from sagacity.supervisor import Retry

# The lane of an event whose key could not be found. There it fails, is dead-lettered, and on
# replay is passed on to its instance.
_UNKEYED = "(no key) "


class ProcessManager(EventSourced):
    """Subclass as `class Flow(ProcessManager, name="flow", sources=[Order], key="order_id")`."""

    _identity: ClassVar[Identity]
    _sources: ClassVar[Sequence[type]]
    _keys: ClassVar[tuple[Key | None]]

    def __init_subclass__(
        cls,
        name: str | None = None,
        sources: Sequence[type] = (),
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
        return [Managing(cls, setup)]


class Managing(Subscriber, Deciding):
    kind = "process manager"

    def __init__(self, cls: type[ProcessManager], setup: Setup) -> None:
        super().__init__(cls, cls._identity, setup)
        (key,) = cls._keys
        if key is None:
            raise DefinitionError(
                f"{cls.__name__} needs key=: a field name, a function of the event, "
                "BY_ROOT or BY_CORRELATION"
            )
        self._key = key
        self.followed = cls._sources

    def link(self, registry: Registry) -> None:
        machines = [registry.of(source).machine for source in self.followed]
        events = {kind for machine in machines if machine for kind in machine.events.by_class}
        # The other handled types are the messages of its timers.
        self.subscribed = events.intersection(self.handlers)
        super().link(registry)
        for kind in self.subscribed:
            if isinstance(self._key, str) and not _has_field(kind, self._key):
                raise DefinitionError(
                    f"{self.name} is keyed by {self._key!r}, which {kind.__name__} lacks"
                )

    def route(self, event: EventRow) -> str:
        try:
            return key_of(self, self._key, event)
        except UnknownShape:
            raise
        except Exception:
            return _UNKEYED + event.key

    def turn(self, turn: Turn) -> Effects:
        message = turn.message
        if message.kind != EVENT or message.source is None:
            return super().turn(turn)
        turn.value = self.decode(message)
        if type(turn.value) not in self.handlers:
            return Effects()
        if message.key.startswith(_UNKEYED):
            stream, ids = message.source[:3], (message.correlation_id, message.id)
            event = EventRow(0, 0, *stream, message.type, message.payload, *ids, 0, 0, None)
            key = key_of(self, self._key, event)
            if key != message.key:
                return Effects(messages=[replace(message, key=key, attempts=0, starts=0)])
        return super().turn(turn)


def _has_field(kind: type, name: str) -> bool:
    return hasattr(kind, name) or any(
        name in getattr(b, "__annotations__", ()) for b in kind.__mro__
    )
