"""`sagacity compact`: reclaim the space of removed data, which also destroys its bytes."""

from contextlib import closing

from sagacity.cli import options
from sagacity.cli.printing import note
from sagacity.cli.progress import progress
from sagacity.journal.opening import open_store


def compact(store: options.Store = None) -> None:
    """Rewrite the store's files without the data that was removed. Writers wait meanwhile."""
    with (
        closing(open_store(options.required(store), create=False)) as opened,
        progress("Compacting"),
    ):
        opened.compact()
    note("Compacted the store.")
