"""`sagacity migrate`: bringing a store to this release's format."""

from contextlib import closing

from sagacity.cli import options
from sagacity.cli.printing import say
from sagacity.cli.progress import progress
from sagacity.journal.opening import open_store
from sagacity.journal.schema import FORMAT_VERSION


def migrate(store: options.Store = None) -> None:
    """Bring a store to this release's format.

    There is no way back, so run `backup` and `check` first. Processes of an older release that
    still have the store open will fail. Nothing that they acknowledged is lost.
    """
    with progress("Migrating"):
        opened = open_store(options.required(store), create=False, migrate=True)
    with closing(opened):
        if opened.found_format == FORMAT_VERSION:
            say(f"The store has format {FORMAT_VERSION} already.")
        else:
            say(f"Migrated the store from format {opened.found_format} to {FORMAT_VERSION}.")
