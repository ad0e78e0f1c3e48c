"""`sagacity backup`: write a consistent copy of the store to a SQLite file."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.options import Failure
from sagacity.cli.printing import note
from sagacity.cli.progress import progress
from sagacity.journal.maintenance.backups import back_up
from sagacity.journal.opening import check_is_path


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A SQLite file to create.")],
    store: options.Store = None,
) -> None:
    """Copy the store to a new SQLite file of the same format. The store may be in use."""
    check_is_path(str(file), "FILE", "a backup is a SQLite file")
    # Also refuse a leftover log file of this name, which SQLite would apply to the new backup.
    for taken in (file, f"{file}-wal", f"{file}-journal"):
        if os.path.lexists(taken):
            raise Failure(f"{taken} exists, and a backup overwrites nothing; name another file")
    try:
        with TemporaryDirectory(prefix=".sagacity-backup-", dir=file.parent) as folder:
            draft = Path(folder, "draft.db").absolute()
            draft.touch(0o600)
            with progress("Backing up"):
                version = back_up(options.required(store), str(draft))
            # Closing merges the write-ahead log into the file, unless the disk is full.
            if os.path.exists(f"{draft}-wal"):
                raise Failure(f"the backup could not be completed; is {file.parent} full?")
            _sync(draft, os.O_RDWR)
            # Give the backup its name only once it is complete. A hard link fails if the name has
            # been taken meanwhile, where a rename would overwrite that file.
            os.link(draft, file)
        if os.name != "nt":  # Windows cannot open a folder.
            _sync(file.parent, os.O_RDONLY)
    except OSError as error:
        raise Failure(f"cannot write {file}: {error.strerror}") from error
    note(f"Wrote {file} ({file.stat().st_size:,} bytes, format {version}).")


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
