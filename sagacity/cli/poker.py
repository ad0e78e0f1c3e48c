"""`sagacity poker`: the poker example at the command line."""

import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sagacity import Runtime
from sagacity.cli.options import Format, Output
from sagacity.cli.printing import note, say, say_json

if TYPE_CHECKING:
    from sagacity.domains.poker import Replayed

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def poker() -> None:
    """Play recorded poker hands through the runtime."""


@app.command()
def replay(
    files: Annotated[list[str], typer.Argument(help="Hand histories: .phh or .phhs files.")],
    # This option ignores SAGACITY_STORE, to keep the example's events out of a real store.
    store: Annotated[
        str, typer.Option(help="Where to keep the events: a path or a postgresql:// URL.")
    ] = ":memory:",
    output: Output = Format.TABLE,
    tables: Annotated[int, typer.Option(min=1, max=2000, help="Hands in play at once.")] = 200,
) -> None:
    """Replay hand histories, and compare the results with the files' own stacks.

    The exit status is 1 if a hand differs or cannot be played.
    """
    # Imported late, because only this command needs the `poker` extra.
    from sagacity.domains import poker

    histories = [each for file in files for each in poker.read_histories(file)]
    played = agreed = failures = 0
    # Some versions of Rich end even a disabled bar with a blank line.
    shown = nullcontext() if (progress := _progress()).disable else progress
    with Runtime(poker.COMPONENTS, store=store) as runtime, shown:
        results = poker.replay(runtime, histories, tables=tables)
        for result in progress.track(results, len(histories), description="Hands"):
            played += result.finishing_stacks is not None
            if output is Format.JSON:
                say_json(result)
            elif result.finishing_stacks is not None:
                stacks = ", ".join(map(str, result.finishing_stacks))
                say(f"{_label(result)}: {stacks} (correlation id {result.correlation_id})")
            if result.error is not None:
                failures += 1
                note(f"{_label(result)}: {result.error}")
            elif result.recorded_stacks is not None:
                agreed += 1
    if output is Format.TABLE:
        say(f"{played:,} played, {agreed:,} matching recorded stacks, {failures:,} failed")
    if failures:
        raise typer.Exit(1)


def _progress() -> Progress:
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        # On a terminal, Rich prints output above the bar. Piped output must stay in its pipe.
        redirect_stdout=sys.stdout.isatty(),
    )


def _label(result: "Replayed") -> str:
    return result.file if result.hand is None else f"{result.file}, hand {result.hand}"
