"""`sagacity cron`: list, pause, resume and trigger crons."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.options import Failure, Format, checked
from sagacity.cli.printing import Table, note, say, say_json
from sagacity.cli.times import clock
from sagacity.inspection import plain
from sagacity.workflows.handles.crons import CronRef

app = typer.Typer(no_args_is_help=True, help="List, pause, resume and trigger crons.")

Name = Annotated[str, typer.Argument(callback=checked, metavar="NAME")]


@app.command("list")
def list_crons(store: options.Store = None, output: options.Output = Format.TABLE) -> None:
    """List the crons, with their ticks and their unfinished runs."""
    with options.open_runtime(store) as runtime:
        crons = sorted(runtime.status().crons.items())
    if output is Format.JSON:
        for name, each in crons:
            say_json({"name": name, **plain(each)})
        return
    Table("NAME", "STATE", "LAST TICK (UTC)", "NEXT TICK (UTC)", "RUNNING").add(
        (
            name,
            "paused" if each.is_paused else "active",
            each.last_tick and clock(each.last_tick),
            each.next_tick and clock(each.next_tick),
            each.running,
        )
        for name, each in crons
    )


@app.command()
def pause(name: Name, store: options.Store = None) -> None:
    """Start no more runs for a cron's ticks. A run that has started goes on."""
    with _cron(store, name) as cron:
        cron.pause()
    note(f"Paused {name}.")


@app.command()
def resume(name: Name, store: options.Store = None) -> None:
    """End a pause. Missed ticks get their runs only if the cron has catch_up."""
    with _cron(store, name) as cron:
        cron.resume()
    note(f"Resumed {name}.")


@app.command()
def trigger(
    name: Name,
    store: options.Store = None,
    command_id: Annotated[
        str | None, typer.Option(callback=checked, help="A repeat of this id starts no other run.")
    ] = None,
) -> None:
    """Ask for one extra run, and print the id that the run will have."""
    with _cron(store, name) as cron:
        try:
            say(cron.trigger(command_id=command_id))
        except ValueError as error:
            raise Failure(str(error)) from None
    note(f"Triggered {name}. A worker starts the run once the cron has no other run.")


@contextmanager
def _cron(store: str | None, name: str) -> Iterator[CronRef]:
    with options.open_runtime(store) as runtime:
        with options.found():
            cron = runtime.cron(name)
        yield cron
