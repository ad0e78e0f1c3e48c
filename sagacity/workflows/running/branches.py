"""The coroutines of a run's body, and the gathers that they form a tree with."""

import contextvars
import gc
import inspect
from collections.abc import Awaitable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from msgspec import Struct

from sagacity.errors import Cancelled, StepFailed
from sagacity.workflows.running.bytecode import awaits_clean_up
from sagacity.workflows.steps.calls import Call


@dataclass(eq=False)
class Gather:
    """A `run.gather` in progress. The body sets only `branches`; `Execution` fills in the rest."""

    branches: Sequence[Awaitable[Any]]
    key: str = ""
    site: int = 0
    parent: "Branch | None" = None
    results: dict[int, Any] = field(default_factory=dict)
    alive: int = 0
    """How many of the branches have not ended."""
    failure: BaseException | None = None
    """The first failure that a branch did not catch."""
    held: dict[str, Call] | None = None
    """The branches' calls, by key, between the failure and the event that records it. None at any
    other time."""
    failed_clean_up: StepFailed | None = None
    """Raised in place of `failure`, if the clean-up of another branch has failed too."""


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
    cancels: int = 0
    """How many times `Cancelled` has been raised in the branch."""
    handles_cancel: bool = False
    """Whether the branch was handling `Cancelled` when it made its latest call."""

    def next_key(self, name: str) -> str:
        """Count one more use of `name` in this branch, and return its key: `pay`, `pay#2`, ..."""
        count = self.counts[name] = self.counts.get(name, 0) + 1
        return self.path + (name if count == 1 else f"{name}#{count}")

    def lineage(self) -> Iterator["Branch"]:
        """Yield this branch, then the branch that awaits its gather, and so on up to the body."""
        branch: Branch | None = self
        while branch is not None:
            yield branch
            branch = branch.gather.parent if branch.gather else None

    def failed_gather(self) -> Gather | None:
        """The innermost gather around this branch that has failed, if any has."""
        gathers = (each.gather for each in self.lineage())
        return next((each for each in gathers if each and each.failure is not None), None)

    def is_cleaning_up(self, scope: Gather | None) -> bool:
        """Whether what the branch awaits is clean-up, within a gather or else the whole run."""
        for branch in self.lineage():
            if any(awaits_clean_up(each, branch.handles_cancel) for each in branch.frames()):
                return True
            if branch.gather is scope:
                break
        return False

    def frames(self) -> Iterator[FrameType]:
        """Yield the frames of the suspended branch's async functions, the outermost first."""
        awaited: Any = self.coroutine
        while awaited is not None:
            if inspect.iscoroutine(awaited):
                frame, awaited = awaited.cr_frame, awaited.cr_await
            elif inspect.isasyncgen(awaited):
                frame, awaited = awaited.ag_frame, awaited.ag_await
            elif inspect.isgenerator(awaited):
                frame, awaited = None, awaited.gi_yieldfrom
            else:  # Python's wrappers of coroutines have no attribute for what they wrap.
                inner = (each for each in gc.get_referents(awaited) if _is_async_frame(each))
                frame, awaited = None, next(inner, None)
            if frame is not None:
                yield frame


def _is_async_frame(thing: object) -> bool:
    return inspect.iscoroutine(thing) or inspect.isasyncgen(thing)


def is_cancel(error: BaseException | None) -> bool:
    """Whether an error is `Cancelled`, or a group that holds it, as `except*` makes."""
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Cancelled) is not None
    return isinstance(error, Cancelled)
