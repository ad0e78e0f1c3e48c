"""`sagacity retire`: stop keeping work for a component that was removed."""

from typing import Annotated

import typer

from sagacity.cli import apps, options
from sagacity.cli.options import Failure, checked
from sagacity.cli.printing import note
from sagacity.errors import UsageError
from sagacity.inspection.readability import reading_registry


def retire(
    name: Annotated[str, typer.Argument(callback=checked, metavar="COMPONENT")],
    store: options.Store = None,
    app: options.App = None,
    force: Annotated[bool, typer.Option("--force", help="Drop unfinished work too.")] = False,
) -> None:
    """Drop a removed component's cursor and queued work, so that its lag stops growing."""
    registry = reading_registry(apps.required_components(app, store))
    with options.inspecting(store, name) as inspector:
        with inspector.runtime._reader.reports() as reports:
            registry.adopt_names(reports.session)
        if registry.stored_name(name) in registry.by_stored:
            raise Failure(f"--app {app} still has {name}; remove it, and deploy that first")
        try:
            dropped = inspector.runtime.retire(name, force=force)
        except UsageError as error:
            raise Failure(str(error).replace("force=True", "--force")) from None
    note(
        f"Retired {name}, and dropped {dropped.messages:,} messages, {dropped.timers:,} timers "
        f"and {dropped.dead_letters:,} dead letters. Its events stay."
    )
