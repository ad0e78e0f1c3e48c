"""`sagacity worker`: run an application's components in a process of their own."""

import logging
import signal
import time
from pathlib import Path
from typing import Annotated

import typer

from sagacity.cli import apps, options
from sagacity.cli.options import Failure
from sagacity.cli.printing import note
from sagacity.observability import JsonFormatter
from sagacity.runtime import Runtime

_SIGNALS = signal.SIGTERM, signal.SIGINT


def worker(
    app: options.App = None,
    store: options.Store = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, in YAML.")] = None,
    create: Annotated[bool, typer.Option("--create", help="Create a missing store.")] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Do only this component's work. May be repeated."),
    ] = None,
) -> None:
    """Run an application until SIGTERM or Ctrl-C."""
    if not app:
        raise Failure("name the code to run with --app MODULE:ATTRIBUTE or SAGACITY_APP")
    found = apps.load(app, store)
    stops: list[int] = []
    for each in _SIGNALS:
        signal.signal(each, lambda number, _: stops.append(number))
    if isinstance(found, list):
        _log_unless_set_up()  # Do this first, because work starts as the runtime opens.
        runtime = Runtime(
            found,
            store=options.required(store),
            config=config,
            create=create,
            background=only or True,
        )
    elif config or create:
        raise Failure(f"--config and --create are for a list of components; {app} sets its own")
    else:
        runtime = apps.runtime_of(app, found, store, only)
        _log_unless_set_up()  # Do this last, because the function may set up logging.
    with runtime:
        note(f"Working on {runtime._store.location}. SIGTERM or Ctrl-C stops it.")
        while not stops:
            time.sleep(0.05)  # Poll, because on Windows Ctrl-C cannot interrupt a wait on a lock.
        for each in _SIGNALS:
            # A second signal kills the process at once, which is also safe.
            signal.signal(each, signal.SIG_DFL)
        note("Stopping, once the work in hand is done.")
    note("Stopped.")


def _log_unless_set_up() -> None:
    """Log as JSON to standard error, unless the application has configured logging.

    Otherwise the failures of such an application would go unseen.
    """
    handlers = logging.getLogger("sagacity").handlers
    if all(isinstance(each, logging.NullHandler) for each in handlers):
        handler = logging.StreamHandler()
        handler.setFormatter(JsonFormatter())
        logging.basicConfig(handlers=[handler])
