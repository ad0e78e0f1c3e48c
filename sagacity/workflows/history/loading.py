"""Loading a run's state without the workflow's code, and noticing that a run was removed."""

from functools import lru_cache

from sagacity.client.reader import Reader
from sagacity.components.protocols import Behavior, Identity, Setup
from sagacity.components.state import Evolver
from sagacity.errors import RunRemoved
from sagacity.journal.queries import Session
from sagacity.journal.records import EditionRow
from sagacity.model import Address
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.state import RunState


@lru_cache(maxsize=256)
def without_code(stored: str) -> Behavior:
    """A behavior that loads a run's state from its events, with no need for the workflow's code."""
    behavior = Behavior(None, Identity(stored), Setup())
    behavior.evolver = Evolver(RunState)
    return behavior


def check_kept(reader: Reader, session: Session, run: Address) -> None:
    """Raise `RunRemoved` if a run was erased or has expired."""
    for row in session.editions([run]):
        if row.edition < 0:
            raise removed(reader.registry.public_name(run.component), row)


def removed(workflow: str, row: EditionRow) -> RunRemoved:
    how = f"has expired; it had {row.status}" if row.status else "was erased"
    return RunRemoved(
        f"the run {row.key!r} of {workflow} {how}", row.status and SagaState(row.status)
    )
