"""`sagacity events`: list and follow the journal's events."""

import sys
import time
from collections.abc import Iterable
from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.options import Format, checked
from sagacity.cli.printing import Table, brief, note, say_json
from sagacity.cli.times import clock
from sagacity.inspection import EventView
from sagacity.model import NEVER

_POLL_SECONDS = 0.1


def events(
    store: options.Store = None,
    domain: options.Domain = None,
    root: Annotated[str | None, typer.Option(callback=checked, help="Only of this root.")] = None,
    correlation_id: options.CorrelationId = None,
    type: Annotated[str | None, typer.Option(callback=checked, help="Only of this type.")] = None,
    after: Annotated[
        int, typer.Option(min=0, max=NEVER, metavar="POSITION", help="Only past this position.")
    ] = 0,
    last: Annotated[
        int | None, typer.Option(min=0, max=NEVER, metavar="N", help="Only the newest N.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new events.")
    ] = False,
    output: options.Output = Format.TABLE,
) -> None:
    """List events, oldest first."""
    with options.inspecting(store, domain) as inspector:
        tail = inspector.tail(domain=domain, root=root, correlation_id=correlation_id, type=type)
        table = event_table()
        show_events(tail.past(after, last), output, table)
        while follow:
            sys.stdout.flush()
            time.sleep(_POLL_SECONDS)
            show_events((each for each in tail.news() if each.position > after), output, table)
        if output is Format.TABLE and not table.count:
            note("No events match.")


def event_table() -> Table:
    return Table("POSITION", "TIME (UTC)", "DOMAIN", "ROOT", "SEQ", "TYPE", "CORRELATION", "DATA")


def show_events(views: Iterable[EventView], output: Format, table: Table) -> None:
    if output is Format.JSON:
        for view in views:
            say_json(view)
    else:
        table.add(map(_row, views))


def _row(event: EventView) -> tuple[object, ...]:
    metadata = f"  [{brief(event.metadata)}]" if event.metadata else ""
    return (
        event.position,
        clock(event.recorded_at),
        event.domain,
        event.root,
        event.sequence,
        event.type,
        event.correlation_id,
        brief(event.data) + metadata,
    )
