"""The behavior of a workflow that is an async function, and the analysis of that function."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from sagacity.codec.packing import Packed
from sagacity.codec.sameness import is_model
from sagacity.components.fingerprints import fingerprint, source_digest
from sagacity.components.handlers import hints_of, members
from sagacity.components.protocols import Identity, Revision, Setup
from sagacity.errors import DefinitionError, Mismatch
from sagacity.model import Message
from sagacity.workflows.defining.context import RunContext
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.signals import RunMessage, encode_message
from sagacity.workflows.history.state import RunState
from sagacity.workflows.running.actor import WorkflowBehavior
from sagacity.workflows.running.execution import Execution
from sagacity.workflows.steps.calls import Call

_SHAPE = (
    "write `async def {}(run: RunContext, input: ...) -> ...:`, with None for no input or value"
)


class FunctionBehavior(WorkflowBehavior):
    """Runs a workflow whose program is an async function, its body."""

    def __init__(
        self, flow: object, identity: Identity, body: Callable[..., Any], setup: Setup
    ) -> None:
        names, hints = list(inspect.signature(body).parameters), hints_of(body)
        if len(names) != 2 or not {names[1], "return"} <= hints.keys():
            raise DefinitionError(
                f"workflow {identity.name} must take its run and its input, and annotate the input "
                f"and its value, by which they are stored; {_SHAPE.format(body.__name__)}"
            )
        super().__init__(flow, identity, setup, hints[names[1]], hints["return"])
        self._body, self._references = body, list(_references(inspect.unwrap(body)))
        self._referenced = set(map(id, self._references))
        self._rehearsed: dict[int, set[str]] = {}
        self.logger = logging.getLogger(body.__module__)
        self.step_calls: dict[Any, Call] = {}
        """The steps whose definitions have been checked, by their functions and options."""
        helpers = [each for each in self._references if _takes_run(each)]
        self.revision = Revision(source_digest(inspect.unwrap(body), *helpers))
        upcasters = (each.function for each in setup.upcasters)
        shapes = [slot.codec.shape for slot in (self.input, self.output)]
        modules = [each for each in self._references if isinstance(each, type | FunctionType)]
        self.fingerprint = fingerprint(self.revision.digest, shapes, *upcasters, _names(modules))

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
        length = state.next_sequence
        has_doubled = length.bit_length() > (length - events).bit_length()
        if events and (has_doubled or state.state.is_terminal):
            self.replay(state)

    def replay(self, run: RunState) -> None:
        execution = self.new_program(run)
        execution.catch_up()
        execution.close()
        if execution.is_mismatched() or not (run.cancelled or run.state is SagaState.PENDING):
            execution.check()
        returned = run.value and self.output.read(run.value)
        replayed = execution.value and self.output.read(execution.value)
        if run.value is not None and run.value != execution.value and returned != replayed:
            raise Mismatch(f"the run returned {returned!r}, but replays as {replayed!r}")
        for unread in run.unread():
            self._read_sent(unread)

    @cached_property
    def message_classes(self) -> dict[str, type]:
        """The message classes that the body might receive, by name.

        They are guessed from the classes that the body refers to. `encode_sent` adds each class
        that this process sends.
        """
        named = (each for reference in self._references for each in members(reference))
        found = [str, int, *(each for each in named if isinstance(each, type))]
        for cls in found:
            found += cls.__subclasses__() if is_dataclass(cls) or is_model(cls) else []
        return {each.__name__: each for each in found}

    def knows_message(self, type: str) -> bool:
        return type in self.message_classes or any(type == u.old_name for u in self.setup.upcasters)

    def encode_sent(self, value: object) -> tuple[str, bytes, Any]:
        self.message_classes.setdefault(type(value).__name__, type(value))
        return encode_message(value, self.setup.upcasters)

    def decode(self, message: Message) -> Any:
        value = super().decode(message)
        sent = self._read_sent(value.message) if isinstance(value, RunMessage) else None
        return value if sent is None else sent

    def _read_sent(self, sent: Packed) -> Any:
        """Decode a message that was sent to a run, or return None if its class is unknown."""
        cls = self.message_classes.get(sent.packed_type)
        return cls and self.slots.of(cls, "a message").read(sent)


def check_body(body: object) -> None:
    if not (callable(body) and inspect.iscoroutinefunction(inspect.unwrap(body))):
        name = getattr(body, "__name__", "body")
        raise DefinitionError(f"a workflow's body must be async; {_SHAPE.format(name)}")


def _names(things: list[Any]) -> list[str]:
    """List each class or function with the names of its fields or parameters, for the fingerprint.

    A run whose data the code cannot read is tried again when the fingerprint changes. Field names
    are included because adding a field may be the change that makes the data readable.
    """
    return sorted(
        f"{each.__name__} {list(getattr(each, '__annotations__', ()))}" for each in things
    )


def _takes_run(thing: object) -> bool:
    """Whether `thing` looks like a helper of a workflow's body: an async function that takes a run.

    The sign is a parameter named `run`, or an annotation that mentions `RunContext`.
    """
    if not (isinstance(thing, FunctionType) and inspect.iscoroutinefunction(thing)):
        return False
    hints = map(str, thing.__annotations__.values())
    return "run" in inspect.signature(thing).parameters or any("RunContext" in h for h in hints)


def _references(body: FunctionType) -> Iterator[Any]:
    """Yield the globals, closure values and module attributes that a workflow's body refers to.

    The search continues into each async helper that takes the run.
    """
    functions = [body]
    for function in functions:
        names = sorted(set(_names_in(function.__code__)))
        found = [function.__globals__[name] for name in names if name in function.__globals__]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable is not assigned yet.
                found.append(cell.cell_contents)
        for module in [each for each in found if isinstance(each, ModuleType)]:
            found += [vars(module)[name] for name in names if name in vars(module)]
        functions += [each for each in found if _takes_run(each) and each not in functions]
        yield from found


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _names_in(inner)
