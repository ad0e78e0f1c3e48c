"""Executes a workflow's async function, its body, resuming it with results in the recorded order.

The body, and each branch of a gather, is a coroutine. It yields a `Call` for each operation that it
awaits, such as a step, a command or a sleep. A replay starts nothing: it only finds out which calls
the body makes. No new operation is started until the body has asked again for every operation that
the run has recorded.
"""

import asyncio
import contextvars
import decimal
import sys
import threading
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from msgspec import Struct

from sagacity import limits
from sagacity.codec.packing import Packed
from sagacity.components.letters import describe
from sagacity.components.refusals import rejected_of
from sagacity.engine.callers.futures import in_turn
from sagacity.errors import (
    DefinitionError,
    Mismatch,
    Rejected,
    StepFailed,
    Undeliverable,
    UsageError,
)
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.state import OperationState, RunState, is_within
from sagacity.workflows.steps.calls import Call, Steering, shown

_ASYNCIO = (
    "a workflow's body cannot use asyncio, as it is replayed and has no event loop. Wait with "
    "`await run.sleep(...)`, branch with `await run.gather(...)`, and do I/O in "
    "`await run.step(...)`"
)


@dataclass(eq=False)
class Gather:
    """A `run.gather` in progress. The body sets only `branches`; `Execution` fills in the rest."""

    branches: Sequence[Awaitable[Any]]
    key: str = ""
    parent: "Branch | None" = None
    results: dict[int, Any] = field(default_factory=dict)
    failure: BaseException | None = None


class Branch(Struct, eq=False):
    """One coroutine of a run: the body itself, or a branch of a gather."""

    coroutine: Generator[Any, Any, Any]
    context: contextvars.Context
    """The branch's own context variables, as an asyncio task has.

    Without them, a `with localcontext()` around an `await` would leak into other runs' turns.
    """
    path: str = ""
    """The prefix, such as `gather.2/`, of the keys that name this branch's work in the history."""
    gather: Gather | None = None
    index: int = 0
    counts: dict[str, int] = {}
    unawaited: dict[object, str] = {}
    """The names of the awaitables, from `run.step` and the like, that are yet to be awaited."""

    def next_key(self, name: str) -> str:
        """Count one more use of `name` in this branch, and return its key: `pay`, `pay#2`, ..."""
        count = self.counts[name] = self.counts.get(name, 0) + 1
        return self.path + (name if count == 1 else f"{name}#{count}")

    def is_frozen(self) -> bool:
        """Whether a gather around this branch has failed, so that the branch must not go on."""
        gather = self.gather
        return bool(gather and (gather.failure is not None or (gather.parent or self).is_frozen()))


class _Stopped(BaseException):
    """Unwinds a body that has misused its run. `Execution.check` then raises the real error."""


class _NoLoop(Struct):
    """Stands in for the event loop while a body runs, and stops the body if it uses asyncio.

    The `Execution` keeps the error and raises it later, so that no `except` in the body can hide
    it.
    """

    _execution: "Execution"

    def __getattr__(self, name: str) -> NoReturn:
        self._execution.stop(DefinitionError(_ASYNCIO))


