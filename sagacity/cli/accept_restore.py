"""`sagacity accept-restore`: resume transactional steps after a restore from a backup."""

from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.options import checked
from sagacity.cli.printing import note


def accept_restore(
    workflow: Annotated[str, typer.Argument(callback=checked, metavar="WORKFLOW")],
    store: options.Store = None,
) -> None:
    """Resume a workflow's transactional steps after a database was restored from a backup."""
    with options.inspecting(store, workflow) as inspector, options.found():
        inspector.runtime.accept_restore(workflow)
    note(f"The steps of {workflow} go on within a minute, or when the application next runs.")
