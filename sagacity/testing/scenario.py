"""`Scenario`: given-when-then tests of one component's turns, with no store."""

import difflib
import itertools
import pprint
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple, Self

from sagacity.components.copies import copy_of
from sagacity.components.protocols import Behavior, Setup, Subscribes, TakesTurns
from sagacity.components.registry import Registry
from sagacity.components.turn import Effects, Turn, derived_id
from sagacity.errors import Rejected, UsageError
from sagacity.limits import checked_id, optional_id
from sagacity.model import (
    ASK,
    EVENT,
    REJECTION,
    Address,
    Cancel,
    Id,
    Message,
    Rejection,
    Schedule,
    Send,
    SourceEvent,
    Start,
    Target,
    to_datetime,
    to_micros,
    to_seconds,
)
from sagacity.testing.simulation import START
from sagacity.workflows.history.signals import RunMessage

_RANKS = {Send: 1, Start: 1, Schedule: 2, Cancel: 2}
"""The order in which outputs are compared: events (rank 0), then commands, then timers."""


class _Source(NamedTuple):
    """The stream whose event is, or has caused, a turn's message."""

    behavior: Behavior
    root: str


class _OpenRegistry(Registry):
    """A registry that adds each component on first use, so that a test need not list them."""

    def of(self, definition: Any) -> Behavior:
        if id(definition) not in self._by_definition and hasattr(definition, "_behaviors"):
            behavior, *_ = self._by_definition[id(definition)] = definition._behaviors(self.setup)
            self.by_stored[behavior.stored] = behavior
            behavior.link(self)
        return super().of(definition)


