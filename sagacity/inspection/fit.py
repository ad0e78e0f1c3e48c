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
    session: Session, components: Iterable[object], ignored: Collection[str] = ()
) -> Iterator[Fit]:
    """Replay each running or compensating run with `components`, and yield the results.

    The runs of the workflows named in `ignored` are left out.
    """
    registry = reading_registry(components)
    registry.adopt_names(session)
    registry.adopt_shapes(session)
    telemetry = Telemetry(registry.public_name)
    skipped = {registry.stored_name(name) for name in ignored}
    for state in (SagaState.RUNNING, SagaState.COMPENSATING):
        after = None
        while page := Reports(session).statuses(None, None, state.value, _PAGE, after):
            for row in (each for each in page if each.component not in skipped):
                problem = _problem(session, registry, telemetry, row)
                yield Fit(registry.public_name(row.component), row.key, problem)
            after = page[-1].key, page[-1].component


def _problem(
    session: Session, registry: Registry, telemetry: Telemetry, row: StatusRow
) -> str | None:
    flow = registry.by_stored.get(row.component)
    if not isinstance(flow, WorkflowBehavior):
        return "the application has no such workflow; if it was renamed, give previous_names="
    try:
        flow.replay(load(lambda: nullcontext(session), flow, row.key, telemetry))
    except StoreUnavailable:
        raise
    except Exception as error:
        return str(error) if isinstance(error, SagacityError) else repr(error)
    return None
