"""The `sagacity` command."""

import gc
import importlib
import io
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from sagacity.cli.printing import note, safe, without_passwords
from sagacity.errors import SagacityError

# Each command's function or Typer app, as "module:attribute" within this package. A module is
# imported only when its command is needed, so that the program starts quickly.
_COMMANDS = {
    "demo": "demo:demo",
    "poker": "poker:app",
    "status": "status:status",
    "events": "events:events",
    "trace": "trace:trace",
    "replay": "replay:replay",
    "verify": "replay:verify",
    "check": "check:check",
    "dlq": "dlq:app",
    "runs": "runs:app",
    "cron": "cron:app",
    "find": "find:find",
    "erase": "erase:erase",
    "compact": "compact:compact",
    "retire": "retire:retire",
    "accept-restore": "accept_restore:accept_restore",
    "worker": "worker:worker",
    "backup": "backup:backup",
    "copy": "copy:copy",
    "migrate": "migrate:migrate",
    "serve": "serve:serve",
    "alerts": "alerts:alerts",
}


class _Commands(TyperGroup):
    """The top-level group, which loads commands lazily and prints Sagacity's errors as one line."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            return None
        module, attribute = _COMMANDS[cmd_name].split(":")
        command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        holder = typer.Typer(rich_markup_mode=None)
        if isinstance(command, typer.Typer):
            holder.add_typer(command, name=cmd_name)
        else:
            holder.command(cmd_name)(command)
        return typer.main.get_group(holder).commands[cmd_name]

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except SagacityError as error:
            note(f"Error: {error}")
            raise typer.Exit(1) from None
        except Exception as error:
            # A usage error quotes the argument, which may be a misplaced URL with a password.
            if hasattr(error, "format_message") and hasattr(error, "message"):
                lines = without_passwords(error.message).split("\n")
                error.message = "\n".join(map(safe, lines))
            raise
        finally:
            # Flush while Click still handles a closed pipe quietly. At exit, Python would print an
            # error.
            sys.stdout.flush()


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def _sagacity() -> None:
    """Inspect and repair a Sagacity store, whether or not its application is running."""


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    gc.freeze()  # Collections, also the one at exit, then skip all that has been imported.
    app(prog_name="sagacity")
