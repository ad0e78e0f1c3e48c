"""What a user writes to define a workflow: steps, and the context that they run in."""

import contextvars
import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, TypedDict, TypeVar, overload

from sagacity import limits
from sagacity.client.groups import Member, listed, send_group
from sagacity.codec.packing import Packed
from sagacity.components.attempts import Worker
from sagacity.components.items import encode_value
from sagacity.components.protocols import Components, Setup
from sagacity.components.refusals import as_refusal
from sagacity.engine.callers.answers import Receipt
from sagacity.engine.callers.futures import Future
from sagacity.errors import DefinitionError, Rejected, UsageError
from sagacity.metadata import unpacked
from sagacity.model import (
    ASK,
    ASYNC,
    THREAD,
    TRANSACTION,
    Address,
    Id,
    Input,
    Message,
    Seconds,
    to_seconds,
)
from sagacity.supervisor import Retry
from sagacity.workflows.history.state import RunState
from sagacity.workflows.scheduling.limits import KeyedLimit, Limit
from sagacity.workflows.steps.signatures import Slot, is_async

T = TypeVar("T")
Commands = Iterable[tuple[type, Id, object]]


def stable_key(*parts: object) -> str:
    """Hash the parts into a key that is the same in every process and at every replay."""
    return hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=16).hexdigest()


def transaction_id(flow: str, run: str, key: str, function: str, voids: int) -> str:
    """The id of the row that records a transactional function in the application's database.

    Voiding competes with the step's own attempts for one row, so both use the same id. The id
    includes `voids`, so that a voided step that an operator replays gets a new row.
    """
    return stable_key(flow, run, key, function, voids)


class FlowInStep(Protocol):
    """The parts of a workflow's behavior that its steps' contexts need."""

    stored: str
    setup: Setup
    registry: Components
    input: Slot

    def read_results(self, results: Mapping[str, Packed]) -> dict[str, Any]: ...


