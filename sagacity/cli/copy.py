"""`sagacity copy`: moving a store to another database."""

from typing import Annotated

import typer

from sagacity.cli.options import Failure
from sagacity.cli.printing import Table, say
from sagacity.cli.progress import progress
from sagacity.journal.maintenance.copy_store import copy_store


def copy(
    source: Annotated[str, typer.Argument(help="The store to copy: a path or a URL.")],
    target: Annotated[str, typer.Argument(help="A new file, or the URL of a new schema.")],
) -> None:
    """Copy a whole store between SQLite and PostgreSQL, and verify the copy.

    Stop the application first.
    """
    if ":memory:" in (source, target):
        raise Failure(
            "a store in memory would be gone when this command ends; name a file or a URL"
        )
    with progress("Copying", "rows") as advance:
        counts = copy_store(source, target, advance)
    Table("TABLE", "ROWS").add(counts.items())
    say(f"Copied and verified {sum(counts.values()):,} rows.")
