"""Converts what a handler returned into the effects of its turn: events, messages and timers."""

from collections.abc import Iterable, Sequence
from itertools import islice
from types import GeneratorType
from typing import Any

from sagacity import limits
from sagacity.components.handlers import check_ran
from sagacity.components.protocols import Behavior, Subscribes
from sagacity.components.terms import terms_of
from sagacity.components.turn import Effects, Turn, derived_id
from sagacity.errors import DefinitionError, LimitExceeded
from sagacity.model import (
    EVENT,
    SECOND,
    SEND,
    TIMER,
    Address,
    Cancel,
    Message,
    Origin,
    Schedule,
    Send,
    Start,
    to_micros,
    to_seconds,
)

_SEVERAL = frozenset({list, tuple, GeneratorType})
"""The types in which a handler returns several outputs."""

_END_AFTER_WORK = 4
"""The least sequence number of a failed run's `RunEnded` if the run began any operation. Before it
come the run's start, the operation's start and end, and the run's failure."""


def listed(result: Any) -> Sequence[Any]:
    """Return a handler's result as a sequence of outputs.

    If the handler is a generator, its body runs here. So call this before checking that the handler
    left the state unchanged.
    """
    if result is None:
        return ()
    if type(result) not in _SEVERAL:
        return (result,)
    outputs = list(islice(result, limits.OUTPUTS_PER_TURN + 1))
    if len(outputs) > limits.OUTPUTS_PER_TURN:
        raise LimitExceeded(f"a turn may have {limits.OUTPUTS_PER_TURN:,} outputs, and no more")
    return outputs


def effects_of(behavior: Behavior, turn: Turn, outputs: Iterable[Any]) -> Effects:
    """Encode a handler's outputs as effects, and apply the events among them to `turn.state`."""
    events: list[tuple[str, bytes]] = []
    messages: list[Message] = []
    timers: list[tuple[str, Message | None]] = []
    evolver = behavior.evolver
    for index, output in enumerate(outputs):
        kind = type(output)
        if kind is Send or kind is Start:
            messages.append(_command(behavior, turn, index, output))
        elif evolver is None:
            check_ran(output, f"a handler of {behavior.name}")
            raise DefinitionError(
                f"{behavior.name} returned a {kind.__name__}; a saga returns Send or Start"
            )
        elif kind is Schedule:
            name = limits.checked_id(output.name, "a timer's name")
            timers.append((name, _timer(behavior, turn, index, name, output)))
        elif kind is Cancel:
            timers.append((limits.checked_id(output.name, "a timer's name"), None))
        else:
            events.append(evolver.record(turn.state, output))
    return Effects(events, messages, timers)


def _command(issuer: Behavior, turn: Turn, index: int, output: Send | Start) -> Message:
    """Build the message for a `Send` or a `Start`, with the address that a rejection returns to."""
    if not isinstance(issuer, Subscribes):
        raise DefinitionError(
            f"{issuer.name} returned {type(output).__name__}, which an aggregate cannot; "
            "return an event, and let a saga react to it"
        )
    cause = turn.message
    if isinstance(output, Send):
        target, key, value = issuer.registry.of(output.target), output.root, output.command
    else:
        key = derived_id(cause, f"run {index}") if output.id is None else output.id
        target, value = issuer.registry.of(output.flow), output.input
    address = Address(target.stored, limits.checked_id(key, "a root or run id"))
    encode = target.encode_sent if isinstance(output, Send) else target.encode
    type_name, payload, _ = encode(value)
    message = turn.output(index, address, SEND, type_name, payload)
    message.revision = target.revision.number if target.revision else 0
    reply_to = Address(issuer.stored, cause.key)
    event = None
    if cause.kind == EVENT and cause.source:
        message.source, event = cause.source, (cause.type, cause.payload)
        if issuer.evolver is None:
            reply_to = cause.source.address
        if cause.type == "RunEnded" and (issuer.evolver is not None or isinstance(output, Send)):
            # A run has finished, and some state decides what follows, as in a queue of jobs. That
            # is progress even if the run's work failed, so a new chain begins. A run that completed
            # its work has begun one itself. Any other run counts as one hop, for its start.
            has_failed = getattr(issuer.decode(cause), "error", None) is not None
            if has_failed and (cause.source.sequence or 0) >= _END_AFTER_WORK:
                message.hops = 0
            elif isinstance(output, Send):
                message.hops = cause.hops
    message.origin = Origin(issuer.name, issuer.kind, reply_to, event)
    if isinstance(output, Start):
        message.terms = terms_of(
            issuer.registry, turn.now, limit=output.limit, priority=output.priority
        )
    if isinstance(output, Send) and output.expected_sequence is not None:
        message.expected_sequence = limits.checked_sequence(output.expected_sequence)
    return message


def _timer(owner: Behavior, turn: Turn, index: int, name: str, output: Schedule) -> Message:
    """Build the message that a scheduled timer will deliver to the actor that set it."""
    address = Address(owner.stored, turn.message.key)
    type_name, payload, _ = owner.encode(output.message)
    message = turn.output(index, address, TIMER, type_name, payload)
    message.timer = name
    message.hops = 0
    if output.at is not None:
        message.not_before = to_micros(output.at)
    else:
        message.not_before = limits.later(turn.now, to_seconds(output.after or 0) * SECOND)
    return message
