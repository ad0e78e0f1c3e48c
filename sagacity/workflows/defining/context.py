"""`RunContext`: what the body of a function workflow can ask its run to do."""

import inspect
import logging
import math
import sys
from collections.abc import Awaitable, Callable, Generator
from datetime import datetime
from functools import cached_property, partial, wraps
from types import FunctionType
from typing import (
    Any,
    Generic,
    NoReturn,
    Protocol,
    TypeVarTuple,
    Unpack,
    cast,
    is_typeddict,
    overload,
)

from msgspec.structs import replace
from typing_extensions import TypeForm, TypeVar

from sagacity import limits
from sagacity.actors.aggregate import Aggregate
from sagacity.codec.packing import Packed, pack, readable
from sagacity.components.handlers import members
from sagacity.components.items import encode_value
from sagacity.components.protocols import Behavior, Components, Setup
from sagacity.components.refusals import as_refusal, refusal_of
from sagacity.components.replies import RECEIPT
from sagacity.components.terms import Deadline, terms_of
from sagacity.components.transactions import require_database
from sagacity.engine.callers.answers import Receipt
from sagacity.errors import DefinitionError, LimitExceeded
from sagacity.journal.records import EventRow
from sagacity.metadata import unpacked
from sagacity.model import (
    SECOND,
    Id,
    Message,
    Seconds,
    Startable,
    to_datetime,
    to_micros,
    to_seconds,
)
from sagacity.workflows.defining.origins import Origins
from sagacity.workflows.history.events import Replied
from sagacity.workflows.history.signals import UndoRun, encode_signal
from sagacity.workflows.running.body import Body, Continuing, never_awaited
from sagacity.workflows.running.branches import Gather
from sagacity.workflows.running.closures import Shareable, reassigned
from sagacity.workflows.running.execution import Execution
from sagacity.workflows.scheduling.limits import KeyedLimit, Limit
from sagacity.workflows.steps.callables import hint_of
from sagacity.workflows.steps.calls import Call
from sagacity.workflows.steps.signatures import (
    Argument,
    Slot,
    Slots,
    check_call,
    is_async,
    name_of_function,
)
from sagacity.workflows.steps.steps import StepContext, StepOptions, stable_key, step

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])
Arguments = TypeVarTuple("Arguments")
_UNDO_RUN = Packed(*encode_signal(UndoRun())[:2])


class FlowInBody(Protocol):
    """The parts of a workflow's behavior that its own body, or a parent's body, needs."""

    name: str
    stored: str
    logger: logging.Logger
    origins: Origins
    setup: Setup
    registry: Components
    slots: Slots
    input: Slot
    output: Slot
    step_calls: dict[Any, Call]

    def is_made_by_body(self, action: object) -> bool: ...

    def is_subclass(self, name: str, bases: tuple[type, ...]) -> bool: ...

    def record_bound(self, call: Call, action: partial[Any]) -> None: ...
    def keep_step_call(self, key: tuple[Any, ...], call: Call) -> None: ...


class Operation(Generic[T]):
    """The awaitable that `run.step` and its siblings return. It does nothing until awaited."""

    def __init__(self, body: Body, request: Call | Gather | LimitExceeded, name: str) -> None:
        self._body, self._request, self._is_awaited = body, request, False
        self._made_in = body.branch().unawaited
        self._made_in[self] = self._name = name

    def _take(self) -> None:
        """Mark this object as gathered, so that it is not reported as never awaited."""
        self._made_in.pop(self, None)

    def __await__(self) -> Generator[Any, Any, T]:
        body = self._body
        unawaited = body.branch().unawaited
        if len(unawaited) > 1 and self in unawaited and next(iter(unawaited)) is not self:
            body.stop(never_awaited(next(iter(unawaited.values()))))
        if self._is_awaited:
            body.stop(DefinitionError(f"{self._name} is awaited twice; keep its result"))
        self._made_in.pop(self, None)
        self._is_awaited = True
        if type(self._request) is LimitExceeded:
            raise self._request
        result: T = yield self._request
        return result


class _Never:
    """What `run.step` and the like return to a body that caught the exception meant to stop it.

    Awaiting this suspends the body for good, so that the body can start nothing more.
    """

    def __await__(self) -> Generator[None, None, None]:
        yield


