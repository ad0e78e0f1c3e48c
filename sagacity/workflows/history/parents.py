"""Finding out whether a completed run may still be undone by a parent."""

from collections.abc import Sequence

from sagacity.codec.packing import readable
from sagacity.journal.maintenance.retention import Retention
from sagacity.journal.queries import Session
from sagacity.journal.reports import Reports
from sagacity.workflows.history.events import RunAwaited, SagaState


def awaited_by_parents(session: Session, workflow: str, keys: Sequence[str]) -> set[str]:
    """Return those of a workflow's completed runs whose parent may still have them undone.

    A parent may do so until it is FAILED, or has completed and has no such parent of its own.
    """
    starts = Retention(session).second_events(workflow, RunAwaited.__name__, keys)
    parents = {key: readable(payload) for key, payload in starts.items()}
    addresses = {key: (each.get("component"), each.get("key")) for key, each in parents.items()}
    may_undo = {each: _may_undo(session, *each) for each in set(addresses.values()) if all(each)}
    return {key for key, address in addresses.items() if may_undo.get(address)}


def _may_undo(session: Session, workflow: str, key: str) -> bool:
    for row in Reports(session).statuses(key, workflow, None, 1):
        if row.status == SagaState.COMPLETED:
            return bool(awaited_by_parents(session, workflow, [key]))
        return row.status != SagaState.FAILED
    return False
