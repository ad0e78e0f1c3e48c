"""`sagacity poker`: the poker example at the command line."""

import json
import sys
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sagacity import Runtime, SagacityError

if TYPE_CHECKING:
    from sagacity.domains.poker import Replayed

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


@app.callback()
def poker() -> None:
    """Play recorded poker hands through the runtime."""


@app.command()
def replay(
    files: Annotated[list[str], typer.Argument(help="Hand histories: .phh or .phhs files.")],
    store: Annotated[
        str, typer.Option(help="Where to keep the events: a path or a postgresql:// URL.")
    ] = ":memory:",
    output: Annotated[Output, typer.Option(help="One line for each hand.")] = Output.TEXT,
    tables: Annotated[int, typer.Option(min=1, max=2000, help="Hands in play at once.")] = 200,
) -> None:
    """Replay hand histories, and compare the results with the files' own stacks.

    The exit status is 1 if a hand differs or cannot be played.
    """
    try:
        failures = _replay(files, store, output, tables)
    except SagacityError as error:
        _say(f"error: {error}", err=True)
        raise typer.Exit(1) from None
    raise typer.Exit(1 if failures else 0)


def _replay(files: list[str], store: str, output: Output, tables: int) -> int:
    from sagacity.domains import poker  # It needs an extra, which the other commands do not.

    histories = [each for file in files for each in poker.read_histories(file)]
    played = agreed = failures = 0
    with Runtime(poker.COMPONENTS, store=store) as runtime, _progress() as progress:
        results = poker.replay(runtime, histories, tables=tables)
        for result in progress.track(results, len(histories), description="Hands"):
            played += result.finishing_stacks is not None
            if output is Output.JSON:
                print(json.dumps(asdict(result)))
            elif result.finishing_stacks is not None:
                stacks = ", ".join(map(str, result.finishing_stacks))
                _say(f"{_place(result)}: {stacks} (correlation id {result.correlation_id})")
            if result.error is not None:
                failures += 1
                _say(f"{_place(result)}: {result.error}", err=True)
            elif result.recorded_stacks is not None:
                agreed += 1
    if output is Output.TEXT:
        _say(f"{played:,} played, {agreed:,} matching recorded stacks, {failures:,} failed")
    return failures


def _progress() -> Progress:
    console = Console(stderr=True)
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        # Lines go above the bar on a terminal, but piped ones must stay in their pipe.
        redirect_stdout=sys.stdout.isatty(),
    )


def _place(result: "Replayed") -> str:
    return result.file if result.hand is None else f"{result.file}, hand {result.hand}"


def _say(text: str, err: bool = False) -> None:
    """Print text from a file so that nothing in it can act on a terminal."""
    plain = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    print(plain, file=sys.stderr if err else sys.stdout)
