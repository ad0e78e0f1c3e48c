"""Cancelling a run on behalf of an operator."""

from sagacity.inspection.inspector import Inspector
from sagacity.workflows.history.events import SagaState


def cancel_run(inspector: Inspector, id: str, workflow: str | None, *, force: bool = False) -> bool:
    """Ask a run to stop and undo. Return False, and do nothing, if its state is past `RUNNING`.

    If a dead letter blocks the run's lane, the run would never get the request. So that letter is
    discarded, which also undoes the run.
    """
    run = inspector.runtime.run(id, workflow=workflow)
    if run.state not in (SagaState.PENDING, SagaState.RUNNING):
        return False
    run.cancel(force=force)
    letters = inspector.scan_letters(component=run.workflow, root=run.id)
    inspector.runtime.dead_letters.discard(ids=[each.id for each in letters if each.holds])
    return True
