"""Finding out whether a completed run may still be undone by a parent."""

from collections.abc import Sequence

from sagacity.codec.packing import readable
from sagacity.journal.maintenance.retention import Retention
from sagacity.journal.queries import Session
from sagacity.journal.reports import Reports
from sagacity.model import Address
from sagacity.workflows.history.events import RunAwaited, SagaState


def awaited_by_parents(session: Session, workflow: str, keys: Sequence[str]) -> set[str]:
    """Return those of a workflow's completed runs whose parent may still have them undone.

    A parent may do so until it is FAILED, or has completed and has no such parent of its own.
    """
    known: dict[Address, bool] = {}
    parents = _parents(session, workflow, keys)
    return {key for key, parent in parents.items() if _may_undo(session, parent, known)}


def _parents(session: Session, workflow: str, keys: Sequence[str]) -> dict[str, Address]:
    """Return the address of the parent of each run that has one.

    A cron is no parent, and a parent that has since continued as new is left out.
    """
    found = Retention(session).events_of_type(workflow, RunAwaited.__name__, keys)
    awaiters = {key: readable(payload) for key, payload in found}
    parents = {k: Address(a["component"], a["key"]) for k, a in awaiters.items() if "key" in a}
    editions = session.editions([*{*parents.values()}])
    firsts = {(row.component, row.key): row.first_sequence for row in editions}
    # A parent's token begins with the ticket of the operation that started the child.
    tickets = {key: awaiters[key]["token"].partition(" ")[0] for key in parents}
    return {
        key: parent
        for key, parent in parents.items()
        if tickets[key].isdecimal() and int(tickets[key]) >= firsts.get(parent, 0)
    }


def _may_undo(session: Session, run: Address, known: dict[Address, bool]) -> bool:
    """Whether a run may still undo its children. `known` keeps the answers for its ancestors."""
    chain = []
    while run not in known:
        rows = Reports(session).statuses(run.key, run.component, None, 1)
        status = rows[0].status if rows else SagaState.FAILED
        known[run] = status not in (SagaState.COMPLETED, SagaState.FAILED)
        if status == SagaState.COMPLETED:
            chain.append(run)
            run = _parents(session, run.component, [run.key]).get(run.key, run)
    known.update(dict.fromkeys(chain, known[run]))
    return known[run]