class Scenario:
    """A given-when-then test of an aggregate, a saga or a process manager.

    For a saga, `root` is the root of the saga's source.
    """

    def __init__(self, component: object, root: Id = "root", *, now: datetime = START) -> None:
        self._registry = _OpenRegistry([], Setup())
        behavior = self._registry.of(component)
        if not isinstance(behavior, TakesTurns) or behavior.revision:
            raise TypeError(f"{behavior.name} is a {behavior.kind}; test it in a Simulation")
        self._behavior: TakesTurns = behavior
        self._sources = [*behavior.sources.values()] if isinstance(behavior, Subscribes) else []
        self._owner = behavior if behavior.evolver else self._sources[0]
        self._root = checked_id(root, "a root")
        self._now = to_micros(now)
        self._states: dict[Address, Any] = {}
        self._ids = itertools.count(1)
        self._result: list[object] | Rejected | None = None

    @property
    def state(self) -> Any:
        """A copy of the state, with the events of every `given` and `when` so far."""
        return copy_of(self._state(Address(self._owner.stored, self._root)))

    def given(self, *events: object) -> Self:
        """Add events to the component's history. For a saga, add them to its source's history."""
        return self._record(self._owner, self._root, events)

    def given_other(self, aggregate: type, root: Id, *events: object) -> Self:
        """Add events to the history of an aggregate that a saga's `@prepares` names."""
        return self._record(self._registry.of(aggregate), checked_id(root, "a root"), events)

    def when(self, message: object, *, source: tuple[type, Id] | None = None) -> Self:
        """Run a turn on a command, a source's event or a timer's message.

        `source` is the component and root that recorded the event. For a command, it is the
        component and root whose event caused the command.
        """
        origin = None
        if source:
            component, id = source
            origin = _Source(self._registry.of(component), checked_id(id, "a root"))
        for each in self._sources:
            assert each.evolver is not None
            codec = each.evolver.events.by_class.get(type(message))
            if codec and (origin is None or origin.behavior is each):
                root = self._root if origin is None else origin.root
                payload, _ = codec.encode(message)
                sent = self._message(EVENT, codec.name, payload, _Source(each, root))
                if each is self._owner:
                    self._record(each, root, [message])
                return self._run(sent, None)
        if self._behavior.evolver is None:
            raise TypeError(f"{type(message).__name__} is not an event of {self._owner.name}")
        name, payload, value = self._behavior.encode(message)
        return self._run(self._message(ASK, name, payload, origin), value)

    def when_rejected(
        self, send: Send, *, reason: str = "", code: str = "rejected", event: object = None
    ) -> Self:
        """Run the `@rejected` handler for a refused `Send`. `event` is what caused the `Send`."""
        if self._behavior.evolver is None:
            raise TypeError(f"a saga's refusals go to its source; test {self._owner.name}")
        target = self._registry.of(send.target)
        command = send.command
        if target.revision is None:
            _, _, command = target.encode(command)
        kind = "saga" if self._behavior.kind == "aggregate" else self._behavior.kind
        sent_to = Target(target.name, checked_id(send.root, "a root"))
        rejection = Rejection(command, sent_to, reason, code, "scenario", kind, None, event)
        return self._run(self._message(REJECTION, "RejectionNotification", b""), rejection)

    def then(self, *outputs: object) -> Self:
        """Assert that the last turn produced exactly these events, commands and timers.

        With no arguments, assert that it produced nothing.
        """
        __tracebackhide__ = True
        result = self._outcome()
        # Events, commands and timers commit together, so order matters only within each kind.
        expected = sorted(map(self._plain, outputs), key=lambda each: _RANKS.get(type(each), 0))
        if result != expected:
            raise self._mismatch(expected, result)
        return self

    def then_rejected(self, *, code: str | None = None, reason: str | None = None) -> Self:
        """Assert that the last command was refused, with this code and reason if they are given."""
        __tracebackhide__ = True
        result = self._outcome()
        seen = result if isinstance(result, Rejected) else Rejected("...", "...")
        wanted = Rejected(
            seen.reason if reason is None else reason, seen.code if code is None else code
        )
        if seen is not result or (seen.reason, seen.code) != (wanted.reason, wanted.code):
            raise self._mismatch(wanted, result)
        return self

    def _state(self, address: Address) -> Any:
        if address not in self._states:
            evolver = self._registry.get(address.component).evolver
            self._states[address] = evolver and evolver.cls(address.key)
        return self._states[address]

    def _record(self, behavior: Behavior, root: str, events: Iterable[object]) -> Self:
        if behavior.evolver is None:
            raise TypeError(f"{behavior.name} is a {behavior.kind}, which has no events")
        for event in events:
            if type(event) not in behavior.evolver.events.by_class:
                raise TypeError(f"{type(event).__name__} is not an event of {behavior.name}")
            behavior.evolver.record(self._state(Address(behavior.stored, root)), event)
        return self

    def _message(
        self, kind: str, type: str, payload: bytes, source: _Source | None = None
    ) -> Message:
        message = Message(
            component=self._behavior.stored,
            key=self._root,
            kind=kind,
            id=f"message-{next(self._ids)}",
            type=type,
            payload=payload,
            correlation_id="scenario",
            at=self._now,
        )
        if source is not None:
            stream = Address(source.behavior.stored, source.root)
            sequence = getattr(self._state(stream), "next_sequence", 0)
            message.source = SourceEvent(stream.component, stream.key, sequence, self._now)
        return message

    def _run(self, message: Message, value: object) -> Self:
        state = self._state(message.address)
        turn = Turn(message, self._now, state, value, None, lambda at: copy_of(self._state(at)))
        self._result = None
        try:
            self._result = self._outputs(message, self._behavior.turn(turn))
        except Rejected as refusal:
            if message.kind != ASK:
                raise  # In production, refusing anything but a command makes a dead letter.
            self._result = refusal
        return self

    def _outputs(self, cause: Message, effects: Effects) -> list[object]:
        """Decode a turn's effects from their stored form into the values that `then` compares."""
        behavior, outputs = self._behavior, list[object]()
        if behavior.evolver:
            outputs += [behavior.evolver.events.decode(*event) for event in effects.events]
        count = len(effects.events) + len(effects.messages) + len(effects.timers)
        unnamed = {derived_id(cause, f"run {index}") for index in range(count)}
        for sent in effects.messages:
            assert isinstance(sent, Message)
            target = self._registry.get(sent.component)
            definition: Any = target.definition
            value = target.decode(sent)
            if target.kind == "workflow" and sent.type != RunMessage.__name__:
                outputs.append(Start(definition, value, None if sent.key in unnamed else sent.key))
            else:
                outputs.append(Send(definition, sent.key, value, sent.expected_sequence))
        for name, timer in effects.timers:
            if timer is None:
                outputs.append(Cancel(name))
            else:
                at = to_datetime(timer.not_before)
                outputs.append(self._plain(Schedule(name, behavior.decode(timer), at=at)))
        return outputs

    def _plain(self, output: object) -> object:
        """Normalize an output's id or due time, so that equivalent outputs compare equal."""
        if isinstance(output, Send):
            return replace(output, root=checked_id(output.root, "a root"))
        if isinstance(output, Start):
            return replace(output, id=optional_id(output.id, "a run id"))
        if not isinstance(output, Schedule):
            return output
        after = output.at - to_datetime(self._now) if output.at else output.after or 0
        return Schedule(output.name, output.message, after=timedelta(seconds=to_seconds(after)))

    def _outcome(self) -> list[object] | Rejected:
        if self._result is None:
            raise UsageError("call when(...) before then(...)")
        return self._result

    def _mismatch(
        self, expected: Sequence[object] | Rejected, actual: Sequence[object] | Rejected
    ) -> AssertionError:
        lines = [line.rstrip() for line in difflib.ndiff(_lines(expected), _lines(actual))]
        heading = f"{self._behavior.name}/{self._root} did otherwise (- expected, + actual):"
        return AssertionError("\n".join([heading, *lines]))


def _lines(result: Sequence[object] | Rejected) -> list[str]:
    if isinstance(result, Rejected):
        return [f"Rejected({result.reason!r}, code={result.code!r})"]
    texts = [pprint.pformat(each, width=96) for each in result] or ["(nothing)"]
    return "\n".join(texts).splitlines()