class StepContext(Generic[Input]):
    """The first argument of a step's function (its action) and of its compensation.

    It gives the run's id and input, idempotency keys, the runtime's services, and `ask`.
    """

    _worker: Worker = None  # type: ignore[assignment]
    _transaction: Any = None
    _owner = ""

    def __init__(
        self,
        flow: FlowInStep,
        run: RunState,
        key: str,
        message: Message,
        results: Mapping[str, Packed],
    ) -> None:
        operation = run.operations[key]
        self.run_id: str = run.root
        self.attempt: int = operation.attempts
        self._behavior, self._key, self._function = flow, key, operation.function
        if run.fork is not None:
            self._owner = run.owner_of(key)
        total = operation.earlier_attempts + operation.attempts
        self._item_attempt = total if operation.scope is None else -total
        self._message, self._replays = message, run.replays
        self._input, self._results = run.input, results
        self._asked: dict[tuple[str, str, str], int] = {}
        """How many commands this attempt has sent, by component, root and class name."""
        self._answers: list[Future[Any]] = []

    @property
    def idempotency_key(self) -> str:
        """A key for outside services to detect repeats by. It is the same on every attempt, but
        differs between the step and its compensation."""
        if self._function == "action":
            return self.action_key
        return stable_key(self._behavior.stored, self.run_id, self._key, self._function)

    @property
    def action_key(self) -> str:
        """The `idempotency_key` of the step's own function. A compensation that is given no result
        can use it to find what to undo."""
        return stable_key(self._behavior.stored, self._owner or self.run_id, self._key, "action")

    @cached_property
    def results(self) -> Mapping[str, Any]:
        """The results of a list workflow's steps so far, by name. Empty in a function workflow."""
        return self._behavior.read_results(self._results)

    def _had_no_effect(self, error: BaseException) -> bool:
        """Whether the error that a step raised shows that the step had no effect.

        A `Rejected` that the step raised itself shows that. A `Rejected` that came from `ask`, or a
        group of refusals from tasks that ran side by side, shows it only if every command of this
        attempt was refused.
        """
        if isinstance(error, Rejected) and all(each.error is not error for each in self._answers):
            return True
        return as_refusal(error) is not None and all(map(_refused, self._answers))

    @cached_property
    def input(self) -> Input:
        """The run's input."""
        assert self._input is not None
        value: Input = self._behavior.input.read(self._input)
        return value

    @property
    def correlation_id(self) -> str:
        """The correlation id of the run."""
        return self._message.correlation_id

    @property
    def transaction(self) -> Any:
        """The open transaction of a transactional step: a `Session`, or Django's connection."""
        if self._transaction is None:
            raise UsageError("only a step with transactional=True has a transaction")
        return self._transaction

    @property
    def metadata(self) -> dict[str, str]:
        """The metadata with which the run was started."""
        return unpacked(self._message.metadata)

    @property
    def _claim(self) -> Any:
        if self._worker is None:
            raise UsageError("only a running step can emit, send a heartbeat or be cancelled")
        return self._worker.claim

    @property
    def is_cancelled(self) -> bool:
        """Whether the attempt should stop: it is no longer wanted, has timed out or is lost.

        Once this has given True, the attempt is in doubt even if its function returns a value.
        """
        if (claim := self._claim).is_stopped:
            claim.has_seen_stop = True
            return True
        return False

    def heartbeat(self) -> None:
        """Have this attempt's timeout count from now. The call is cheap enough for a loop."""
        self._claim.heartbeat()

    def emit(self, value: object) -> None:
        """Add a value to the run's stream, which `Run.stream` reads.

        The item is stored soon, and no later than this attempt's result.
        """
        self._claim.emit(self._key, self._item_attempt, encode_value(value), self._worker)

    @overload
    def resolve(self, service: type[T]) -> T: ...
    @overload
    def resolve(self, service: Any) -> Any: ...
    def resolve(self, service: Any) -> Any:
        """Return one of the services given to `Runtime(services=)`, by name or by type."""
        return self._behavior.setup.resolve(service)

    @overload
    def ask(
        self, aggregate: type, root: Id, command: object, *, block: Literal[True] = True
    ) -> Receipt: ...
    @overload
    def ask(
        self, aggregate: type, root: Id, command: object, *, block: Literal[False]
    ) -> Future[Receipt]: ...
    def ask(self, aggregate: type, root: Id, command: object, *, block: bool = True) -> Any:
        """Send a command that takes effect once, however often this step runs."""
        self._refuse_in_transaction()
        host, behavior = self._worker.host, self._behavior.registry.of(aggregate)
        key = limits.checked_id(root, "a root")
        name = type(command).__name__
        call = behavior.stored, key, name
        self._asked[call] = self._asked.get(call, 0) + 1
        # A command's id is derived from its class's name, and another attempt may have run under
        # code that names the class differently. So an attempt that may not be the only one also
        # passes the ids for the class's other names, and a command stored under any of them is not
        # run again.
        if is_overtaken := not self._worker.holds():
            host.perform(behavior.setup.shapes.refresh, True, None)
        is_repeat, count = self.attempt > 1 or self._replays or is_overtaken, self._asked[call]
        names = [name, *(behavior.former_names(type(command)) if is_repeat else ())]

        def send(replay: int, may_run: bool) -> Any:
            id, *former = (
                stable_key(self.idempotency_key, behavior.stored, key, n, count, replay)
                for n in names
            )
            return host.submit(
                behavior,
                Address(behavior.stored, key),
                ASK,
                behavior.encode(command),
                block=False,
                command_id=id,
                cause=self._message,
                may_run=may_run,
                former_ids=tuple(former),
            )

        return self._send_once(send, block)

    @overload
    def ask_all(self, commands: Commands, *, block: Literal[True] = True) -> list[Receipt]: ...
    @overload
    def ask_all(self, commands: Commands, *, block: Literal[False]) -> Future[list[Receipt]]: ...
    def ask_all(self, commands: Commands, *, block: bool = True) -> Any:
        """Send `(aggregate, root, command)` triples, which take effect together, and only once.

        Each attempt must send the groups that have the same roots in the same order. A group that
        takes another's place raises `CommandIdConflict`.
        """
        self._refuse_in_transaction()
        members = []
        for aggregate, root, command in listed(commands, "(aggregate, root, command)"):
            if (behavior := self._behavior.registry.of(aggregate)).kind != "aggregate":
                raise TypeError(f"ask_all takes aggregates, not a {behavior.kind}")
            members.append(Member(behavior, limits.checked_id(root, "a root"), command))
        # The id names the roots, so an attempt that skips an earlier group still finds this one.
        roots = stable_key(*sorted({f"{each.behavior.stored}/{each.key}" for each in members}))
        call = "", roots, ""
        count = self._asked[call] = self._asked.get(call, 0) + 1

        def send(replay: int, may_run: bool) -> Any:
            id = stable_key(self.idempotency_key, "group", roots, count, replay)
            host, cause = self._worker.host, self._message
            return send_group(host, members, may_run=may_run, command_id=id, cause=cause)

        return self._send_once(send, block)

    def _refuse_in_transaction(self) -> None:
        if self._transaction is not None:
            raise UsageError(
                "a command cannot be rolled back with a transactional step; use `run.ask` in the "
                "body, or `tell(command, within=ctx.transaction)`"
            )

    def _send_once(self, send: Callable[[int, bool], Future[Any]], block: bool) -> Any:
        """Call `send` with the count of replays that its id is to include, and give the answer.

        A refusal is final for its command id, so the id includes how often an operator has replayed
        the run's dead letters. Each count is tried from 0 up to the current one, moving on only
        after a refusal: a refused command is asked again, and an accepted one is not.
        """
        host = self._worker.host

        def ask(replay: int) -> Future[Any]:
            asked = send(replay, block and self._replays == 0)
            if replay == self._replays:
                return asked
            answer: Future[Any] = Future(host)
            answer.follow(asked, lambda done: resend(replay + 1) if _refused(done) else done.get())
            return answer

        def resend(replay: int) -> Any:
            # Send from another thread. This callback may run on the dispatcher, which must not
            # block on a full mailbox.
            return contextvars.Context().run(host.perform, lambda: ask(replay), False, None)

        self._answers.append(answer := ask(0))
        return answer.get() if block else answer


