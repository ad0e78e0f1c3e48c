"""Finding a run by its id."""

from typing import Any

from sagacity.client.outbox import OutboxClient
from sagacity.client.reader import Reader
from sagacity.errors import RunNotFound
from sagacity.host.host import Host
from sagacity.limits import checked_id
from sagacity.model import Address
from sagacity.workflows.handles.runs import Run
from sagacity.workflows.history.loading import removed


def find_run(
    host: Host, reader: Reader, outbox: OutboxClient, id: str, workflow: str | None
) -> Run[Any]:
    """The run of that id, even if it has not begun: its start need only have committed."""
    stored = reader.registry.stored_name(checked_id(workflow, "workflow")) if workflow else None
    with reader.reports() as reports:
        found = {row.component for row in reports.statuses(id, stored, None, 2)}
    found = found or _workflows_starting(reader, outbox, id, stored)
    if len(found) > 1:
        raise LookupError(f"several workflows have a run {id!r}; pass workflow=")
    if not found:
        raise RunNotFound(f"there is no run {id!r}")
    return Run(host, reader, found.pop(), id)


def _workflows_starting(
    reader: Reader, outbox: OutboxClient, id: str, stored: str | None
) -> set[str]:
    """The workflows that have been sent a start with that id. Raise if the run has been removed.

    The relay is asked only if the store has no such start. On SQLite the relay may be waiting for
    a writer, which in turn waits for the caller's transaction.
    """
    with reader.reports() as reports:
        components = reports.session.components()
    names = sorted(row.stored_name for row in components if row.kind == "workflow")
    addresses = [Address(name, id) for name in names if stored in (None, name)]

    def in_store() -> set[str]:
        # A start moves from the inbox to a run with a status, so this order cannot miss it.
        with reader.reports() as reports:
            queued = {row.component for row in reports.session.lanes(addresses, 1)}
            return queued | {row.component for row in reports.statuses(id, stored, None, 2)}

    if not (found := in_store()):
        outbox.deliver(addresses)
        found = in_store()
    with reader.reports() as reports:
        gone = [row for row in reports.session.editions(addresses) if row.edition < 0]
    found -= {row.component for row in gone}
    if gone and not found:
        raise removed(reader.registry.public_name(gone[0].component), gone[0])
    return found
