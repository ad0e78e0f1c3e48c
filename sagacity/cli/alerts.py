"""`sagacity alerts`: the alerts of a configuration, as Prometheus rules."""

from pathlib import Path
from typing import Annotated

import typer
import yaml

from sagacity.config import ConfigError, load_config


def alerts(
    config: Annotated[Path, typer.Argument(help="A YAML file with an `alerts` list.")],
    file: Annotated[Path | None, typer.Option(help="Write here, not to standard output.")] = None,
) -> None:
    """Write the alerts of a configuration file as a Prometheus rule file."""
    from sagacity.observability.rules import rule_file, unknown_metrics

    try:
        settings = load_config(config)
        if not settings.alerts:
            raise ConfigError(f"{config} has no `alerts`")
        text = yaml.safe_dump(rule_file(settings), sort_keys=False, width=200)
        if file is None:
            typer.echo(text, nl=False)
        elif file.exists() and file.samefile(config):
            raise ConfigError(f"--file would overwrite {config}")
        else:
            file.write_text(text, encoding="utf-8")
    except (ConfigError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
    for alert, name in unknown_metrics(settings):
        typer.echo(f"warning: {alert} uses {name}, which Sagacity does not export", err=True)