def _defines(method: Method) -> Method:
    """Decorate a `RunContext` method so that a wrong argument stops the body.

    Such a mistake is a bug in the workflow, which the body must not be able to catch. A value past
    a limit is no such mistake, as it depends on data: awaiting the operation raises the error.
    """

    @wraps(method)
    def define(self: "RunContext", /, *arguments: Any, **options: Any) -> Any:
        may_ask = False
        try:
            may_ask = self._body.may_ask()
        finally:
            # Python would warn that the branches of a gather were never awaited.
            for branch in () if may_ask else filter(inspect.iscoroutine, arguments):
                branch.close()
        if not may_ask:
            return _Never()
        try:
            operation = method(self, *arguments, **options)
        except LimitExceeded as error:
            return Operation(self._body, error, method.__name__)
        except (TypeError, ValueError) as error:
            mistake = DefinitionError(str(error))
            mistake.__cause__ = error.__cause__
        else:
            caller = sys._getframe(1)
            operation._request.site = id(caller.f_code) + caller.f_lasti
            return operation
        self._body.stop(mistake)

    return cast(Method, define)


class _RunLogger(logging.LoggerAdapter[logging.Logger], Shareable):
    """A logger that is silent while its run's body is being replayed or closed."""

    def __init__(self, flow: FlowInBody, execution: Execution) -> None:
        super().__init__(flow.logger, {"workflow": flow.name, "run_id": execution.run.root})
        self._execution = execution

    def isEnabledFor(self, level: int) -> bool:
        return self._execution.is_live and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