def _refused(answer: Future[Any]) -> bool:
    return isinstance(answer.error, Rejected)


@dataclass(frozen=True)
class Step(Generic[Input]):
    """A step's functions and its validated options, as `step()` returns them."""

    name: str
    action: Callable[[StepContext[Input]], Any]
    compensate: Callable[[StepContext[Input], Any], Any] | None
    idempotent: bool
    timeout: float
    retry: Retry | None
    on_failure: str
    limit: KeyedLimit | None
    transactional: bool
    pool: str
    """The pool of worker slots that the action needs."""
    undo_pool: str
    cancellable: bool

    @property
    def undo_name(self) -> str:
        return f"the compensation of {self.name}"


def _pool_of(function: object, transactional: bool) -> str:
    return TRANSACTION if transactional else ASYNC if function and is_async(function) else THREAD


class StepOptions(TypedDict, total=False):
    """The keyword options that `RunContext.step` passes on to `step()`."""

    idempotent: bool
    timeout: Seconds
    retry: Retry | None
    on_failure: Literal["compensate", "dead_letter"]
    limit: Limit | KeyedLimit | None
    transactional: bool
    cancellable: bool


def step(
    name: str,
    action: Callable[[StepContext[Input]], Any],
    compensate: Callable[[StepContext[Input], Any], Any] | None = None,
    *,
    idempotent: bool = False,
    timeout: Seconds = 30,
    retry: Retry | None = None,
    on_failure: Literal["compensate", "dead_letter"] = "compensate",
    limit: Limit | KeyedLimit | None = None,
    transactional: bool = False,
    cancellable: bool = False,
) -> Step[Input]:
    """Define a step of a workflow. Only an `idempotent` action is run again when it is in doubt."""
    name = limits.checked_id(name, "a step's name")
    if on_failure not in ("compensate", "dead_letter"):
        raise DefinitionError(f'on_failure= of step {name} is "compensate" or "dead_letter"')
    if not to_seconds(timeout) > 0:
        raise DefinitionError(f"timeout= of step {name} must be more than 0 seconds")
    if not isinstance(retry, Retry | None):
        raise DefinitionError(f"retry= of step {name} takes a Retry, as in Retry(attempts=5)")
    keyed = KeyedLimit(limit) if isinstance(limit, Limit) else limit
    if not isinstance(keyed, KeyedLimit | None):
        raise DefinitionError(f"limit= of step {name} takes a Limit, or its .key(...)")
    if transactional and any(each and is_async(each) for each in (action, compensate)):
        raise DefinitionError(f"step {name} is transactional, so its functions cannot be async")
    if not isinstance(cancellable, bool):
        raise DefinitionError(f"cancellable= of step {name} is True or False")
    return Step(
        name=name,
        action=action,
        compensate=compensate,
        idempotent=idempotent,
        timeout=to_seconds(timeout),
        retry=retry,
        on_failure=on_failure,
        limit=keyed,
        transactional=transactional,
        cancellable=cancellable,
        pool=_pool_of(action, transactional),
        undo_pool=_pool_of(compensate, transactional),
    )