class Execution:
    """The `Program` of a function workflow: drives the coroutines of one run's body."""

    catches_failures = True

    def __init__(
        self,
        run: RunState,
        begin: Callable[["Execution"], Awaitable[Any]],
        pack: Callable[[Any], Packed],
    ) -> None:
        self.run, self._begin, self._pack = run, begin, pack
        self.now = 0
        self._calls: dict[str, Call] = {}
        self._asked: OrderedDict[str, Call] = OrderedDict()
        """The body's calls, by key, that are neither matched to the history nor started yet."""
        self._branches: dict[Branch, None] = {}
        """The branches that have begun and not ended."""
        self._waiting: dict[str, Branch] = {}
        """The suspended branches, by the key of the call or failed gather that each awaits."""
        self._gathers: dict[str, Gather] = {}
        """The failed gathers whose failure has yet to be raised in the body, by key."""
        self._ready: list[tuple[Branch, Any, BaseException | None]] = []
        """The branches to resume, each with the value to send or the error to throw into it."""
        self._given = 0
        """How many of the results and failures listed in `run.settled` the body has been given."""
        self._matched = 0
        """How many of the entries in `run.operations` are paired with a call that the body made."""
        self._patches: dict[str, bool] = {}
        self._new_patches: list[str] = []
        self._has_begun = self._is_replaying = self._is_closed = False
        self._running: tuple[int, Branch] | None = None
        """The id of the thread that is executing a branch right now, and that branch."""
        self._error: BaseException | None = None
        """A bug in the body, or a mismatch with the history. Once it is set, `check` raises it."""
        self.value: Packed | None = None
        self._failure: BaseException | None = None
        """The `Rejected` or `StepFailed` that the body ended with, for which the run is undone."""

    # Called by the run's turn

    def catch_up(self) -> None:
        run = self.run
        is_behind = self._given < len(run.settled) or self._matched < len(run.operations)
        if is_behind or not (self._has_begun or run.state is SagaState.PENDING):
            self._advance(is_replaying=True)

    def call(self, key: str) -> Call | None:
        return None if key in self._asked else self._calls.get(key)

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        """Close the body's coroutines now, each in its own context.

        Otherwise their `finally` blocks would run in whichever context triggers garbage collection.
        """
        self._is_closed = True
        for branch in [*self._branches]:
            with suppress(Exception, SystemExit, asyncio.CancelledError, _Stopped):
                branch.context.run(branch.coroutine.close)

    def is_mismatched(self) -> bool:
        return isinstance(self._error, Mismatch)

    def go_on(self, run: Steering) -> None:
        settled = self.run.settled
        while True:
            if self._given < len(settled) or not self._has_begun:
                self._advance(is_replaying=False)
            if self._error is not None:
                raise self._error
            while self._new_patches:
                run.patch(self._new_patches.pop(0))
            if not self._asked:
                break
            if len(self.run.operations) + len(self._asked) > limits.OPERATIONS:
                raise Undeliverable(
                    f"a run may have {limits.OPERATIONS:,} operations, and no more; "
                    "hand parts of the work to `run.child(...)`"
                )
            self._start_asked(run)
        if self._failure is not None:
            run.fail(self._failure)
        elif self.value is not None:
            run.complete(self.value)

    def _start_asked(self, run: Steering) -> None:
        """Start the calls that the body has made, but stop after a call that ends at once.

        An example is a `receive` whose message has already arrived. That call's branch must be
        resumed first, because the branch may fail its gather, and then the other branches' calls
        must not start.
        """
        while self._asked and self._given == len(self.run.settled):
            run.start(*self._asked.popitem(last=False))
            self._matched += 1

    # Called by the body, through its `RunContext`

    def may_ask(self) -> bool:
        """Whether the body may ask for an operation. Raise if the caller is not in the body.

        A body may not if it was stopped or closed, but caught that exception and is running on, as
        a bare `except` allows. That does not include the handling of a close's `GeneratorExit`, as
        in a `finally` block.
        """
        is_stopped = self._is_closed or (self._error is not None and self._running is not None)
        if is_stopped and not isinstance(sys.exception(), GeneratorExit):
            return False
        return self.branch() is not None

    def branch(self) -> Branch:
        """The branch that is executing on this thread. Raise if the caller is not in the body."""
        if (running := self._running) is not None:
            thread, branch = running
            if thread == threading.get_ident():
                return branch
        if self._is_closed or isinstance(sys.exception(), GeneratorExit):  # The body is closing.
            raise GeneratorExit
        raise UsageError("`run` works only in the workflow's body; pass a step what it needs")

    def stop(self, error: BaseException) -> NoReturn:
        """Abort the body, and keep `error` for `check` to raise, so the body cannot swallow it."""
        self._error = error if self._error is None else self._error
        raise _Stopped

    def is_patched(self, name: str) -> bool:
        """Answer `run.patched(name)`: False if the run first got here without the patch."""
        if name not in self._patches:
            self._patches[name] = name in self.run.patches or not self._is_replaying
            self._new_patches += [] if self._is_replaying else [name]
        return self._patches[name]

    # Replaying

    def _advance(self, *, is_replaying: bool) -> None:
        """Give the body the results and failures that are new to it, and check its calls.

        A bug in the body, or a mismatch between its calls and the run's history, is kept for
        `check` to raise.
        """
        run = self.run
        if self._error is not None:
            return
        outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        self._is_replaying = is_replaying
        asyncio._set_running_loop(_NoLoop(self))  # type: ignore[arg-type]
        sys.set_asyncgen_hooks(None, self._close_generator)
        try:
            if not self._has_begun:
                self._has_begun, self.now = True, run.started_at
                (context := contextvars.Context()).run(in_turn.set, True)
                self._resume(Branch(self._begin(self).__await__(), context), None, None)
            while self._given < len(run.settled):
                self._give(run.settled[self._given])
                self._given += 1
            if self._matched < len(run.operations) and not self._match():
                raise self._mismatch(next(key for key in run.operations if not self.call(key)))
        except _Stopped as stopped:  # Keep this traceback, which shows the body's faulty line.
            assert self._error is not None
            self._error.with_traceback(stopped.__traceback__)
        except BaseException as error:
            self._error = error if self._error is None else self._error
            if not isinstance(error, Exception | SystemExit | asyncio.CancelledError):
                raise
        finally:
            self._running = None
            asyncio._set_running_loop(outer)
            sys.set_asyncgen_hooks(*hooks)

    def _close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        """Close an async generator that the body dropped unfinished.

        It is an error for the generator's `finally` to await `run.step` or the like, because
        nothing would resume the generator.
        """
        if self._running is None:
            return
        with suppress(StopIteration):
            generator.aclose().send(None)
            self._error = self._error or DefinitionError(
                "an async generator was left with operations to do in its `finally`; loop over "
                "it inside `async with contextlib.aclosing(...)`"
            )

    def _match(self) -> bool:
        """Pair the body's calls with the history by key, and return whether that leaves no recorded
        operation unpaired. Raise if a kind or an argument differs."""
        if self._matched == len(self.run.operations):
            return True
        for key in [key for key in self._asked if key in self.run.operations]:
            call, operation = self._asked[key], self.run.operations[key]
            is_alike = call.kind == operation.kind and len(call.arguments) == len(
                operation.arguments
            )
            pairs = zip(call.arguments, operation.arguments, strict=False)
            if not (is_alike and all(argument.matches(stored) for argument, stored in pairs)):
                raise self._mismatch(key)
            del self._asked[key]
            self._matched += 1
        return self._matched == len(self.run.operations)

    def _mismatch(self, key: str) -> Mismatch:
        """The error for recorded work that the body now asks for differently, or not at all."""
        path = key[: key.rfind("/") + 1]
        instead = (
            shown(other, [each.packed for each in self._calls[other].arguments])
            for other in self._waiting
            if other.startswith(path) and "/" not in other[len(path) :] and other in self._calls
        )
        return Mismatch(
            f"the run has recorded {shown(key, self.run.operations[key].arguments)}, where its "
            f"code now asks for {next(instead, 'nothing')}. A body must do the same at every "
            "replay: use run.now and run.new_id(), loop over no set, and guard a "
            "change with run.patched()"
        )

    def _give(self, key: str) -> None:
        """Resume the branch that awaits the call `key`, with the recorded result or failure."""
        if self._asked:
            self._match()
        operation = self.run.operations[key]
        if key not in self._waiting or key in self._asked or key not in self._calls:
            raise self._mismatch(key)
        self.now = operation.settled_at or self.now
        branch = self._waiting.pop(key)
        if key in self._gathers:
            failure = self._gathers.pop(key).failure
            self._resume(
                branch, None, _failure_of(key, operation) if operation.in_doubt else failure
            )
        elif operation.has_failed:
            self._resume(branch, None, _failure_of(key, operation))
        else:
            result = operation.result
            self._resume(branch, result and self._calls[key].read(result), None)

    def _resume(self, first: Branch, first_value: Any, first_error: BaseException | None) -> None:
        """Run a branch to its next `await`, and then every branch that this makes ready."""
        self._ready = [(first, first_value, first_error)]
        for branch, value, error in self._ready:  # The loop adds to this list.
            if branch.gather is not None and branch.is_frozen():
                branch.coroutine.close()  # Its gather failed while the branch was queued here.
                continue
            self._running, self._branches[branch] = (threading.get_ident(), branch), None
            try:
                if error is None:
                    asked = branch.context.run(branch.coroutine.send, value)
                else:
                    asked = branch.context.run(branch.coroutine.throw, error)
            except StopIteration as stop:
                self.check()
                self._returned(branch, stop.value)
            except (Rejected, StepFailed) as failure:
                self.check()
                self._raised(branch, failure)
            else:
                if self._error is not None:
                    raise self._error
                self._take(branch, asked)
        self._ready.clear()

    def _take(self, branch: Branch, asked: object) -> None:
        """Handle what a branch has yielded: note a call, or make the branches of a gather."""
        if type(asked) is Call:
            key = branch.next_key(asked.name)
            self._calls[key] = self._asked[key] = asked
            self._waiting[key] = branch
        elif isinstance(asked, Gather):
            asked.key, asked.parent = branch.next_key("gather"), branch
            for index, each in enumerate(asked.branches):
                (context := branch.context.copy()).run(_copy_decimal_context)
                child = Branch(each.__await__(), context, f"{asked.key}.{index}/", asked, index)
                self._ready.append((child, None, None))
            if not asked.branches:
                self._ready.append((branch, (), None))
        else:
            raise DefinitionError(_ASYNCIO)

    def _returned(self, branch: Branch, value: Any) -> None:
        del self._branches[branch]
        for name in branch.unawaited.values():
            raise never_awaited(name)
        if (gather := branch.gather) is None or gather.parent is None:
            self.value = self._pack(value)
            return
        gather.results[branch.index] = value
        if len(gather.results) == len(gather.branches):
            results = tuple(gather.results[index] for index in range(len(gather.branches)))
            self._ready.append((gather.parent, results, None))

    def _raised(self, branch: Branch, failure: BaseException) -> None:
        """Fail a branch's gather with its uncaught failure, or the run if it is in no gather."""
        del self._branches[branch]
        if (gather := branch.gather) is None or gather.parent is None:
            self._failure = failure
            return
        self._match()
        for key in [key for key in self._asked if is_within(key, gather.key)]:
            del self._asked[key], self._calls[key]
        gather.failure, self._gathers[gather.key] = failure, gather
        self._waiting[gather.key] = gather.parent
        call = Call("gather", "gather", error=describe(failure)[0])
        self._calls[gather.key] = self._asked[gather.key] = call


def _copy_decimal_context() -> None:
    decimal.setcontext(decimal.getcontext().copy())


def never_awaited(name: str) -> DefinitionError:
    return DefinitionError(
        f"the operation {name} was never awaited, and so did not run; write `await run.…(...)`, "
        "or pass it to `await run.gather(...)`"
    )


def _failure_of(key: str, operation: OperationState) -> BaseException:
    """The exception that the body gets for a failure: `Rejected` or `StepFailed`.

    A refusal is raised as `Rejected` only if no effect may have been left behind.
    """
    if operation.refusal is not None and not operation.in_doubt:
        return rejected_of(operation.refusal)
    return StepFailed(key, operation.error or "", operation.in_doubt)
