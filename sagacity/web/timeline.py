"""Laying out a run's operations: what failed, and a timeline whose gathers are folded."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from sagacity.inspection import AttemptView, RunDetail, StepView

_BRANCH = re.compile(r"((?:\d+\.)?(?:gather|first)(?:#\d+)?)\.(\d+)/")
_FAILING = "dead", "discarded", "retrying", "running", "in doubt", "failed", "rejected", "cancelled"
"""The statuses that a failed step may have, those that most need an operator first."""
_OPEN_UP_TO = 12
_SHOWN_IN_FOLD = 30
_SHOWN_IN_FOLDS = 300
_THINNEST = 1.5


@dataclass
class Fold:
    """The operations in the branches of one `gather` or `first`, and their compensations."""

    key: str
    steps: list[StepView] = field(default_factory=list)
    shown: list[StepView] = field(default_factory=list)
    """The steps that the fold holds on the run's page, those of failed branches first."""

    @property
    def branches(self) -> int:
        return len({branch_of(step) for step in self.steps})

    @property
    def is_open(self) -> bool:
        return len(self.shown) == len(self.steps) <= _OPEN_UP_TO


class Bar(NamedTuple):
    """Where a step's bar begins, leaves its queue and ends, in percent of the run's duration."""

    left: float
    began: float
    right: float


class Failures(NamedTuple):
    """Consecutive attempts that ended with the same error."""

    first: int
    last: AttemptView


def branch_of(step: StepView) -> tuple[int, ...]:
    """Return the index of a step's branch in its outermost gather, or () outside any gather."""
    return (int(found[2]),) if (found := _BRANCH.match(step.name)) else ()


def _path_of(step: StepView) -> tuple[tuple[str, int], ...]:
    """Return each gather around a step, outermost first, with the index of the step's branch."""
    return tuple((key, int(index)) for key, index in _BRANCH.findall(step.name))


def has_failed(step: StepView) -> bool:
    return step.letter_id is not None or (step.error is not None and step.status in _FAILING)


def outcome(step: StepView) -> str:
    """Name a step's status so that a compensation's cannot be taken for an action's."""
    if step.phase == "action":
        return "dead letter" if step.status == "dead" else step.status
    return {"succeeded": "undone", "dead": "undo failed"}.get(step.status, f"undo {step.status}")


def outcomes(steps: Iterable[StepView]) -> list[tuple[str, int]]:
    """Count steps by `outcome`, failures first."""
    return [*Counter(map(outcome, sorted(steps, key=_urgency))).items()]


def _urgency(step: StepView) -> tuple[int, bool]:
    rank = _FAILING.index(step.status) if step.error and step.status in _FAILING else len(_FAILING)
    return -1 if step.letter_id else rank, step.phase == "action"


def failures(run: RunDetail) -> list[StepView]:
    """List the failed steps, the most urgent first.

    Steps that have a dead letter, or whose letter was discarded, come first, and then steps that
    are still being tried. Next come the step that ended the run, the steps that may have left an
    effect, and the remaining steps.
    """

    def rank(step: StepView) -> tuple[bool, bool, bool, bool, datetime]:
        is_open = step.letter_id is not None or step.status == "discarded"
        is_cause = step.name == run.cause and step.phase == "action"
        return (
            not is_open,
            step.ended_at is not None,
            not is_cause,
            not step.is_in_doubt,
            step.ended_at or step.started_at,
        )

    return sorted(filter(has_failed, run.steps), key=rank)


def folded(steps: Sequence[StepView]) -> list[StepView | Fold]:
    """List a run's steps in the order in which they began, with each gather's in one `Fold`."""
    rows, folds = list[StepView | Fold](), dict[str, Fold]()
    for step in steps:
        if (found := _BRANCH.match(step.name)) is None:
            rows.append(step)
            continue
        if found[1] not in folds:
            folds[found[1]] = Fold(found[1])
            rows.append(folds[found[1]])
        folds[found[1]].steps.append(step)
    return rows


def fill(rows: Iterable[StepView | Fold]) -> None:
    """Choose the steps that each fold on a page shows. A page has room for only so many."""
    room = _SHOWN_IN_FOLDS
    for fold in (each for each in rows if isinstance(each, Fold)):
        is_whole = len(fold.steps) <= _SHOWN_IN_FOLD
        failed = set() if is_whole else {_path_of(step) for step in fold.steps if has_failed(step)}
        ordered = sorted(fold.steps, key=lambda s: (_path_of(s) not in failed, branch_of(s)))
        fold.shown = ordered[: min(_SHOWN_IN_FOLD, room)]
        room -= len(fold.shown)


def selected(run: RunDetail, within: str | None, only: str | None) -> list[StepView]:
    """List the steps of one gather by branch, or those with one `outcome`, or the "failures"."""
    steps = failures(run) if only == "failures" else run.steps
    if only not in (None, "failures"):
        steps = [step for step in steps if outcome(step) == only]
    if within is not None:
        steps = sorted((s for s in steps if s.name.startswith(f"{within}.")), key=branch_of)
    return steps


def bar(step: StepView, start: datetime, end: datetime) -> Bar:
    """Place a step between a run's start and `end`, to which an unfinished step extends."""
    whole = (end - start).total_seconds() or 1

    def place(moment: datetime | None) -> float:
        return round(min(max(100 * ((moment or end) - start).total_seconds() / whole, 0), 100), 1)

    left, right = min(place(step.started_at), 100 - _THINNEST), place(step.ended_at)
    right = max(right, left + _THINNEST)
    if not step.history:
        return Bar(left, left, right)
    began = step.history[0].began_at
    return Bar(left, min(place(began), right - _THINNEST) if began else right, right)


def failed_attempts(step: StepView) -> list[Failures]:
    """List the errors of a step's attempts, the latest first."""
    failed = (each for each in step.history if each.error is not None)
    alike = ([*some] for _, some in groupby(failed, lambda each: (each.error, each.traceback)))
    return [Failures(some[0].number, some[-1]) for some in alike][::-1]
