"""State handlers: a projector's handlers that take a root's state instead of an event.

A state handler is given the root's current state, read when one of the root's events is delivered.
So an event that is delivered again after a crash cannot bring back an older state, and the cost of
a call does not depend on the length of the root's history.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from sagacity.components.edits import EDITS, Rewritten
from sagacity.components.handlers import Handler, inherited
from sagacity.components.protocols import Behavior
from sagacity.components.state import EventSourced
from sagacity.components.subscriptions import is_edit
from sagacity.errors import DefinitionError
from sagacity.model import Address, Message

ReadState = Callable[[Behavior, str], Any]
"""Returns a copy of the current state of a component's root."""


def state_handlers(
    projector: str, handlers: Mapping[type, Handler], sources: Mapping[str, Behavior]
) -> dict[str, Handler]:
    """Find the state handlers among a projector's handlers, by the stored name of their source."""
    classes = {name: each.evolver.cls for name, each in sources.items() if each.evolver}
    for kind in handlers:
        if issubclass(kind, EventSourced) and not any(kind in c.__mro__ for c in classes.values()):
            raise DefinitionError(
                f"{projector} handles the state of {kind.__name__}; add that to its sources="
            )
    by_class = inherited(handlers, classes.values())
    return {name: by_class[cls] for name, cls in classes.items() if cls in by_class}


class StateChanges:
    """Decides which events of one batch lead to a call of a state handler.

    The whole batch has committed, so the state that is read for a root's first event includes the
    root's other events of the batch.
    """

    def __init__(self, sources: Mapping[str, Behavior], handled: Collection[str]) -> None:
        self._sources, self._handled, self._seen = sources, handled, set[Address]()

    def source_of(self, message: Message) -> tuple[Behavior, str] | None:
        """The component and the root whose state is to be read for this event, if any."""
        if (source := message.source) is None or source.component not in self._handled:
            return None
        if is_edit(message):
            # A handler for `Rewritten` may delete the root's data, which the state must restore.
            if EDITS.class_of(message.type) is not Rewritten:
                return None
        elif source.address in self._seen:
            return None
        self._seen.add(source.address)
        return self._sources[source.component], source.key
