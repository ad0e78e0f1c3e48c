"""`sagacity find`: where a text is stored."""

from contextlib import closing
from dataclasses import astuple
from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.options import Format
from sagacity.cli.printing import Table, note, say_json
from sagacity.cli.progress import progress
from sagacity.inspection import search
from sagacity.journal.opening import open_store


def find(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The text to find, in any case.")],
    store: options.Store = None,
    output: options.Output = Format.TABLE,
) -> None:
    """List every stream, run, message and dead letter that holds a text."""
    if not text.strip():
        raise typer.BadParameter("it is empty", param_hint="TEXT")
    with (
        closing(open_store(options.required(store), create=False)) as opened,
        opened.snapshot() as session,
        progress("Searching", "rows") as advance,
    ):
        findings = search.find(session, text, advance)
    if output is Format.JSON:
        for each in findings:
            say_json(each)
    else:
        Table("DOMAIN", "ROOT", "IN", "TYPE", "COUNT").add(map(astuple, findings))
    if not findings:
        note("Nothing holds that text.")
