"""`sagacity check`: whether new code can read a store and resume its runs, before a deploy."""

from collections.abc import Iterable
from typing import Annotated

import typer

from sagacity.cli import apps, options
from sagacity.cli.options import Format
from sagacity.cli.printing import say, say_fields, say_json
from sagacity.inspection.fit import Fit, fit_of_open_runs
from sagacity.inspection.readability import check_readability


def check(
    store: options.Store = None,
    app: options.App = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A component to leave out, such as a removed one."),
    ] = None,
    output: options.Output = Format.TABLE,
) -> None:
    """List the stored data that the application's code cannot read, and the runs it cannot resume.

    This writes nothing, and also reads a store of an older format.
    """
    components = apps.required_components(app, store)
    with options.reading(store) as opened, opened.snapshot() as session:
        result = check_readability(session, components, ignore or ())
        for conflict in result.conflicts:
            text = f"{conflict.component}: a runtime would not open the store: {conflict.problem}"
            report_finding(conflict, text, output)
        for each in result.unreadable:
            where = f"{each.component}: {each.count:,} of {each.type}, first in {each.first_root}"
            report_finding(each, f"{where}: {each.problem}", output)
        fits = fit_of_open_runs(session, components, ignore or (), despite_conflicts=True)
        runs = report_misfits(fits, output)
    unreadable = sum(each.count for each in result.unreadable)
    totals = {"events": result.events, "messages": result.messages, "unreadable": unreadable}
    report_totals(totals | {"conflicts": len(result.conflicts)} | runs, output)
    if result.conflicts or unreadable or runs["misfits"]:
        raise typer.Exit(1)


def report_misfits(fits: Iterable[Fit], output: Format) -> dict[str, int]:
    """Print each run that the code cannot resume. Return the counts of open runs and of misfits."""
    totals = {"open": 0, "misfits": 0}
    for fit in fits:
        totals["open"] += 1
        if fit.problem is not None:
            totals["misfits"] += 1
            report_finding(fit, f"{fit.workflow} {fit.id}: {fit.problem}", output)
    return totals


def report_totals(totals: dict[str, int], output: Format) -> None:
    if output is Format.JSON:
        say_json(totals)
    else:
        say_fields({name: f"{count:,}" for name, count in totals.items()})


def report_finding(finding: object, text: str, output: Format) -> None:
    if output is Format.JSON:
        say_json(finding)
    else:
        say(text)
