"""What commands share: their options, and opening the store.

A command reports a problem by raising `Failure`, or by letting a `SagacityError` through. Either
is printed as one line, with exit status 1.
"""

import enum
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from typing import Annotated

import typer

from sagacity.cli.printing import note
from sagacity.cli.progress import progress
from sagacity.config import Config, MetricsConfig, ObservabilityConfig
from sagacity.errors import SagacityError
from sagacity.inspection import Inspector
from sagacity.journal.maintenance.backups import migrated_copy
from sagacity.journal.opening import ReadOnlyStore, open_to_read
from sagacity.journal.schema import FORMAT_VERSION
from sagacity.limits import checked_id
from sagacity.runtime import Runtime


class Failure(SagacityError):
    """A command cannot do what it was asked."""


class Format(enum.StrEnum):
    """The values of `--output`."""

    TABLE = "table"
    JSON = "json"


def checked(value: str | None) -> str | None:
    """Validate an option or argument as an id.

    Above all this refuses an empty filter, which usually comes from an unset shell variable.
    """
    try:
        return value if value is None else checked_id(value, "it")
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        envvar="SAGACITY_STORE",
        metavar="STORE",
        help="The path of a SQLite store, or a postgresql:// URL.",
    ),
]
App = Annotated[
    str | None,
    typer.Option(
        "--app",
        envvar="SAGACITY_APP",
        metavar="MODULE:ATTRIBUTE",
        help="A list of components, or a function that returns a runtime.",
    ),
]
Output = Annotated[
    Format, typer.Option("--output", "-o", help="A table for people, or one JSON object a line.")
]
Domain = Annotated[str | None, typer.Option(callback=checked, help="Only of this domain.")]
CorrelationId = Annotated[
    str | None, typer.Option(callback=checked, help="Only with this correlation id.")
]


@contextmanager
def found() -> Iterator[None]:
    """Turn a `LookupError` in the block into a `Failure`, for looking up what the user named."""
    try:
        yield
    except LookupError as error:
        raise Failure(str(error).replace("workflow=", "--workflow")) from None


def required(store: str | None) -> str:
    """Return the store's location, or fail if it is missing or is `:memory:`."""
    if not store:
        raise Failure("name the store with --store or SAGACITY_STORE")
    if store == ":memory:":
        raise Failure("a store in memory cannot be reached from another process")
    return store


def open_runtime(store: str | None) -> Runtime:
    """Open an existing store in a runtime that has no components, and only sends and reads."""
    # Metrics would only slow the command's start, and could mix with the application's metrics.
    config = Config(observability=ObservabilityConfig(metrics=MetricsConfig(enabled=False)))
    return Runtime([], store=required(store), config=config, background=False, create=False)


@contextmanager
def inspecting(store: str | None, *names: str | None) -> Iterator[Inspector]:
    """Open the store for inspection, and check that it has a component for each of `names`."""
    with open_runtime(store) as runtime:
        inspector = Inspector(runtime)
        _check_names(names, inspector.components())
        yield inspector


@contextmanager
def reading(store: str | None, *names: str | None) -> Iterator[ReadOnlyStore]:
    """Open the store only to read it, and check that it has a component for each of `names`.

    For a store of an older format, this gives a temporary copy that has been migrated.
    """
    with closing(open_to_read(required(store))) as opened:
        with opened.snapshot() as session:
            _check_names(names, sorted(row.name for row in session.components()))
        if opened.found_format == FORMAT_VERSION:
            yield opened
            return
        note(f"The store has format {opened.found_format}. Reading a migrated copy of it.")
        with progress("Copying"):
            copy = migrated_copy(opened)
    with closing(copy):
        yield copy


def _check_names(names: Collection[str | None], known: Collection[str]) -> None:
    """Refuse a mistyped name of a component, which would otherwise look like an empty result."""
    for name in names:
        if name is not None and name not in known:
            raise Failure(f"the store has no {name!r}; it has {', '.join(known)}")
