"""`sagacity check`: whether new code can read a store, before it is deployed."""

from contextlib import closing
from typing import Annotated

import typer

from sagacity.cli import apps, options
from sagacity.cli.options import Format
from sagacity.cli.printing import say, say_fields, say_json
from sagacity.inspection.readability import check_readability
from sagacity.journal.opening import open_store


def check(
    store: options.Store = None,
    app: options.App = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A component to leave out, such as a removed one."),
    ] = None,
    output: options.Output = Format.TABLE,
) -> None:
    """List the stored data that the application's code cannot read. This writes nothing."""
    components = apps.required_components(app, store)
    with (
        closing(open_store(options.required(store), create=False)) as opened,
        opened.snapshot() as session,
    ):
        result = check_readability(session, components, ignore or ())
    unreadable = sum(each.count for each in result.unreadable)
    totals = {"events": result.events, "messages": result.messages, "unreadable": unreadable}
    if output is Format.JSON:
        for line in (*result.unreadable, totals):
            say_json(line)
    else:
        for each in result.unreadable:
            where = f"{each.component}: {each.count:,} of {each.type}, first in {each.first_root}"
            say(f"{where}: {each.problem}")
        say_fields({name: f"{count:,}" for name, count in totals.items()})
    if unreadable:
        raise typer.Exit(1)
