"""The coroutines of a run's body, and the gathers that they form a tree with."""

import contextvars
import gc
import inspect
from collections.abc import Awaitable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from msgspec import Struct

from sagacity.errors import Cancelled
from sagacity.workflows.running.bytecode import awaits_clean_up, has_handlers
from sagacity.workflows.steps.calls import Call


@dataclass(eq=False)
class Gather:
    """A `run.gather` or a `run.first` in progress. `Body` fills in all but the first two fields."""

    branches: Sequence[Awaitable[Any]]
    is_race: bool = False
    key: str = ""
    site: int = 0
    parent: "Branch | None" = None
    results: dict[int, Any] = field(default_factory=dict)
    alive: int = 0
    """How many of the branches have not ended."""
    is_stopping: bool = False
    """Whether a branch has failed the gather or has won the race, so that the others must stop."""
    winner: int = 0
    failure: BaseException | None = None
    """The first failure that a branch did not catch."""
    held: dict[str, Call] | None = None
    """The branches' calls, by key, between the start of stopping and the event that records it.
    None at any other time."""
    failed_clean_ups: list[str] = field(default_factory=list)
    """The `failed_clean_ups` of the branches that have ended."""
    is_in_doubt: bool = False
    """Whether a clean-up has failed in a branch other than the one that failed the gather."""

    @property
    def name(self) -> str:
        return "first" if self.is_race else "gather"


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
    failed_clean_ups: list[str] = []
    """The errors of the clean-up operations that failed in the branch, or in its gathers."""
    cancels_at_failure: int = -1
    """What `cancels` was when the latest of those failures was raised in the branch, if it was."""

    def next_key(self, name: str) -> str:
        """Count one more use of `name` in this branch, and return its key: `pay`, `pay#2`, ..."""
        count = self.counts[name] = self.counts.get(name, 0) + 1
        return self.path + (name if count == 1 else f"{name}#{count}")

    def last_key(self, name: str) -> str:
        """The key that `next_key` last gave for `name`."""
        self.counts[name] -= 1
        return self.next_key(name)

    def lineage(self) -> Iterator["Branch"]:
        """Yield this branch, then the branch that awaits its gather, and so on up to the body."""
        branch: Branch | None = self
        while branch is not None:
            yield branch
            branch = branch.gather.parent if branch.gather else None

    def stopping_gather(self) -> Gather | None:
        """The innermost gather around this branch that is stopping, if any is."""
        gathers = (each.gather for each in self.lineage())
        return next((each for each in gathers if each and each.is_stopping), None)

    def note_failed_clean_ups(self, errors: list[str], *, is_told: bool) -> None:
        """Keep errors to report. `is_told` says that the branch gets an exception for them."""
        if errors:
            self.failed_clean_ups += errors
            self.cancels_at_failure = self.cancels if is_told else -1

    def is_cleaning_up(self) -> bool:
        """Whether this branch, or one that awaits it, is suspended in clean-up.

        Nothing awaits a race's loser, so what the body does meanwhile does not count.
        """
        for branch in self.lineage():
            was_cancelled = branch.cancels > 0
            if any(awaits_clean_up(each, was_cancelled=was_cancelled) for each in branch.frames()):
                return True
            if branch.gather and branch.gather.is_race and branch.gather.is_stopping:
                break
        return False

    def has_handlers_in(self, gather: str) -> bool:
        """Whether this branch, or one that awaits it within a gather, has a `try` or a `with`."""
        inside = (each for each in self.lineage() if each.path.startswith(f"{gather}."))
        return any(has_handlers(frame.f_code) for each in inside for frame in each.frames())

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
