"""Executes a workflow's async function, its body, resuming it with results in the recorded order.

The body, and each branch of a gather, is a coroutine. It yields a `Call` for each operation that it
awaits, such as a step, a command or a sleep. A replay starts nothing: it only finds out which calls
the body makes. No new operation is started until the body has asked again for every operation that
the run has recorded.

When the run is cancelled or a gather fails, the branches concerned are stopping: they get
`Cancelled` where they wait, and at each further call that is not clean-up.
"""

import asyncio
import contextvars
import decimal
import sys
import threading
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from types import FrameType
from typing import Any, NoReturn

from msgspec import Struct

from sagacity import limits
from sagacity.codec.packing import Packed
from sagacity.components.letters import describe
from sagacity.components.refusals import rejected_of
from sagacity.engine.callers.futures import in_turn
from sagacity.errors import (
    Cancelled,
    DefinitionError,
    Mismatch,
    Rejected,
    StepFailed,
    Undeliverable,
    UsageError,
)
from sagacity.workflows.history.state import WHOLE_RUN, OperationState, RunState, is_within
from sagacity.workflows.running import rehearsals
from sagacity.workflows.running.branches import Branch, Gather, is_cancel
from sagacity.workflows.steps.calls import Call, Steering, shown

_ASYNCIO = (
    "a workflow's body cannot use asyncio, as it is replayed and has no event loop. Wait with "
    "`await run.sleep(...)`, branch with `await run.gather(...)`, and do I/O in "
    "`await run.step(...)`"
)
CLEAN_UP_FAILED = ", and its clean-up failed: "
"""Joins the error of a cancelled run or a failed gather to the errors of its clean-up."""
_ENDINGS = Rejected, StepFailed, Cancelled
"""The exceptions that may leave a body. Any other is a bug."""
_MOST_CANCELS = 10_000
"""How often a branch may swallow `Cancelled` before it is left suspended for good."""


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
    _has_stops = False
    """Whether the run has been cancelled, or one of its gathers has failed."""
    _is_cancelled = False

    def __init__(
        self,
        run: RunState,
        begin: Callable[["Execution"], Awaitable[Any]],
        pack: Callable[[Any], Packed],
        rehearsed: rehearsals.Rehearsed,
    ) -> None:
        self.run, self._begin, self._pack = run, begin, pack
        self._rehearsed = rehearsed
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
        self._unwound: dict[str, None] = {}
        """The keys in `_gathers` whose branches have all ended, and whose undoing may begin."""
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
        """The failure or the `Cancelled` that the body ended with, for which the run is undone."""

    # Called by the run's turn

    def catch_up(self) -> None:
        run = self.run
        is_behind = self._given < len(run.settled) or self._matched < len(run.operations)
        if is_behind or not (self._has_begun or run.input is None):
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
            with suppress(Exception, SystemExit, asyncio.CancelledError, Cancelled, _Stopped):
                branch.context.run(branch.coroutine.close)

    def is_mismatched(self) -> bool:
        return isinstance(self._error, Mismatch)

    def clean_up_in(self, scope: str) -> list[str]:
        keys = self.run.operations if scope == WHOLE_RUN else self.run.members.get(scope, ())
        return [key for key in keys if key in self._waiting and self._waiting[key].is_cleaning_up()]

    def is_unwinding(self, gather: str) -> bool:
        failed = self._gathers.get(gather)
        return self.run.operations[gather].unwinds and (failed is None or failed.alive > 0)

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
                if not self._unwound:
                    break
                if (key := self._unwound.popitem()[0]) in self.run.operations:
                    run.undo_gather(key)
                continue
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
            key, call = self._asked.popitem(last=False)
            if call.mistake:
                raise DefinitionError(call.mistake)
            keys = self._rehearsed.get(call.site)
            if keys is None or (len(keys) < rehearsals.KEYS_PER_SITE and key not in keys):
                self._rehearse({key: call, **self._asked})
            run.start(key, call)
            self._matched += 1

    def _rehearse(self, calls: dict[str, Call]) -> None:
        """Replay the body once more, and raise unless it makes these new calls again."""
        twin = Execution(self.run, self._begin, self._pack, self._rehearsed)
        with closing(twin):
            twin.catch_up()
            twin.check()
            rehearsals.compare(calls, twin._asked, self._rehearsed)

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

    @property
    def is_live(self) -> bool:
        """Whether the body is executing this part of its code for the first time."""
        return not (self._is_replaying or self._is_closed)

    def frames(self) -> Iterator[FrameType]:
        """Yield the frames of the executing branch, and of the branches that await its gathers."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code is not Execution._resume.__code__:
            yield frame
            frame = frame.f_back
        for branch in islice(self.branch().lineage(), 1, None):
            yield from branch.frames()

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
                self._resume([(Branch(self._begin(self).__await__(), context), None, None)])
            while self._given < len(run.settled):
                self._give(run.settled[self._given])
                self._given += 1
            if self._matched < len(run.operations) and not self._match():
                raise self._mismatch(next(key for key in run.operations if not self.call(key)))
        except _Stopped as stopped:  # Keep this traceback, which shows the body's faulty line.
            assert self._error is not None
            self._error.with_traceback(stopped.__traceback__)
        except BaseException as error:
            bug = error
            if isinstance(error, Rejected):  # The engine would take it for the answer to a command.
                bug = Undeliverable(describe(error)[0])
                bug.__cause__ = error
            self._error = bug if self._error is None else self._error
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
            if not call.matches(operation.kind, operation.arguments):
                raise self._mismatch(key)
            if operation.origin not in (0, call.origin) and call.is_namesake(operation.origin):
                raise Mismatch(
                    f"the run has recorded {key}, where its code now asks for another function "
                    f"called {call.name}. Guard the change with run.patched(), or pass "
                    f'name="{call.name}" if the new function is to stand for the old'
                )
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
            f"code now asks for {next(instead, 'nothing')}. {rehearsals.SAME}, and guard a "
            "change with run.patched()"
        )

    def _give(self, key: str) -> None:
        """Resume the branch that awaits the call `key`, with the recorded result or failure."""
        if self._asked:
            self._match()
        if key[-1] == "/":
            self._begin_to_stop(key[:-1])
            return
        operation = self.run.operations[key]
        if key not in self._waiting or key in self._asked or key not in self._calls:
            raise self._mismatch(key)
        self.now = operation.settled_at or self.now
        branch, result = self._waiting.pop(key), operation.result
        is_unusual = operation.has_failed or operation.is_stopped
        error = self._error_for(key, operation, branch) if is_unusual else None
        value = self._calls[key].read(result) if error is None and result is not None else None
        self._resume([(branch, value, error)])

    def _error_for(
        self, key: str, operation: OperationState, branch: Branch
    ) -> BaseException | None:
        """The exception that the body gets for an operation that failed or was stopped.

        There is none for a stopped operation that succeeded and has no compensation. Only the body
        can release what such an operation acquired, so it gets the result, and `Cancelled` later.
        """
        gather = self._gathers.pop(key, None)
        self._unwound.pop(key, None)
        if gather is not None and self._is_stopping(branch):
            branch.note_failed_clean_ups(gather.failed_clean_ups, is_told=not operation.is_stopped)
        if operation.is_stopped:
            if operation.kind == "child" and CLEAN_UP_FAILED in (operation.error or ""):
                branch.note_failed_clean_ups([f"{key}: {operation.error}"], is_told=False)
            is_kept = operation.result is not None and not operation.has_compensation
            return None if is_kept else Cancelled()
        if gather is not None and gather.is_in_doubt:
            failed = "; ".join(gather.failed_clean_ups)
            return StepFailed(key, f"{operation.error}{CLEAN_UP_FAILED}{failed}", in_doubt=True)
        if gather is not None and not operation.in_doubt:
            return gather.failure
        if self._has_stops and self._is_stopping(branch):
            branch.note_failed_clean_ups([f"{key}: {operation.error}"], is_told=True)
        return _failure_of(key, operation)

    def _resume(self, ready: list[tuple[Branch, Any, BaseException | None]]) -> None:
        """Run branches to their next `await`, and then every branch that this makes ready."""
        self._ready = ready
        for branch, value, error in ready:  # The loop adds to this list.
            if self._has_stops and not self._may_resume(branch, error):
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
            except (*_ENDINGS, BaseExceptionGroup) as failure:
                self.check()
                self._raised(branch, failure)
            else:
                if self._error is not None:
                    raise self._error
                self._take(branch, asked)
        ready.clear()

    def _take(self, branch: Branch, asked: object) -> None:
        """Handle what a branch has yielded: note a call, or make the branches of a gather."""
        if type(asked) is Call:
            key = branch.next_key(asked.name)
            self._waiting[key] = branch
            if self._has_stops:
                self._ask_unless_stopped(key, asked)
            else:
                self._calls[key] = self._asked[key] = asked
        elif isinstance(asked, Gather):
            asked.key, asked.parent = branch.next_key("gather"), branch
            asked.alive = len(asked.branches)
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
        if branch.gather is not None:
            branch.gather.results[branch.index] = value
        elif not self._is_cancelled:
            self.value = self._pack(value)
            return
        self._ended(branch)

    def _raised(self, branch: Branch, error: BaseException) -> None:
        """Fail a branch's gather with its uncaught failure, or the run if it is in no gather.

        A group of exceptions counts as a failure if each of its members would.
        """
        if isinstance(error, BaseExceptionGroup) and (bugs := error.split(_ENDINGS)[1]):
            raise bugs
        del self._branches[branch]
        if is_cancel(error):
            if not self._is_stopping(branch):
                raise DefinitionError("a body cannot raise Cancelled; raise Rejected") from error
            if branch.cancels == branch.cancels_at_failure:
                branch.failed_clean_ups.clear()  # The body caught them, and its cancel went on.
        elif (gather := branch.gather) is None:
            self._failure = error
        elif gather.failure is None:
            gather.failed_clean_ups += branch.failed_clean_ups
            branch.failed_clean_ups.clear()
            self._fail(gather, error)
        self._ended(branch)

    def _ended(self, branch: Branch) -> None:
        """Go on from a branch that has ended, other than the body with a value."""
        if (gather := branch.gather) is None or gather.parent is None:
            if self._is_cancelled:
                failed = "; ".join(branch.failed_clean_ups)
                self._failure = Cancelled(f"cancelled{failed and CLEAN_UP_FAILED}{failed}")
            return
        gather.failed_clean_ups += branch.failed_clean_ups
        gather.is_in_doubt |= bool(branch.failed_clean_ups)
        gather.alive -= 1
        if gather.alive:
            return
        if gather.failure is not None:
            self._unwound[gather.key] = None
            return
        if gather.failed_clean_ups:
            gather.parent.note_failed_clean_ups(gather.failed_clean_ups, is_told=False)
        if len(gather.results) < len(gather.branches):
            self._ready.append((gather.parent, None, Cancelled()))
        else:
            results = tuple(gather.results[index] for index in range(len(gather.branches)))
            self._ready.append((gather.parent, results, None))

    # Stopping branches

    def _fail(self, gather: Gather, failure: BaseException) -> None:
        """Hold back the calls of a gather's branches, and ask for its failure to be recorded."""
        assert gather.parent is not None
        self._match()
        self._has_stops, gather.failure = True, failure
        gather.held, self._gathers[gather.key] = self._unask(gather.key), gather
        self._waiting[gather.key] = gather.parent
        self._ask_unless_stopped(gather.key, Call("gather", "gather", error=describe(failure)[0]))

    def _unask(self, scope: str) -> dict[str, Call]:
        """Take back the calls in a scope that have not been started, and return them by key."""
        calls = {key: call for key, call in self._asked.items() if is_within(key, scope)}
        for key in calls:
            del self._asked[key], self._calls[key]
        return calls

    def _begin_to_stop(self, scope: str) -> None:
        """Decide on the calls in a scope that were not started when its stop was recorded."""
        if scope == WHOLE_RUN:
            self._has_stops = self._is_cancelled = True
            calls = self._unask(scope)
        elif (gather := self._gathers.get(scope)) is None:
            raise self._mismatch(scope)
        else:
            calls, gather.held = gather.held or {}, None
        for key, call in calls.items():
            self._ask_unless_stopped(key, call)
        self._resume(self._ready)

    def _is_stopping(self, branch: Branch) -> bool:
        return self._is_cancelled or branch.failed_gather() is not None

    def _may_go_on(self, branch: Branch) -> bool:
        """Whether a branch may start work: it is not stopping, or it is cleaning up."""
        return not self._is_stopping(branch) or branch.is_cleaning_up()

    def _ask_unless_stopped(self, key: str, call: Call) -> None:
        """Note a call that is to be started. In a stopping branch, raise `Cancelled` instead."""
        branch = self._waiting[key]
        if (gather := branch.failed_gather()) is not None and gather.held is not None:
            gather.held[key] = call
        elif call.kind == "gather" or key in self.run.operations or self._may_go_on(branch):
            self._calls[key] = self._asked[key] = call
        else:
            self._ready.append((self._waiting.pop(key), None, Cancelled()))

    def _may_resume(self, branch: Branch, error: BaseException | None) -> bool:
        """End a branch that was stopped before it began, or that keeps swallowing `Cancelled`."""
        if branch not in self._branches:
            if branch.gather is None or self._may_go_on(branch):
                return True
            branch.coroutine.close()
        elif isinstance(error, Cancelled):
            branch.cancels += 1
            branch.unawaited.clear()
            if branch.cancels <= _MOST_CANCELS:
                return True
        else:
            return True
        self._ended(branch)
        return False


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