class RunContext(Shareable):
    """The first argument of a workflow's body, through which it runs steps, waits and branches."""

    def __init__(self, flow: FlowInBody, execution: Execution) -> None:
        self._flow, self._execution, self._body = flow, execution, execution.body
        self.id = execution.run.root

    @property
    def now(self) -> datetime:
        """The body's clock: when the latest result or failure that it was given was recorded.

        Before the first result, it is when the run started. It is the same at every replay.
        """
        self._body.branch()
        return to_datetime(self._execution.now)

    @property
    def metadata(self) -> dict[str, str]:
        """The metadata of the call that started the run, or that led to its start."""
        return unpacked(self._execution.run.metadata)

    @cached_property
    def logger(self) -> logging.LoggerAdapter[logging.Logger]:
        """The logger of the body's module, which logs a line once and not again at a replay.

        Its records have the attributes `workflow` and `run_id`.
        """
        return _RunLogger(self._flow, self._execution)

    def new_id(self) -> str:
        """Return a unique id, which is the same at every replay."""
        key = self._body.branch().next_key("(id)")
        return stable_key(self._flow.stored, self._execution.reused_source() or self.id, key)

    def emit(self, value: object) -> None:
        """Add a value to the run's stream, exactly once. It takes what `ctx.emit` takes."""
        if self._body.may_ask():
            self._execution.emit(encode_value(value))

    def patched(self, name: str) -> bool:
        """Guard a change to the body: False for a run that passed this point before the change."""
        self._body.branch()
        return self._execution.is_patched(limits.checked_id(name, "a patch's name"))

    @overload
    def step(
        self,
        action: Callable[[StepContext[Any], *Arguments], Awaitable[T]],
        /,
        *arguments: *Arguments,
        compensate: Callable[[StepContext[Any], T | None, *Arguments], object] | None = None,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> Operation[T]: ...
    # The union keeps an async action from matching here too, which would make its result `Any`.
    @overload
    def step(
        self,
        action: Callable[[StepContext[Any], *Arguments], Awaitable[T] | T],
        /,
        *arguments: *Arguments,
        compensate: Callable[[StepContext[Any], T | None, *Arguments], object] | None = None,
        name: str | None = None,
        **options: Unpack[StepOptions],
    ) -> Operation[T]: ...
    @_defines  # type: ignore[misc]
    def step(
        self,
        action: Any,
        /,
        *arguments: Any,
        compensate: Any = None,
        name: Any = None,
        **options: Any,
    ) -> Operation[Any]:
        """Call `action(ctx, *arguments)` durably. `compensate(ctx, result, *arguments)` undoes it.

        If awaiting the step raises the action's own `Rejected`, or `StepFailed`, the step has had
        no effect or has been undone, unless the `StepFailed` is `in_doubt`.
        """
        flow, key = self._flow, (action, len(arguments), compensate, name, *options.items())
        try:
            defined = flow.step_calls[key]
        except (KeyError, TypeError):
            defined = self._define_step(action, len(arguments), compensate, name, options)
            flow.keep_step_call(key, defined)
            defined = replace(defined, mistake=self._reassigned(defined.name, action, compensate))
        given = [*map(Slot.argument, defined.slots, arguments)]
        call = replace(defined, arguments=given, inputs=given)
        if type(action) is not FunctionType and flow.is_made_by_body(action):
            flow.record_bound(call, action)
        return Operation(self._body, call, call.name)

    def _reassigned(self, step: str, *functions: object) -> str:
        return reassigned(functions, self._body.frames(), step)

    def _define_step(
        self, action: Any, count: int, compensate: Any, name: Any, options: dict[str, Any]
    ) -> Call:
        """Check a step's functions and options. Return its call, with no arguments yet."""
        is_named, origins = name is not None, self._flow.origins
        name = _checked_name(name_of_function(action) if name is None else name)
        parameters, result, names = self._flow.slots.of_action(action, count)
        if compensate is not None:
            check_call(compensate, ("ctx", "result", *["..."] * count))
        for unknown in options.keys() - StepOptions.__annotations__.keys():
            raise DefinitionError(
                f"run.step has no option {unknown}=; give the action's arguments by position"
            )
        defined = step(name, action, compensate, **options)
        if defined.transactional:
            require_database(self._flow.setup, f"step {name}")
        if defined.limit:
            self._flow.registry.of(defined.limit.limit)
        slots = [*parameters, result]
        call = Call("step", name, read=result.read, slots=slots, step=defined, result=result)
        call.names = names
        if not is_named:
            call.origin = origins.of(action)
            call.is_namesake = partial(origins.is_namesake, name, call.origin)
        return call

    @_defines
    def ask(
        self, aggregate: type[Aggregate], root: Id, command: object, *, compensate: object = None
    ) -> Operation[Receipt]:
        """Send a command, exactly once. Give its receipt, or raise its `Rejected`.

        `compensate` is a command to the same root. It is sent if `command` was accepted and must be
        undone, because a gather around it or the whole run fails, or the run is cancelled.
        """
        target, key = self._component(aggregate, "aggregate"), limits.checked_id(root, "a root")
        sent = _packed(target, command)
        undo = None if compensate is None else _packed(target, compensate)

        def read(packed: Packed) -> Any:
            return target.decode(Message("", "", "", "", packed.packed_type, packed.packed, "", 0))

        given = [_plain(target.stored), _plain(key), Argument(sent, read)]
        call = Call("command", "ask", given, lambda stored: _receipt(target, key, stored))
        call.target, call.key, call.undo_command = target, key, undo
        return Operation(self._body, call, f"ask({type(command).__name__})")

    @overload
    def receive(self, kind: TypeForm[T], *, timeout: None = None) -> Operation[T]: ...
    @overload
    def receive(self, kind: TypeForm[T], *, timeout: Seconds) -> Operation[T | None]: ...
    @_defines
    def receive(self, kind: Any, *, timeout: Seconds | None = None) -> Operation[Any]:
        """Wait for the oldest unread message of a class or a union. Give None at the timeout."""
        return Operation(self._body, self._receiving("receive", kind, timeout), "receive")

    def _receiving(self, name: str, kind: Any, timeout: Seconds | None) -> Call:
        classes = members(kind)
        if not all(isinstance(each, type) and each not in (Any, object) for each in classes):
            raise DefinitionError("run.receive takes a class, or a union such as Yes | No")
        if any(map(is_typeddict, classes)):
            raise DefinitionError("a TypedDict is sent as a plain dict; receive a dataclass")
        span = None if timeout is None else _micros(timeout)
        slots = self._flow.slots.of_messages(classes)
        plain = tuple(each for each in (str, int) if each in classes)

        def slot_for(name: str) -> Slot | None:
            return next((each for each in slots if each.types.class_of(name)), None)

        def read_names(stored: Packed) -> list[str]:
            found = ((name, slot_for(name)) for name in readable(stored.packed))
            return sorted(slot.codec.name if slot else name for name, slot in found)

        def read(message: Packed) -> Any:
            slot = slot_for(message.packed_type)
            if slot is None and type(value := readable(message.packed)) in plain:
                return value
            return (slot or slots[0]).read(message)

        names = Argument(_plain(sorted(each.__name__ for each in classes)).packed, read_names)
        call = Call("message", name, [names, _plain(span and span / SECOND)], read)
        call.accepts = lambda name: bool(slot_for(name)) or self._flow.is_subclass(name, plain)
        call.until = None if span is None else limits.later(self._execution.start_of_spans, span)
        return call

    @overload
    async def answer(
        self, kind: TypeForm[T], decide: Callable[[T], object], *, timeout: None = None
    ) -> T: ...
    @overload
    async def answer(
        self, kind: TypeForm[T], decide: Callable[[T], object], *, timeout: Seconds
    ) -> T | None: ...
    async def answer(
        self, kind: Any, decide: Callable[[Any], object], *, timeout: Seconds | None = None
    ) -> Any:
        """Receive a message, and give its sender the value of `decide(message)`.

        If `decide` raises `Rejected`, the sender gets that, and the wait goes on.
        """
        receive, slot = await self._define_answer(kind, decide, timeout)
        while (message := await Operation[Any](self._body, receive, "answer")) is not None:
            to = self._body.branch().last_key("answer")
            try:
                reply = Replied("", to, value=slot.pack(decide(message)))
            except Exception as error:
                if (refusal := as_refusal(error)) is None:
                    raise
                reply = Replied("", to, refusal=refusal_of(refusal))
            call = Call("reply", "reply", slots=[slot], reply=reply, site=receive.site)
            await Operation(self._body, call, "reply")
            if reply.refusal is None:
                break
        return message

    async def _define_answer(
        self, kind: Any, decide: Callable[[Any], object], timeout: Seconds | None
    ) -> tuple[Call, Slot]:
        """Check the arguments of `answer`. Return its receive, and the slot of its replies."""
        if not self._body.may_ask():
            await _Never()
        try:
            check_call(decide, ("message",))
            if is_async(decide):
                raise DefinitionError("the function of run.answer cannot be async")
            try:
                returns = hint_of(decide, "return")
            except KeyError:
                returns = Any
            slot = self._flow.slots.of(returns, f"the reply of {name_of_function(decide)}")
            self._flow.slots.replies[slot.codec.name] = slot
            return self._receiving("answer", kind, timeout), slot
        except (TypeError, ValueError) as error:
            self._body.stop(DefinitionError(str(error)))

    def continue_as_new(self, input: object) -> NoReturn:
        """End this execution of the body, and begin it again with `input` and an empty history.

        Write `return run.continue_as_new(input)`. Nothing that the run did before is undone later.
        """
        self._body.branch()
        raise Continuing(self._flow.input.pack(input))

    @_defines
    def sleep(self, until: Seconds | datetime) -> Operation[None]:
        """Wait for a span of time, or until a moment. The run holds no thread meanwhile."""
        if isinstance(until, datetime):
            due = to_micros(until)
            given = _plain(to_datetime(due))
        else:
            due = limits.later(self._execution.start_of_spans, span := _micros(until))
            given = _plain(span / SECOND)
        return Operation(self._body, Call("timer", "sleep", [given], until=due), "sleep")

    @_defines
    def child(
        self,
        flow: Startable[A, T],
        input: A,
        *,
        id: Id | None = None,
        compensate: Callable[[StepContext[Any], T, A], object] | None = None,
        deadline: Deadline = None,
        limit: Limit | KeyedLimit | None = None,
        priority: int = 0,
    ) -> Operation[T]:
        """Run another workflow, and give its value. `compensate(ctx, value, input)` undoes it.

        A child that fails undoes its own work. So does a completed child that has to be undone,
        unless there is a `compensate`, which is then called instead.
        If `flow` already has a run with this `id`, the child is refused with the code `run_exists`.
        """
        target: Any = self._component(flow, "workflow")
        count = self._body.branch().next_key("(child)")
        own = f"{self.id[:100]}/{stable_key(self._flow.stored, self.id, count)[:16]}"
        key = limits.checked_id(own if id is None else id, "a run id")
        if (fork := self._execution.run.fork) is not None and key in fork.children:
            key = own
        started = Argument(_packed(target, input), target.input.read)
        if compensate is not None:
            check_call(compensate, ("ctx", "value", "input"))
        given = [_plain(target.stored), _plain(key), started]
        call = Call("child", "child", given, target.output.read, target=target, key=key)
        # This `Step` only carries the child's compensation. The lambda is never called.
        call.step = step("child", lambda _: None, cast(Any, compensate))
        call.undo_command = _UNDO_RUN if compensate is None else None
        call.mistake = self._reassigned("child", compensate) if compensate else ""
        now, registry = self._execution.start_of_spans, self._flow.registry
        call.terms = terms_of(registry, now, deadline=deadline, limit=limit, priority=priority)
        call.result, call.inputs = target.output, [started]
        return Operation(self._body, call, f"child({target.name})")

    @overload
    def gather(self, a: Awaitable[A], b: Awaitable[B], /) -> Operation[tuple[A, B]]: ...
    @overload
    def gather(
        self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /
    ) -> Operation[tuple[A, B, C]]: ...
    @overload
    def gather(
        self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], d: Awaitable[D], /
    ) -> Operation[tuple[A, B, C, D]]: ...
    @overload
    def gather(self, *branches: Awaitable[T]) -> Operation[tuple[T, ...]]: ...
    @_defines
    def gather(self, *branches: Awaitable[Any]) -> Operation[tuple[Any, ...]]:
        """Run operations, or calls of your own async functions, side by side.

        The gather gives their results in the order of its arguments. If a branch fails, all
        branches are stopped and undone before the gather raises that failure. If something could
        not be undone, the gather raises a `StepFailed` that is `in_doubt` instead.
        """
        return self._branching(Gather(branches))

    @overload
    def first(self, a: Awaitable[A], b: Awaitable[B], /) -> Operation[A | B]: ...
    @overload
    def first(
        self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /
    ) -> Operation[A | B | C]: ...
    @overload
    def first(self, *branches: Awaitable[T]) -> Operation[T]: ...
    @_defines
    def first(self, *branches: Awaitable[Any]) -> Operation[Any]:
        """Run branches side by side, and give the result of the branch that ends first.

        If that branch fails, raise its failure. The other branches are cancelled and undone while
        the body goes on.
        """
        if not branches:
            raise DefinitionError("run.first needs a branch")
        return self._branching(Gather(branches, is_race=True))

    def _branching(self, gather: Gather) -> Operation[Any]:
        for each in gather.branches:
            if isinstance(each, Operation):
                each._take()
            elif not inspect.iscoroutine(each):
                raise DefinitionError(
                    f"run.{gather.name} takes operations and calls of async functions, not a "
                    f"{type(each).__name__}; for a list, write run.{gather.name}(*branches)"
                )
        return Operation(self._body, gather, gather.name)

    def _component(self, definition: object, kind: str) -> Behavior:
        behavior = self._flow.registry.of(definition)
        if behavior.kind != kind:
            raise DefinitionError(f"{behavior.name} is of the kind {behavior.kind}, and no {kind}")
        return behavior


