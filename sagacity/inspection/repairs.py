"""Stopping a run, for someone who looks at it from outside."""

from sagacity.inspection.inspector import Inspector
from sagacity.workflows.history.events import SagaState


def cancel_run(inspector: Inspector, id: str, workflow: str | None) -> bool:
    """Return whether it was going forward, and so has been asked to stop.

    A run that is held behind a dead letter would never hear of it, so that letter is discarded,
    which undoes the run too.
    """
    run = inspector.runtime.run(id, workflow=workflow)
    if run.state is not SagaState.RUNNING:
        return False
    run.cancel()
    letters = inspector.scan_letters(component=run.workflow, root=run.id)
    inspector.runtime.dead_letters.discard(ids=[each.id for each in letters if each.holds])
    return True
