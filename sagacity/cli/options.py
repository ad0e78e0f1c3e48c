"""What commands share: their options, and opening the store.

A command reports a problem by raising `Failure`, or by letting a `SagacityError` through. Either
is printed as one line, with exit status 1.
"""

import enum
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from sagacity.config import Config, MetricsConfig, ObservabilityConfig
from sagacity.errors import SagacityError
from sagacity.inspection import Inspector
from sagacity.limits import checked_id
from sagacity.runtime import Runtime


class Failure(SagacityError):
    """A command cannot do what it was asked."""


class Format(enum.StrEnum):
    TABLE = "table"
    JSON = "json"


def checked(value: str | None) -> str | None:
    """Refuse an empty filter above all: it is an unset shell variable more often than a wish."""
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
    """Surround a look-up of something that the person named."""
    try:
        yield
    except LookupError as error:
        raise Failure(str(error).replace("workflow=", "--workflow")) from None


def required(store: str | None) -> str:
    if not store:
        raise Failure("name the store with --store or SAGACITY_STORE")
    if store == ":memory:":
        raise Failure("a store in memory cannot be reached from another process")
    return store


def open_runtime(store: str | None) -> Runtime:
    """A runtime with no user code on a store that exists. It only sends and reads."""
    # A command's own metrics would only slow its start, and could mix with the application's.
    config = Config(observability=ObservabilityConfig(metrics=MetricsConfig(enabled=False)))
    return Runtime([], store=required(store), config=config, background=False, create=False)


@contextmanager
def inspecting(store: str | None, *names: str | None) -> Iterator[Inspector]:
    """Open the store, and check the components named, lest a typo read as "nothing found"."""
    with open_runtime(store) as runtime:
        inspector = Inspector(runtime)
        known = inspector.components()
        for name in names:
            if name is not None and name not in known:
                raise Failure(f"the store has no {name!r}; it has {', '.join(known)}")
        yield inspector
