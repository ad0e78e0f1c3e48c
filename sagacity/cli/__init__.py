"""The `sagacity` command."""

import sys

import typer

from sagacity.cli.printing import note
from sagacity.errors import SagacityError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)


def main() -> None:
    try:
        app(prog_name="sagacity")
    except SagacityError as error:
        note(f"Error: {error}")
        sys.exit(1)
