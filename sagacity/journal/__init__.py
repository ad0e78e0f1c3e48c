"""The journal: how values become bytes, and where those are kept."""

import os

from sagacity.errors import StoreUnavailable
from sagacity.journal.sqlite import SqliteStore
from sagacity.journal.store import Store

__all__ = ["Store", "open_store"]


def open_store(location: str | os.PathLike[str], *, create: bool = True) -> Store:
    """Open the store at a path, or one in memory for ":memory:"."""
    text = os.fspath(location)
    if not text:
        raise StoreUnavailable('store= is empty; give a path or ":memory:"')
    if "://" in text:
        raise StoreUnavailable(f"{text.partition('://')[0]}:// is not a kind of store")
    return SqliteStore(os.path.expanduser(text), create=create)
