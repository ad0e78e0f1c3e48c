"""Noticing a step that waits for a run which needs the step's own permit."""

from typing import Any

from sagacity.client.reader import Reader
from sagacity.codec.packing import readable
from sagacity.engine.callers.futures import Future
from sagacity.engine.jobs.claims import Claim
from sagacity.errors import UsageError
from sagacity.journal.queries import Session
from sagacity.journal.reports import Reports
from sagacity.model import FOR_LIMIT, Address
from sagacity.workflows.history.loading import without_code
from sagacity.workflows.scheduling.limits import LimitBehavior


def refuse_wait_for_own_limit(
    reader: Reader, session: Session, run: Address, step: Claim, wait: Future[Any]
) -> None:
    """Raise if a step's wait for a run cannot end until the step returns its permit.

    That is so if the run is queued for the permit's key, and every permit of that key is held by a
    step that waits in the same way. The waits of other processes' steps cannot be seen, so once the
    step has timed out it is enough that the key is full.
    """
    if (permit := step.permit) is None:
        return
    limit, key = reader.registry.get(permit.limit), Address(permit.limit, permit.key)
    if not isinstance(limit, LimitBehavior) or (most := limit.concurrency) is None:
        return
    is_full = Reports(session).permits_in_use(key) >= most
    is_blocked = is_full and _is_queued_for(reader, session, run, key)
    limit.note_wait(wait, step, is_blocked=is_blocked)
    if is_blocked and (limit.blocked_steps(permit.key) >= most or step.lost):
        workflow = reader.registry.public_name(run.component)
        raise UsageError(
            f"this step holds a permit of the limit {limit.name}, and waits for the run "
            f"{run.key!r} of {workflow}, which needs one too. Use `run.child` in the body"
        )


def _is_queued_for(reader: Reader, session: Session, awaited: Address, key: Address) -> bool:
    """Whether a run, or a child run that it awaits, waits for a permit of a limit's key."""
    reports, runs = Reports(session), [awaited]
    for address in runs:
        run = reader.state(without_code(address.component), address.key, session=session)
        tickets = [run.permit.ticket] if run.permit and not run.has_begun else []
        for each in map(run.operations.get, run.busy):
            tickets += [each.ticket] if each.queue.startswith(FOR_LIMIT) else []
            if each.kind == "child" and each.scope is None:
                child = Address(*(readable(argument.packed) for argument in each.arguments[:2]))
                runs += [] if child in runs else [child]
        if any(reports.waits_for_permit(key, address, ticket) for ticket in tickets):
            return True
    return False
