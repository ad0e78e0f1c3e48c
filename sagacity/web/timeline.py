"""Laying out a run's operations as a timeline, with the branches of each `gather` grouped."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sagacity.inspection import StepView


@dataclass(frozen=True)
class Row:
    """One row of the timeline: an operation, or the heading of a `gather` if `step` is None."""

    name: str
    depth: int
    branch: int | None
    """The branch's number, counted from 1, if this is the first row of a branch."""
    step: StepView | None = None
    branches: int = 0
    seconds: float = 0
    left: float = 0
    """Where the row's bar begins, in percent of the run's duration."""
    width: float = 0
    """The length of the row's bar, in percent of the run's duration."""


def draw(steps: Sequence[StepView], start: datetime, end: datetime) -> list[Row]:
    """Lay out a run's operations, and then its compensations in the order in which they ran.

    The bar of an unfinished operation extends to `end`.
    """
    whole = (end - start).total_seconds() or 1

    def row(name: str, depth: int, branch: int | None, step: StepView) -> Row:
        left = (step.started_at - start).total_seconds()
        seconds = max(((step.ended_at or end) - step.started_at).total_seconds(), 0)
        return Row(name, depth, branch, step, 0, seconds, 100 * left / whole, 100 * seconds / whole)

    def rows(members: list[tuple[str, StepView]], depth: int, branch: int | None) -> Iterator[Row]:
        parts: dict[str, dict[int, list[tuple[str, StepView]]]] = {}
        for key, step in members:
            gather, index, rest = _branch_of(key)
            parts.setdefault(gather, defaultdict(list))[index].append((rest, step))
        for name, branches in parts.items():
            if -1 in branches:
                _, step = branches[-1][0]
                yield row(name, depth, branch, step)
            else:
                yield Row(name, depth, branch, branches=len(branches))
                for index in sorted(branches):
                    yield from rows(branches[index], depth + 1, index + 1)
            branch = None

    actions = [(each.name, each) for each in steps if each.phase == "action"]
    undoing = (row(each.name, 0, None, each) for each in steps if each.phase != "action")
    return [*rows(actions, 0, None), *undoing]


def _branch_of(key: str) -> tuple[str, int, str]:
    """Split an operation's key into its gather, its branch and the rest.

    `gather.2/pay` gives `("gather", 2, "pay")`. A key outside any gather gives `(key, -1, key)`.
    """
    head, slash, rest = key.partition("/")
    gather, _, index = head.rpartition(".")
    is_branch = slash and gather.partition("#")[0] == "gather" and index.isdecimal()
    return (gather, int(index), rest) if is_branch else (key, -1, key)
