"""`sagacity alerts`: the alerts of a configuration, as Prometheus rules."""

import io
from pathlib import Path
from typing import Annotated

import typer

from sagacity.cli.options import Failure
from sagacity.cli.printing import note
from sagacity.config import load_config


def alerts(
    config: Annotated[Path, typer.Argument(help="A YAML file with an `alerts` list.")],
    file: Annotated[Path | None, typer.Option(help="Write here, not to standard output.")] = None,
) -> None:
    """Write the alerts of a configuration file as a Prometheus rule file."""
    from ruamel.yaml import YAML

    from sagacity.observability.rules import rule_file, unknown_metrics

    settings = load_config(config)
    if not settings.alerts:
        raise Failure(f"{config} has no `alerts`; list each with a `name` and a `condition`")
    (yaml := YAML(pure=True)).width = 200
    yaml.dump(rule_file(settings), written := io.StringIO())
    text = written.getvalue()
    try:
        if file is None:
            typer.echo(text, nl=False)
        elif file.exists() and file.samefile(config):
            raise Failure(f"--file would overwrite {config}; name another")
        else:
            file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Failure(f"cannot write the rules: {error}") from None
    for alert, name in unknown_metrics(settings):
        note(f"warning: {alert} uses {name}, which Sagacity does not export")
