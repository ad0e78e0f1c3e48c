"""Executes a workflow's async function, its body, resuming it with results in the recorded order.

The body yields a `Call` for each operation that it awaits, such as a step, a command or a sleep. A
replay starts nothing: it only finds out which calls the body makes. No new operation is started
until the body has asked again for every operation that the run has recorded.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import Any, NoReturn

from msgspec import Struct

from sagacity import limits
from sagacity.codec.packing import Packed
from sagacity.components.letters import summarize
from sagacity.components.refusals import members_of, rejected_of
from sagacity.errors import (
    Cancelled,
    DefinitionError,
    Mismatch,
    Rejected,
    StepFailed,
    Undeliverable,
)
from sagacity.model import RunTerms
from sagacity.workflows.history.operations import (
    WHOLE_RUN,
    OperationState,
    gathers_around,
    is_within,
)
from sagacity.workflows.history.state import RunState
from sagacity.workflows.running import rehearsals
from sagacity.workflows.running.body import CLEAN_UP_FAILED, NO_ASYNCIO, Body, Stopped
from sagacity.workflows.running.branches import Branch
from sagacity.workflows.running.clocks import refusing_clocks
from sagacity.workflows.steps.calls import Call, Steering, shown

_MOST_FAILURES = 100


class _NoLoop(Struct):
    """Stands in for the event loop while a body runs, and stops the body if it uses asyncio.

    The `Body` keeps the error and raises it later, so that no `except` in the body can hide it.
    """

    _body: Body

    def __getattr__(self, name: str) -> NoReturn:
        self._body.stop(DefinitionError(NO_ASYNCIO))


class Execution:
    """The `Program` of a function workflow: pairs the calls of a run's body with its history."""

    catches_failures = True
    _has_begun = _is_replaying = False
    _emitted: list[bytes] | None = None
    """The values that the body has emitted since its last `await`."""
    _failures: tuple[tuple[str, BaseException], ...] = ()
    """The latest exceptions that the body was given for failed operations, with their keys."""

    def __init__(
        self,
        run: RunState,
        begin: Callable[["Execution"], Awaitable[Any]],
        pack: Callable[[Any], Packed],
        rehearsed: rehearsals.Rehearsed,
    ) -> None:
        self.run, self._begin, self._pack = run, begin, pack
        self._rehearsed = rehearsed
        self.body = body = Body(run.operations, pack)
        self.check, self.close = body.check, body.close
        self._now = 0
        self._reused: deque[str] | tuple[()] = ()
        """In a fork, the keys of the reused operations that the body may have yet to ask for."""
        self._given = 0
        """How many of the results and failures listed in `run.settled` the body has been given."""
        self._matched = 0
        """How many of the entries in `run.operations` are paired with a call that the body made."""
        self._patches: dict[str, bool] = {}
        self._new_patches: list[str] = []

    # Called by the run's turn

    def catch_up(self) -> None:
        run = self.run
        is_behind = self._given < len(run.settled) or self._matched < len(run.operations)
        if run.has_begun and (is_behind or not self._has_begun):
            self._advance(is_replaying=True)

    def call(self, key: str) -> Call | None:
        return None if key in self.body.asked else self.body.calls.get(key)

    def is_mismatched(self) -> bool:
        return isinstance(self.body.error, Mismatch)

    def clean_up_in(self, scope: str) -> list[str]:
        waiting = self.body.waiting
        keys = self.run.operations if scope == WHOLE_RUN else self.run.members.get(scope, ())
        return [key for key in keys if key in waiting and waiting[key].is_cleaning_up()]

    def is_unwinding(self, gather: str) -> bool:
        failed, operations = self.body.gathers.get(gather), self.run.operations
        if failed is None or not failed.alive or not failed.is_race:
            return operations[gather].unwinds and (failed is None or failed.alive > 0)
        awaited = (operations.get(key) for key in self.body.waiting if is_within(key, gather))
        return any(each is None or gather not in each.idle_in for each in awaited)

    def idle_losers(self, race: str) -> list[str]:
        operations, waiting = self.run.operations, self.body.waiting
        winner, left_by_winner = f"{race}.{self.body.gathers[race].winner}", []
        running, needed = [], set()
        for key in self.run.members.get(race, ()):
            each, branch = operations[key], key[: key.index("/", len(race))]
            if each.idle_in and branch == winner and key in self.run.busy:
                left_by_winner.append(key)
            elif each.has_compensation or each.taken:
                needed.add(branch)
            elif key in self.run.busy:
                is_plain = each.holder and each.scope is None and not each.is_transactional
                if is_plain and key in waiting and not waiting[key].has_handlers_in(race):
                    running.append((branch, key))
                else:
                    needed.add(branch)
        return left_by_winner + [key for branch, key in running if branch not in needed]

    def failed_clean_ups(self, gather: str) -> list[str]:
        return self.body.gathers[gather].failed_clean_ups if gather in self.body.gathers else []

    def go_on(self, run: Steering) -> None:
        settled, body = self.run.settled, self.body
        while True:
            if self._given < len(settled) or not self._has_begun:
                self._advance(is_replaying=False)
            if body.error is not None:
                raise body.error
            while self._new_patches:
                run.patch(self._new_patches.pop(0))
            if self._emitted:
                run.emit(self._emitted)
                self._emitted = None
            if not body.asked:
                if not body.unwound:
                    break
                if (key := body.unwound.popitem()[0]) in self.run.operations:
                    run.undo_gather(key)
                continue
            if len(self.run.operations) + len(body.asked) > limits.OPERATIONS:
                raise Undeliverable(
                    f"a run may have {limits.OPERATIONS:,} operations, and no more; hand parts of "
                    "the work to `run.child(...)`, or call `run.continue_as_new(...)`"
                )
            self._start_asked(run)
        if body.failure is not None:
            if not self._has_losers_in_progress():
                run.fail(body.failure, self._cause_of(body.failure))
        elif body.value is not None:
            if not self.run.races:
                run.complete(body.value)
        elif body.next_input is not None and all(map(self._is_idle, self.run.busy)):
            run.continue_as_new(body.next_input)

    def _cause_of(self, failure: BaseException) -> str:
        """The key of the operation whose failure the body has raised, or raised `from`."""
        causes = [id(each) for error in members_of(failure) for each in (error, error.__cause__)]
        return next((key for key, error in self._failures if id(error) in causes), "")

    def _has_losers_in_progress(self) -> bool:
        """Whether a race's loser is running or being undone. A loser that only waits for an
        operator's decision on a failed compensation is not."""
        run = self.run
        is_undoing = any(
            run.is_busy(key) or not run.operations[key].has_failed for key in run.races
        )
        return is_undoing or any(key in run.busy for key in self.body.waiting)

    def _is_idle(self, key: str) -> bool:
        operation = self.run.operations[key]
        return bool(operation.idle_in and operation.holder)

    def _start_asked(self, run: Steering) -> None:
        """Start the calls that the body has made, but stop after a call that ends at once.

        An example is a `receive` whose message has already arrived. That call's branch must be
        resumed first, because the branch may fail its gather, and then the other branches' calls
        must not start.
        """
        while self.body.asked and self._given == len(self.run.settled):
            key, call = self.body.asked.popitem(last=False)
            if call.mistake:
                raise DefinitionError(call.mistake)
            keys = self._rehearsed.keys.get(call.site)
            if keys is None or (len(keys) < rehearsals.KEYS_PER_SITE and key not in keys):
                self._rehearse({key: call, **self.body.asked})
            if self.run.deadline is not None and call.kind == "child":
                self._pass_deadline_on(key, call, self.run.deadline)
            run.start(key, call)
            self._matched += 1

    def _pass_deadline_on(self, key: str, child: Call, deadline: int) -> None:
        """Give a child the run's deadline, as the run's cancel could not pass a bug in the child.

        A child that is part of the clean-up is exempt, since it has to run after the deadline.
        """
        if not (self.run.cancelled or self.body.waiting[key].is_cleaning_up()):
            terms = child.terms = child.terms or RunTerms()
            terms.deadline = min(terms.deadline or deadline, deadline)

    def _rehearse(self, calls: dict[str, Call]) -> None:
        """Replay the body once more, and raise unless it makes these new calls again."""
        twin = Execution(self.run, self._begin, self._pack, self._rehearsed)
        with closing(twin), refusing_clocks(self._rehearsed.application):
            twin.catch_up()
            twin.check()
            rehearsals.compare(calls, twin.body.asked, self._rehearsed)

    # Called by the body, through its `RunContext`

    @property
    def is_live(self) -> bool:
        """Whether the body is executing this part of its code for the first time."""
        return not (self._is_replaying or self.body.is_closed or self.reused_source())

    def reused_source(self) -> str:
        """If an operation that a fork reuses is still to come after the executing code, the id of
        the run that did that operation. Otherwise empty."""
        keys, asked = self._reused, self.body.calls
        while keys and keys[0] in asked:
            keys.popleft()
        path = self.body.branch().path if keys else ""
        ahead = (key for key in keys if key not in asked and not self._is_beside(key, path))
        return next((self.run.operations[key].source for key in ahead), "")

    def _is_beside(self, key: str, path: str) -> bool:
        """Whether an operation runs beside the branch `path`, in a sibling or in a race's loser."""
        for gather in gathers_around(key):
            if is_within(path, gather):
                return not path.startswith(key[: key.index("/", len(gather)) + 1])
            if gather in self.body.gathers:
                return True
        return False

    @property
    def now(self) -> int:
        """The body's clock. In a fork it shows the original's times while results are reused."""
        return self._now if self.run.fork and self.reused_source() else self.start_of_spans

    @property
    def start_of_spans(self) -> int:
        """The time from which a new sleep, timeout or deadline counts."""
        return max(self._now, self.run.started_at) if self.run.fork else self._now

    def emit(self, value: bytes) -> None:
        if self.is_live:
            self._emitted = self._emitted or []
            self._emitted.append(value)

    def is_patched(self, name: str) -> bool:
        """Answer `run.patched(name)`: False if the run first got here without the patch."""
        if name not in self._patches:
            self._patches[name] = name in self.run.patches or self.is_live
            self._new_patches += [name] if self.is_live else []
        return self._patches[name]

    # Replaying

    def _advance(self, *, is_replaying: bool) -> None:
        """Give the body the results and failures that are new to it, and check its calls.

        A bug in the body, or a mismatch between its calls and the run's history, is kept for
        `check` to raise.
        """
        run = self.run
        if self.body.error is not None:
            return
        outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        self._is_replaying = is_replaying
        asyncio._set_running_loop(_NoLoop(self.body))  # type: ignore[arg-type]
        sys.set_asyncgen_hooks(None, self.body.close_generator)
        try:
            if not self._has_begun:
                self._has_begun, self._now = True, run.started_at
                if run.fork is not None:
                    self._now = run.fork.original_began
                    self._reused = deque(key for key, op in run.operations.items() if op.source)
                self.body.begin(self._begin(self), run.key_prefix)
            while self._given < len(run.settled):
                self._give(run.settled[self._given])
                self._given += 1
            if self._matched < len(run.operations) and not self._match():
                raise self._mismatch(next(key for key in run.operations if not self.call(key)))
        except Stopped as stopped:  # Keep this traceback, which shows the body's faulty line.
            assert self.body.error is not None
            self.body.error.with_traceback(stopped.__traceback__)
        except BaseException as error:
            bug = error
            if isinstance(error, Rejected):  # The engine would take it for the answer to a command.
                bug = Undeliverable(summarize(error))
                bug.__cause__ = error
            self.body.error = bug if self.body.error is None else self.body.error
            if not isinstance(error, Exception | SystemExit | asyncio.CancelledError):
                raise
        finally:
            self.body.pause()
            asyncio._set_running_loop(outer)
            sys.set_asyncgen_hooks(*hooks)

    def _match(self) -> bool:
        """Pair the body's calls with the history by key, and return whether that leaves no recorded
        operation unpaired. Raise if a kind or an argument differs."""
        if self._matched == len(self.run.operations):
            return True
        for key in [key for key in self.body.asked if key in self.run.operations]:
            call, operation = self.body.asked[key], self.run.operations[key]
            # A reused operation's arguments may hold the original's id, so they are not compared.
            is_reused = operation.source and call.kind == operation.kind
            if not (is_reused or call.matches(operation.kind, operation.arguments)):
                raise self._mismatch(key)
            if operation.origin not in (0, call.origin) and call.is_namesake(operation.origin):
                raise Mismatch(
                    f"the run has recorded {key}, where its code now asks for another function "
                    f"called {call.name}. Guard the change with run.patched(), or pass "
                    f'name="{call.name}" if the new function is to stand for the old'
                )
            del self.body.asked[key]
            self._matched += 1
        return self._matched == len(self.run.operations)

    def _mismatch(self, key: str) -> Mismatch:
        """The error for recorded work that the body now asks for differently, or not at all."""
        path = key[: key.rfind("/") + 1]
        instead = (
            shown(other, [each.packed for each in self.body.calls[other].arguments])
            for other in self.body.waiting
            if other.startswith(path) and "/" not in other[len(path) :] and other in self.body.calls
        )
        return Mismatch(
            f"the run has recorded {shown(key, self.run.operations[key].arguments)}, where its "
            f"code now asks for {next(instead, 'nothing')}. {rehearsals.SAME}, and guard a "
            "change with run.patched()"
        )

    def _give(self, key: str) -> None:
        """Resume the branch that awaits the call `key`, with the recorded result or failure."""
        if self.body.asked:
            self._match()
        if key[-1] == "/":
            if (scope := key[:-1]) != WHOLE_RUN and self.call(scope) is None:
                raise self._mismatch(scope)
            self.body.begin_to_stop(scope)
            return
        operation = self.run.operations[key]
        if key not in self.body.waiting or key in self.body.asked or key not in self.body.calls:
            raise self._mismatch(key)
        self._now = operation.settled_at or self._now
        branch, result = self.body.waiting.pop(key), operation.result
        is_unusual = operation.has_failed or operation.is_stopped
        error = self._error_for(key, operation, branch) if is_unusual else None
        if error is not None and operation.kind != "gather" and not operation.is_stopped:
            self._failures = (*self._failures[-_MOST_FAILURES:], (key, error))
        value = self.body.calls[key].read(result) if error is None and result is not None else None
        self.body.resume([(branch, value, error)])

    def _error_for(
        self, key: str, operation: OperationState, branch: Branch
    ) -> BaseException | None:
        """The exception that the body gets for an operation that failed or was stopped.

        There is none for a stopped operation that succeeded and has no compensation. Only the body
        can release what such an operation acquired, so it gets the result, and `Cancelled` later.
        """
        gather = self.body.gathers.pop(key, None)
        self.body.unwound.pop(key, None)
        if gather is not None and self.body.is_stopping(branch):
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
        if self.body.is_stopping(branch):
            branch.note_failed_clean_ups([f"{key}: {operation.error}"], is_told=True)
        return _failure_of(key, operation)


def _failure_of(key: str, operation: OperationState) -> BaseException:
    """The exception that the body gets for a failure: `Rejected` or `StepFailed`.

    A refusal is raised as `Rejected` only if no effect may have been left behind.
    """
    if operation.refusal is not None and not operation.in_doubt:
        return rejected_of(operation.refusal)
    return StepFailed(key, operation.error or "", operation.in_doubt)
