"""Checking whether an application's code can resume the unfinished runs. Nothing here writes."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass

from sagacity.components.registry import Registry
from sagacity.engine.cache.replays import load
from sagacity.errors import SagacityError, StoreUnavailable
from sagacity.inspection.readability import reading_registry
from sagacity.journal.queries import Session
from sagacity.journal.records import StatusRow
from sagacity.journal.reports import Reports
from sagacity.observability.telemetry import Telemetry
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.parents import awaited_by_parents
from sagacity.workflows.running.actor import WorkflowBehavior

_PAGE = 1_000


@dataclass(frozen=True)
class Fit:
    """The result of replaying one unfinished run with the application's code."""

    workflow: str
    id: str
    problem: str | None
    """Why the code cannot resume the run, or None if it can."""


def fit_of_open_runs(
    session: Session,
    components: Iterable[object],
    ignored: Collection[str] = (),
    *,
    despite_conflicts: bool = False,
) -> Iterator[Fit]:
    """Replay each run that may still need its code with `components`, and yield the results.

    That includes a completed child whose parent is open. The runs of the workflows named in
    `ignored` are left out. `despite_conflicts` is as in `Registry.adopt_shapes`.
    """
    registry = reading_registry(components)
    registry.adopt_names(session)
    registry.adopt_shapes(session, despite_conflicts=despite_conflicts)
    telemetry = Telemetry(registry.public_name)
    skipped = {registry.stored_name(name) for name in ignored}
    for state in (SagaState.RUNNING, SagaState.COMPENSATING, SagaState.COMPLETED):
        after = None
        while page := Reports(session).statuses(None, None, state.value, _PAGE, after):
            rows = [each for each in page if each.component not in skipped]
            for row in _undoable(session, rows) if state is SagaState.COMPLETED else rows:
                problem = _problem(session, registry, telemetry, row)
                yield Fit(registry.public_name(row.component), row.key, problem)
            after = page[-1].key, page[-1].component


def _undoable(session: Session, completed: list[StatusRow]) -> list[StatusRow]:
    """Return those of some completed runs that a parent may still have undone."""
    awaited = {
        name: awaited_by_parents(session, name, [r.key for r in completed if r.component == name])
        for name in {row.component for row in completed}
    }
    return [row for row in completed if row.key in awaited[row.component]]


def _problem(
    session: Session, registry: Registry, telemetry: Telemetry, row: StatusRow
) -> str | None:
    flow = registry.by_stored.get(row.component)
    if not isinstance(flow, WorkflowBehavior):
        return "the application has no such workflow; if it was renamed, give previous_names="
    try:
        run = load(lambda: nullcontext(session), flow, row.key, telemetry)
        run.value = None  # Undoing a completed run needs its operations, and not its value.
        flow.replay(run)
    except StoreUnavailable:
        raise
    except Exception as error:
        return str(error) if isinstance(error, SagacityError) else repr(error)
    return None