def _checked_name(name: str) -> str:
    try:
        name = limits.checked_id(name, "a step's name")
    except LimitExceeded as error:
        raise DefinitionError(error.reason) from None
    if set(name) & set("/#.()"):
        raise DefinitionError(f"the name of a step cannot hold / # . ( or ), as {name!r} does")
    return name


def _micros(span: Seconds) -> int:
    if math.isnan(seconds := to_seconds(span)):
        raise DefinitionError("a span of time is a timedelta or seconds, not NaN")
    return limits.later(0, seconds * SECOND)


def _plain(value: object) -> Argument:
    """Make an argument of a plain value, such as a name or a number, that needs no annotation."""
    return Argument(Packed("", pack((0, value))), lambda stored: readable(stored.packed))


def _packed(target: Behavior, value: object) -> Packed:
    type, payload, _ = target.encode(value)
    return Packed(type, payload)


def _receipt(target: Behavior, root: str, packed: Packed) -> Receipt:
    """Rebuild the `Receipt` of a `run.ask` from the result that the run stored."""
    stored = RECEIPT.decode(packed.packed)
    rows = [
        EventRow(
            position=stored.positions[back] if stored.positions else stored.position + 1 + back,
            part=0,
            component=target.stored,
            key=root,
            sequence=stored.next_sequence + back,
            type=event.packed_type,
            payload=event.packed,
            correlation_id=stored.correlation_id,
            causation_id=stored.command_id,
            at=stored.at,
            hops=0,
            trace=None,
            metadata=stored.metadata,
        )
        for back, event in enumerate(stored.events, -len(stored.events))
    ]
    return Receipt(
        stored.command_id,
        stored.correlation_id,
        stored.next_sequence,
        rows,
        target.name,
        target.events,
    )
