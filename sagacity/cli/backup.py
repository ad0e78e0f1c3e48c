"""`sagacity backup`: the store at one instant, as a SQLite file."""

import os
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import apsw
import typer

from sagacity.cli import options
from sagacity.cli.options import Failure
from sagacity.cli.printing import note
from sagacity.journal import is_postgres, open_store
from sagacity.journal.copy import copy_store
from sagacity.journal.sqlite.connection import SqliteSession


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A SQLite file to create.")],
    store: options.Store = None,
) -> None:
    """Copy the store to a new file, while it is in use or not."""
    # SQLite would take a log left under this name for the backup's own, and apply it.
    for taken in (file, f"{file}-wal", f"{file}-journal"):
        if os.path.lexists(taken):
            raise Failure(f"{taken} exists, and a backup overwrites nothing; name another file")
    try:
        with TemporaryDirectory(prefix=".sagacity-backup-", dir=file.parent) as folder:
            draft = Path(folder, "draft.db").absolute()
            draft.touch(0o600)
            _copy(options.required(store), draft)
            _sync(draft)
            # The name appears only on a whole backup. Unlike a rename, a link replaces nothing.
            os.link(draft, file)
        _sync(file.parent)
    except (OSError, apsw.Error) as error:
        raise Failure(f"cannot write {file}: {getattr(error, 'strerror', error)}") from error
    note(f"Wrote {file} ({file.stat().st_size:,} bytes).")


def _copy(store: str, draft: Path) -> None:
    if is_postgres(store):
        copy_store(store, str(draft), live=True)
        if os.path.exists(f"{draft}-wal"):  # Closing folds the log into the file, room allowing.
            raise Failure(f"the backup could not be completed; is {draft.parent.parent} full?")
        return
    with closing(open_store(store, create=False)) as source, source.read() as session:
        assert isinstance(session, SqliteSession)
        with (
            closing(apsw.Connection(str(draft))) as target,
            target.backup("main", session.connection, "main") as copying,
        ):
            copying.step()  # One step reads one snapshot, and holds up no writer.


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
