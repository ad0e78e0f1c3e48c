"""Cancelling and forking a run on behalf of an operator."""

from contextlib import suppress

from sagacity.errors import RunNotFound, UsageError
from sagacity.inspection.inspector import Inspector
from sagacity.inspection.runs import CANCELLABLE


def cancel_run(inspector: Inspector, id: str, workflow: str | None, *, force: bool = False) -> bool:
    """Ask a run to stop and undo. Return False, and do nothing, if its state is past `RUNNING`.

    If a dead letter blocks the run's lane, the run would never get the request. So that letter is
    discarded, which also undoes the run.
    """
    run = inspector.runtime.run(id, workflow=workflow)
    if run.state not in CANCELLABLE:
        return False
    run.cancel(force=force)
    letters = inspector.scan_letters(component=run.workflow, root=run.id)
    inspector.runtime.dead_letters.discard(ids=[each.id for each in letters if each.holds])
    return True


def fork_run(
    inspector: Inspector, id: str, workflow: str | None, at: str | None, new_id: str | None
) -> str:
    """Start a fork of an ended run, and return the fork's id. Repeating a `new_id` is harmless.

    A process without the workflow's code only stores the start, and would not hear that `new_id` is
    another run's. So that is checked here.
    """
    run = inspector.runtime.run(id, workflow=workflow)
    if new_id is not None:
        with suppress(RunNotFound):
            other = inspector.run(new_id, workflow=run.workflow)
            if other.forked_from != run.id and inspector.has_run(run.workflow, new_id):
                raise UsageError(f"{run.workflow} has a run {new_id!r} already; choose another id")
    return run.fork(at, id=new_id).id
