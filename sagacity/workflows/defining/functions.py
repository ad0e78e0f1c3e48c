"""The behavior of a workflow that is an async function, and the analysis of that function."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import is_dataclass, replace
from functools import cached_property, partial
from types import FunctionType, MethodType
from typing import Any

from sagacity.codec.packing import Packed, readable
from sagacity.codec.sameness import is_model
from sagacity.codec.scalars import is_lazy_text
from sagacity.codec.upcasters import name_of
from sagacity.components.code.applications import Application
from sagacity.components.code.objects import closure_of, is_a, members_of, namespace_of
from sagacity.components.code.outlines import nested_code
from sagacity.components.fingerprints import Reach, fingerprint
from sagacity.components.handlers import hints_of, members, signature_of
from sagacity.components.protocols import Identity, Revision, Setup
from sagacity.errors import DefinitionError, Mismatch, UnknownShape
from sagacity.model import Message
from sagacity.workflows.defining.context import RunContext
from sagacity.workflows.defining.origins import Origins
from sagacity.workflows.history.events import Replied, SagaState
from sagacity.workflows.history.signals import RunMessage, encode_signal, subclasses_of, wrapped
from sagacity.workflows.history.state import RunState
from sagacity.workflows.running.actor import WorkflowBehavior
from sagacity.workflows.running.clocks import refusing_clocks
from sagacity.workflows.running.closures import with_copies
from sagacity.workflows.running.execution import Execution
from sagacity.workflows.running.rehearsals import Rehearsed
from sagacity.workflows.steps.calls import Call

_SHAPE = (
    "write `async def {}(run: RunContext, input: ...) -> ...:`, with None for no input or value"
)


class FunctionBehavior(WorkflowBehavior):
    """Runs a workflow whose program is an async function, its body."""

    def __init__(
        self, flow: object, identity: Identity, body: Callable[..., Any], setup: Setup
    ) -> None:
        names, hints = list(signature_of(body).parameters), hints_of(body)
        if len(names) != 2 or not {names[1], "return"} <= hints.keys():
            raise DefinitionError(
                f"workflow {identity.name} must take its run and its input, and annotate the input "
                f"and its value, by which they are stored; {_SHAPE.format(body.__name__)}"
            )
        super().__init__(flow, identity, setup, hints[names[1]], hints["return"])
        self._body, self._references = body, list(_references(inspect.unwrap(body)))
        self._referenced = set(map(id, self._references))
        self._rehearsed = Rehearsed(Application.of(body.__module__))
        self.logger = logging.getLogger(body.__module__)
        self.step_calls: dict[Any, Call] = {}
        """The steps whose definitions have been checked, by their functions and options."""
        self._reach = Reach(body)
        self.revision = Revision(self._reach.digest)
        self.origins = Origins(inspect.unwrap(body), self._reach)
        upcasters = (each.function for each in setup.upcasters)
        shapes = [slot.codec.shape for slot in (self.input, self.output)]
        self.fingerprint = fingerprint(self.revision.digest, shapes, *upcasters)

    def keep_step_call(self, key: tuple[Any, ...], call: Call) -> None:
        """Add to `step_calls`, unless the step has a function that one run may have made."""
        assert call.step is not None
        limit_key = call.step.limit and call.step.limit.key
        if all(map(self._is_lasting, (call.step.action, call.step.compensate, limit_key))):
            if len(self.step_calls) > 4096:
                self.step_calls.clear()
            with suppress(TypeError):  # An option cannot be hashed.
                self.step_calls[key] = call

    def _is_lasting(self, function: object) -> bool:
        """Whether a function, or the object that it is a method of, is the same for every run."""
        owner = function.__self__ if isinstance(function, MethodType) else function
        is_global = isinstance(owner, FunctionType) and "<locals>" not in owner.__qualname__
        return is_global or not callable(function) or id(owner) in self._referenced

    def is_made_by_body(self, action: object) -> bool:
        """Guess whether an action is a `partial` that the body built itself.

        The guess is yes if the body refers to `functools.partial`, and not to this object. Values
        that the body binds may differ at a replay, so they are recorded and compared like the
        step's arguments.
        """
        named = self._referenced
        return isinstance(action, partial) and id(partial) in named and id(action) not in named

    def record_bound(self, call: Call, action: partial[Any]) -> None:
        """Treat the storable values that the body has bound to an action as the step's arguments.

        The step's functions get copies, except of the application's objects that the body names.
        """
        assert call.step is not None
        copied = {}
        for name, slot, value in self.slots.of_bound(action):
            call.names = f"{call.names} {name}".lstrip()
            argument = slot.argument(value)
            call.arguments, call.slots = [*call.arguments, argument], [*call.slots, slot]
            if slot.codec.node.is_mutable and id(value) not in self._referenced:
                copied[id(value)] = argument
        if copied:
            undo = with_copies(call.step.compensate, copied)
            call.step = replace(call.step, action=with_copies(action, copied), compensate=undo)

    def new_program(self, run: RunState) -> Execution:
        def begin(execution: Execution) -> Any:
            assert run.input is not None
            return self._body(RunContext(self, execution), self.input.read(run.input))

        return Execution(run, begin, self.output.pack, self._rehearsed)

    def audit(self, state: RunState, events: int) -> None:
        """In a simulation, replay the body to check that it is deterministic.

        To keep that cheap, replay only when the history has doubled in length, or the run has
        ended.
        """
        length = state.next_sequence - state.first_sequence
        has_doubled = length.bit_length() > (length - events).bit_length()
        if events and (has_doubled or state.state.is_terminal):
            self._replay(state)

    def replay(self, run: RunState) -> None:
        with refusing_clocks(self._rehearsed.application):
            self._replay(run)

    def _replay(self, run: RunState) -> None:
        execution = self.new_program(run)
        execution.catch_up()
        execution.close()
        if execution.is_mismatched() or not (run.cancelled or run.state is SagaState.PENDING):
            execution.check()
        returned = run.value and self.output.read(run.value)
        replayed = execution.body.value and self.output.read(execution.body.value)
        if run.value is not None and run.value != execution.body.value and returned != replayed:
            raise Mismatch(f"the run returned {returned!r}, but replays as {replayed!r}")
        for unread in run.unread():
            self._read_sent(unread.message)

    @cached_property
    def _classes(self) -> dict[str, list[type]]:
        """The classes that the body might receive, by name, with the likeliest of each name first.

        They are the classes that the body can reach, and the subclasses of the records among them.
        `encode_sent` adds each class that this process sends.
        """
        found = [str, int, *(cls for each in self._reach.values() for cls in _classes_in(each))]
        by_name: dict[str, list[type]] = {}
        for cls in found:
            if cls not in (namesakes := by_name.setdefault(name_of(cls), [])):
                namesakes.append(cls)
                is_record = is_dataclass(cls) or (is_model(cls) and cls.__name__ != "BaseModel")
                found += type.__subclasses__(cls) if is_record else []
        return by_name

    @property
    def message_classes(self) -> dict[str, type]:
        """The class that the body most likely receives under each name."""
        return {name: classes[0] for name, classes in self._classes.copy().items()}

    def knows_message(self, type: str) -> bool:
        return type in self._classes or any(type == u.old_name for u in self.setup.upcasters)

    def is_subclass(self, name: str, bases: tuple[type, ...]) -> bool:
        """Whether the messages that are stored under `name` are of one of these classes."""
        known = self._classes.get(name, ())[:1] if bases and name != "bool" else ()
        return any(issubclass(cls, bases) for cls in known)

    def encode_sent(self, value: Any, ask_id: str = "") -> tuple[str, bytes, Any]:
        if isinstance(value, RunMessage):
            return encode_signal(value)
        if is_lazy_text(value):
            value = str(value)
        if (subclasses := subclasses_of(value)) and not any(map(self.knows_message, subclasses)):
            # The body names none of these classes, so it can only receive the text or the number.
            value = str.__str__(value) if isinstance(value, str) else int.__int__(value)
        if ask_id and not self._may_answer(type(value)):
            raise TypeError(f"the body of {self.name} names no class {type(value).__name__}")
        if type(value) not in (classes := self._classes.setdefault(name_of(type(value)), [])):
            classes.append(type(value))
        return encode_signal(wrapped(value, self.setup.upcasters, ask_id))

    def _may_answer(self, cls: type) -> bool:
        """Whether the body names a class, so that a `run.answer` might take its instances."""
        if cls in (str, int):
            reached = (_classes_in(each) for each in self._reach.values())
            return id(cls) in self._referenced or any(cls in each for each in reached)
        return cls in self._classes.get(name_of(cls), ())

    def can_read(self, reply: Replied) -> bool:
        """Whether this process has come across the function that gave a reply."""
        return reply.value is None or reply.value.packed_type in self.slots.replies

    def read_reply(self, reply: Replied, run: RunState) -> Any:
        """Decode the value of a reply to `Run.ask`, by the annotation of the function that gave it.

        This process learns of that function by executing the body, so it may replay the run first.
        """
        assert reply.value is not None
        if not self.can_read(reply):
            with closing(self.new_program(run)) as execution:
                execution.catch_up()
        slot = self.slots.replies.get(reply.value.packed_type)
        for cls in () if slot else self._classes.get(reply.value.packed_type, ())[:1]:
            slot = self.slots.of(cls, "a reply")
        return readable(reply.value.packed) if slot is None else slot.read(reply.value)

    def decode(self, message: Message) -> Any:
        value = super().decode(message)
        sent = self._read_sent(value.message) if isinstance(value, RunMessage) else None
        return value if sent is None else sent

    def _read_sent(self, sent: Packed) -> Any:
        """Decode a message that was sent to a run, or return None if its class is unknown."""
        misfit = None
        for cls in self._classes.get(sent.packed_type, ()):
            try:
                return self.slots.of(cls, "a message").read(sent)
            except DefinitionError:
                continue  # The class cannot be stored, so it only shares the message's name.
            except UnknownShape as error:
                misfit = misfit or error
        if misfit is not None:
            raise misfit
        return None


def check_body(body: object) -> None:
    if not (callable(body) and inspect.iscoroutinefunction(inspect.unwrap(body))):
        name = getattr(body, "__name__", "body")
        raise DefinitionError(f"a workflow's body must be async; {_SHAPE.format(name)}")


def _classes_in(value: object) -> list[type]:
    """Return a class and the classes nested in it, or the classes of a union."""
    if is_a(value, type):
        return [value, *(each for each in members_of(value).values() if is_a(each, type))]
    if type(value).__module__ in ("types", "typing", "typing_extensions"):
        with suppress(NameError):  # A `type` statement may name what only a type checker imports.
            return [each for each in members(value) if is_a(each, type)]
    return []


def _takes_run(thing: object) -> bool:
    """Whether `thing` looks like a helper of a workflow's body: an async function that takes a run.

    The sign is a parameter named `run`, or an annotation that mentions `RunContext`.
    """
    if not (type(thing) is FunctionType and inspect.iscoroutinefunction(thing)):
        return False
    code = getattr(inspect.unwrap(thing), "__code__", thing.__code__)
    if annotate := getattr(thing, "__annotate__", None):
        # From Python 3.14, reading the annotations would evaluate them, so read their code.
        hints = [*annotate.__code__.co_names, *annotate.__code__.co_consts]
    else:
        hints = list(thing.__annotations__.values())
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return "run" in parameters or any("RunContext" in str(each) for each in hints)


def _references(body: FunctionType) -> Iterator[Any]:
    """Yield the globals, closure values and module attributes that a workflow's body names itself.

    The search continues into each async helper that takes the run, and no further, because
    `is_made_by_body` decides from the result what a run records.
    """
    functions = [body]
    for function in functions:
        names = sorted({name for code in nested_code(function.__code__) for name in code.co_names})
        found = [function.__globals__[name] for name in names if name in function.__globals__]
        found += closure_of(function).values()
        found += [cls for cls in (str, int) if cls.__name__ in names]
        for namespace in list(filter(None, map(namespace_of, found))):
            found += [namespace[name] for name in names if name in namespace]
        functions += [each for each in found if _takes_run(each) and each not in functions]
        yield from found
