"""The answers that callers get: receipts, events, and the errors for stored outcomes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import TypeVar

from sagacity.codec.packing import readable
from sagacity.codec.type_registry import TypeRegistry
from sagacity.components.edits import EDITS
from sagacity.components.protocols import Behavior
from sagacity.components.refusals import rejected_of
from sagacity.components.registry import Registry
from sagacity.components.rejections import NOTIFICATION, read_rejection
from sagacity.components.replies import Refusal
from sagacity.errors import (
    CommandIdConflict,
    CorruptRecord,
    DeadLettered,
    SagacityError,
    UsageError,
)
from sagacity.journal.records import (
    DAMAGED,
    DEAD,
    REJECTED,
    REMOVED,
    EventRow,
    Outcome,
    decode_message,
)
from sagacity.metadata import unpacked
from sagacity.model import Message, StoredEvent, to_datetime

State = TypeVar("State", covariant=True, default=Any)


def stored_event(row: EventRow, registry: Registry) -> StoredEvent:
    """Convert an event's row to the `StoredEvent` that users see."""
    sequence = row.sequence
    data: Any = None
    if sequence is None and row.type == NOTIFICATION.name:
        with suppress(Exception):
            sequence = NOTIFICATION.decode(row.payload).source_event_sequence
            data = read_rejection(row.payload, registry)
    else:
        behavior = registry.get(row.component)
        data = behavior.shown(_typed(row, behavior.events if row.is_history else EDITS))
    return _event(row, registry.public_name(row.component), sequence, data)


def _typed(row: EventRow, types: TypeRegistry | None) -> Any:
    """Decode an event's payload to its class, or return None if that fails."""
    try:
        return types.decode(row.type, row.payload) if types else None
    except Exception:  # A user's validator may raise any exception.
        return None


def _event(row: EventRow, domain: str, sequence: int | None, data: Any) -> StoredEvent:
    """Build a `StoredEvent`. If `data` is None, show the whole payload as plain data instead."""
    return StoredEvent(
        domain,
        row.key,
        sequence or 0,
        row.type,
        readable(row.payload) if data is None else data,
        row.correlation_id,
        row.causation_id,
        to_datetime(row.at),
        row.position,
        unpacked(row.metadata),
    )


# With `gc=False`, a reference cycle through a receipt would never be freed. So a receipt must hold
# no strong reference to the runtime or to a user's service, which might in turn hold the receipt.
class Receipt(Struct, Generic[State], frozen=True, eq=False, gc=False):
    """The proof that a command was accepted and is durable."""

    command_id: str
    correlation_id: str
    next_sequence: int
    _rows: Sequence[EventRow]
    _domain: str
    _types: TypeRegistry | None
    _read_state: "Callable[[Receipt[Any]], Any] | None" = None
    _root: str = ""
    _edition: int | None = None
    """The stream's edition (how often it had been rewritten) at the command's turn, if known."""
    _state: Any = None
    """The state after the command, if it ran as a lone command. The object is shared with the
    process's remembered states, so it must be copied and never changed."""

    @property
    def state(self) -> State:
        """A copy of the aggregate's state just after the command, while its runtime is open."""
        if self._read_state is None:
            raise UsageError(
                "a receipt has no state in a workflow's body, because a replay could not give "
                "the same one; use its events, or read the state in a step"
            )
        state: State = self._read_state(self)
        return state

    @property
    def events(self) -> list[StoredEvent]:
        """The events that the command produced, in order."""
        return [
            _event(row, self._domain, row.sequence, _typed(row, self._types)) for row in self._rows
        ]

    @property
    def position(self) -> int:
        """The journal position of the command's last event, or 0 if it produced no events."""
        return self._rows[-1].position if self._rows else 0

    def _identity(self) -> tuple[str, str, int, int]:
        return self.command_id, self.correlation_id, self.next_sequence, self.position

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Receipt) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return (
            f"Receipt(events={[event.data for event in self.events]}, "
            f"next_sequence={self.next_sequence}, position={self.position}, "
            f"correlation_id={self.correlation_id!r})"
        )


def stored_receipt(behavior: Behavior, outcome: Outcome, rows: list[EventRow]) -> Receipt:
    """Build the receipt of a command that was accepted earlier, from its outcome and its events."""
    return Receipt(
        command_id=outcome.id,
        correlation_id=outcome.correlation_id,
        next_sequence=outcome.next_sequence,
        _rows=sorted(rows, key=lambda row: row.position),
        _domain=behavior.name,
        _types=behavior.events,
        _read_state=behavior.read_state,
        _root=outcome.key,
    )


def conflict(behavior: Behavior, message: Message, outcome: Outcome) -> SagacityError | None:
    """Compare a message with the stored outcome of its id. Return None if it is a true repeat.

    Return an error if the id was used for a different command, or if the outcome is damaged.
    """
    if outcome.status == DAMAGED:
        return CorruptRecord(f"command {message.id!r} has run, but its stored outcome is damaged")
    try:
        payload = outcome.payload
        if outcome.status == DEAD:
            dead = decode_message(payload)
            payload = REMOVED if dead.edition else dead.payload
        if payload == REMOVED:
            # The earlier command's payload was removed, so only the types can be compared.
            is_known = any(outcome.type in each.by_name for each in behavior.types)
            if outcome.type == message.type or not is_known:
                return None
        first = replace(message, type=outcome.type, payload=payload)
        if payload == message.payload or behavior.decode(first) == behavior.decode(message):
            return None
    except (Exception, SystemExit):
        # This code can read the new command, so a stored command that it cannot read must differ.
        pass
    return CommandIdConflict(
        f"command id {message.id!r} was already used on {behavior.name}/{message.key} "
        f"for a different command{'' if outcome.type == message.type else f', a {outcome.type}'}"
    )


def failure(outcome: Outcome) -> SagacityError | None:
    """Return the error for a rejected or dead-lettered command, or None for an accepted one."""
    code, reason = outcome.code or "", outcome.reason or ""
    if outcome.status == DEAD:
        to = f"{outcome.component}/{outcome.key}"
        return DeadLettered(f"a message to {to} became dead letter {code}: {reason}", code)
    if outcome.status == REJECTED:
        return rejected_of(Refusal(code, reason, outcome.refusal))
    return None
