"""Drives the coroutines of a workflow's async function: its body, and the body's branches.

Each coroutine yields a `Call` for the operation that it awaits. `Execution` decides what a call
gives, and when. Once the run is cancelled, a gather fails or a race is decided, the branches
concerned are stopping: they get `Cancelled` at each further call that is not clean-up.
"""

import asyncio
import contextvars
import decimal
import sys
import threading
from collections import OrderedDict
from collections.abc import AsyncGenerator, Awaitable, Callable, Container, Iterator
from contextlib import suppress
from itertools import islice
from types import FrameType
from typing import Any, NoReturn

from sagacity.codec.packing import Packed
from sagacity.components.letters import summarize
from sagacity.engine.callers.futures import in_turn
from sagacity.errors import Cancelled, DefinitionError, Rejected, StepFailed, UsageError
from sagacity.workflows.history.operations import is_within
from sagacity.workflows.running.branches import Branch, Gather, is_cancel
from sagacity.workflows.steps.calls import Call

NO_ASYNCIO = (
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


class Stopped(BaseException):
    """Unwinds a body that has misused its run. `Body.check` then raises the real error."""


class Continuing(BaseException):
    """Unwinds a body that has called `run.continue_as_new`. Its argument is the next input."""


class Body:
    """The coroutines of one execution of a run's body, and the calls that they wait on."""

    _has_stops = False
    """Whether the run has been cancelled, a gather has failed or a race has been decided."""
    is_cancelled = is_closed = False
    error: BaseException | None = None
    """A bug in the body, or a mismatch with the history. Once it is set, `check` raises it."""
    value: Packed | None = None
    failure: BaseException | None = None
    """The failure or the `Cancelled` that the body ended with, for which the run is undone."""
    next_input: Packed | None = None
    """The input that the body gave to `run.continue_as_new` as it ended."""

    def __init__(self, recorded: Container[str], pack: Callable[[Any], Packed]) -> None:
        self._recorded, self._pack = recorded, pack
        self.calls: dict[str, Call] = {}
        self.asked: OrderedDict[str, Call] = OrderedDict()
        """The calls, by key, that are neither matched to the history nor started yet."""
        self._branches: dict[Branch, None] = {}
        """The branches that have begun and not ended."""
        self.waiting: dict[str, Branch] = {}
        """The suspended branches, by the key of the call or stopping gather that each awaits."""
        self.gathers: dict[str, Gather] = {}
        """By key, the decided races, and the failed gathers whose failure has yet to be raised."""
        self.unwound: dict[str, None] = {}
        """The keys in `gathers` whose undoing may be able to begin, as branches have ended."""
        self._ready: list[tuple[Branch, Any, BaseException | None]] = []
        """The branches to resume, each with the value to send or the error to throw into it."""
        self._running: tuple[int, Branch] | None = None
        """The id of the thread that is executing a branch right now, and that branch."""

    def begin(self, body: Awaitable[Any], path: str) -> None:
        """Run the body to its first `await`. `path` is the prefix of its operations' keys."""
        (context := contextvars.Context()).run(in_turn.set, True)
        self.resume([(Branch(body.__await__(), context, path), None, None)])

    def pause(self) -> None:
        """Note that no branch is executing any more."""
        self._running = None

    def check(self) -> None:
        if self.error is not None:
            raise self.error

    def close(self) -> None:
        """Close the body's coroutines now, each in its own context.

        Otherwise their `finally` blocks would run in whichever context triggers garbage collection.
        """
        self.is_closed = True
        for branch in [*self._branches]:
            with suppress(
                Exception, SystemExit, asyncio.CancelledError, Cancelled, Stopped, Continuing
            ):
                branch.context.run(branch.coroutine.close)

    # Called by the body, through its `RunContext`

    def may_ask(self) -> bool:
        """Whether the body may ask for an operation. Raise if the caller is not in the body.

        A body may not if it was stopped or closed, but caught that exception and is running on, as
        a bare `except` allows. That does not include the handling of a close's `GeneratorExit`, as
        in a `finally` block.
        """
        is_stopped = self.is_closed or (self.error is not None and self._running is not None)
        if is_stopped and not isinstance(sys.exception(), GeneratorExit):
            return False
        return self.branch() is not None

    def branch(self) -> Branch:
        """The branch that is executing on this thread. Raise if the caller is not in the body."""
        if (running := self._running) is not None:
            thread, branch = running
            if thread == threading.get_ident():
                return branch
        if self.is_closed or isinstance(sys.exception(), GeneratorExit):  # The body is closing.
            raise GeneratorExit
        raise UsageError("`run` works only in the workflow's body; pass a step what it needs")

    def stop(self, error: BaseException) -> NoReturn:
        """Abort the body, and keep `error` for `check` to raise, so the body cannot swallow it."""
        self.error = error if self.error is None else self.error
        raise Stopped

    def frames(self) -> Iterator[FrameType]:
        """Yield the frames of the executing branch, and of the branches that await its gathers."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code is not Body.resume.__code__:
            yield frame
            frame = frame.f_back
        for branch in islice(self.branch().lineage(), 1, None):
            yield from branch.frames()

    def close_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        """Close an async generator that the body dropped unfinished.

        It is an error for the generator's `finally` to await `run.step` or the like, because
        nothing would resume the generator.
        """
        if self._running is None:
            return
        with suppress(StopIteration):
            generator.aclose().send(None)
            self.error = self.error or DefinitionError(
                "an async generator was left with operations to do in its `finally`; loop over "
                "it inside `async with contextlib.aclosing(...)`"
            )

    # Running branches

    def resume(self, ready: list[tuple[Branch, Any, BaseException | None]]) -> None:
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
            except Continuing as continuing:
                self.check()
                self._continued(branch, *continuing.args)
            else:
                if self.error is not None:
                    raise self.error
                self._take(branch, asked)
        ready.clear()

    def _take(self, branch: Branch, asked: object) -> None:
        """Handle what a branch has yielded: note a call, or make the branches of a gather."""
        if type(asked) is Call:
            key = branch.next_key(asked.name)
            self.waiting[key] = branch
            if self._has_stops:
                self._ask_unless_stopped(key, asked)
            else:
                self.calls[key] = self.asked[key] = asked
            if asked.reply is not None and key in self.asked:
                # The reply may end a race, and then no other branch must take a message.
                self.asked.move_to_end(key, last=False)
        elif isinstance(asked, Gather):
            asked.key, asked.parent = branch.next_key(asked.name), branch
            asked.alive = len(asked.branches)
            for index, each in enumerate(asked.branches):
                (context := branch.context.copy()).run(_copy_decimal_context)
                child = Branch(each.__await__(), context, f"{asked.key}.{index}/", asked, index)
                self._ready.append((child, None, None))
            if not asked.branches:
                self._ready.append((branch, (), None))
        else:
            raise DefinitionError(NO_ASYNCIO)

    def _returned(self, branch: Branch, value: Any) -> None:
        del self._branches[branch]
        for name in branch.unawaited.values():
            raise never_awaited(name)
        if (gather := branch.gather) is not None:
            gather.results[branch.index] = value
            if gather.is_race and not gather.is_stopping:
                self._stop_others(gather, branch)
        elif not self.is_cancelled:
            self.value = self._pack(value)
            return
        self._ended(branch)

    def _continued(self, branch: Branch, input: Packed) -> None:
        if branch.gather is not None:
            raise DefinitionError("call run.continue_as_new in the body itself, not in a branch")
        del self._branches[branch]
        self.next_input = input
        self._ended(branch)

    def _raised(self, branch: Branch, error: BaseException) -> None:
        """Fail a branch's gather with its uncaught failure, or the run if it is in no gather.

        A group of exceptions counts as a failure if each of its members would.
        """
        if isinstance(error, BaseExceptionGroup) and (bugs := error.split(_ENDINGS)[1]):
            raise bugs
        del self._branches[branch]
        if is_cancel(error):
            if not self.is_stopping(branch):
                raise DefinitionError("a body cannot raise Cancelled; raise Rejected") from error
            if branch.cancels == branch.cancels_at_failure:
                branch.failed_clean_ups.clear()  # The body caught them, and its cancel went on.
        elif (gather := branch.gather) is None:
            self.failure = error
        elif not gather.is_stopping:
            gather.failed_clean_ups += branch.failed_clean_ups
            branch.failed_clean_ups.clear()
            gather.failure = error
            self._stop_others(gather, branch)
        self._ended(branch)

    def _ended(self, branch: Branch) -> None:
        """Go on from a branch that has ended, other than the body with a value."""
        if (gather := branch.gather) is None or gather.parent is None:
            if self.is_cancelled:
                failed = "; ".join(branch.failed_clean_ups)
                self.failure = Cancelled(failed and CLEAN_UP_FAILED + failed)
            return
        gather.failed_clean_ups += branch.failed_clean_ups
        gather.is_in_doubt |= bool(branch.failed_clean_ups)
        gather.alive -= 1
        if gather.is_stopping and (gather.is_race or not gather.alive):
            self.unwound[gather.key] = None
        if gather.is_stopping or gather.alive:
            return
        if gather.failed_clean_ups:
            gather.parent.note_failed_clean_ups(gather.failed_clean_ups, is_told=False)
        if gather.is_race or len(gather.results) < len(gather.branches):
            self._ready.append((gather.parent, None, Cancelled()))
        else:
            results = tuple(gather.results[index] for index in range(len(gather.branches)))
            self._ready.append((gather.parent, results, None))

    # Stopping branches

    def _stop_others(self, gather: Gather, first: Branch) -> None:
        """Hold back the calls of a gather's branches, and ask for an event that says why: the
        branch `first` has failed the gather, or has won the race."""
        assert gather.parent is not None
        self._has_stops = gather.is_stopping = True
        gather.held, self.gathers[gather.key] = self._unask(gather.key), gather
        self.waiting[gather.key], call = gather.parent, Call("gather", gather.name)
        if gather.is_race:
            gather.winner = call.winner = first.index
        elif gather.failure is not None:
            call.error = summarize(gather.failure)
        self._ask_unless_stopped(gather.key, call)

    def _unask(self, scope: str) -> dict[str, Call]:
        """Take back the calls in a scope that have not been started, and return them by key."""
        new = (key for key in self.asked if key not in self._recorded)
        calls = {key: self.asked[key] for key in new if is_within(key, scope)}
        for key in calls:
            del self.asked[key], self.calls[key]
        return calls

    def begin_to_stop(self, scope: str) -> None:
        """Decide on the calls in a scope that were not started when its stop was recorded.

        If the scope is a race, also give its winner's result or failure to the branch that waits.
        """
        if (gather := self.gathers.get(scope)) is None:
            self._has_stops = self.is_cancelled = True
            calls = self._unask(scope)
            if any(each is not None for each in (self.value, self.next_input, self.failure)):
                self.failure = Cancelled()  # The body only waited for a race's losers.
        else:
            calls, gather.held = gather.held or {}, None
        for key, call in calls.items():
            self._ask_unless_stopped(key, call)
        if gather is not None and gather.is_race:
            won = gather.results.get(gather.winner), gather.failure
            self._ready.append((self.waiting.pop(scope), *won))
        self.resume(self._ready)

    def is_stopping(self, branch: Branch) -> bool:
        return self._has_stops and (self.is_cancelled or branch.stopping_gather() is not None)

    def _may_go_on(self, branch: Branch) -> bool:
        """Whether a branch may start work: it is not stopping, or it is cleaning up."""
        return not self.is_stopping(branch) or branch.is_cleaning_up()

    def _ask_unless_stopped(self, key: str, call: Call) -> None:
        """Note a call that is to be started. In a stopping branch, raise `Cancelled` instead."""
        branch = self.waiting[key]
        if (gather := branch.stopping_gather()) is not None and gather.held is not None:
            gather.held[key] = call
        elif call.kind == "gather" or key in self._recorded or self._may_go_on(branch):
            self.calls[key] = self.asked[key] = call
        else:
            self._ready.append((self.waiting.pop(key), None, Cancelled()))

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
