"""`sagacity backup`: the store at one instant, as a SQLite file."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.options import Failure
from sagacity.cli.printing import note
from sagacity.cli.progress import progress
from sagacity.journal.maintenance.copy_store import back_up
from sagacity.journal.opening import check_is_path


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A SQLite file to create.")],
    store: options.Store = None,
) -> None:
    """Copy the store to a new file, while it is in use or not."""
    check_is_path(str(file), "FILE", "a backup is a SQLite file")
    # SQLite would take a log left under this name for the backup's own, and apply it.
    for taken in (file, f"{file}-wal", f"{file}-journal"):
        if os.path.lexists(taken):
            raise Failure(f"{taken} exists, and a backup overwrites nothing; name another file")
    try:
        with TemporaryDirectory(prefix=".sagacity-backup-", dir=file.parent) as folder:
            draft = Path(folder, "draft.db").absolute()
            draft.touch(0o600)
            with progress("Backing up"):
                back_up(options.required(store), str(draft))
            if os.path.exists(f"{draft}-wal"):  # Closing folds the log into the file, given room.
                raise Failure(f"the backup could not be completed; is {file.parent} full?")
            _sync(draft, os.O_RDWR)
            # The name appears only on a whole backup. Unlike a rename, a link replaces nothing.
            os.link(draft, file)
        if os.name != "nt":  # Windows cannot open a folder.
            _sync(file.parent, os.O_RDONLY)
    except OSError as error:
        raise Failure(f"cannot write {file}: {error.strerror}") from error
    note(f"Wrote {file} ({file.stat().st_size:,} bytes).")


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
