"""`manage.py sagacity ...`: the command line, with the project's store and components."""

import argparse
import itertools
import os
import re
from contextlib import redirect_stderr, redirect_stdout
from typing import Any
from unittest.mock import patch

from django.core.management.base import BaseCommand, CommandError, CommandParser

from sagacity.cli import app
from sagacity.integrations.django.setting import read_setting

_FLAGS = "--traceback", "--no-color", "--force-color", "--skip-checks"
_WITH_VALUES = "--settings", "--pythonpath", "--verbosity", "-v"


class Command(BaseCommand):
    """Hands its arguments to the `sagacity` command, except for the options that are Django's."""

    help = "See and repair the Sagacity store, or run a worker."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("arguments", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Move Django's options to the front, where its parser will see them."""
        djangos, ours, words = [], [], iter(argv[2:])
        for word in words:
            if word == "--":
                ours += [word, *words]
            elif word in _WITH_VALUES:
                djangos += [word, *itertools.islice(words, 1)]
            elif word.partition("=")[0] in _FLAGS + _WITH_VALUES or re.fullmatch(r"-v\d", word):
                djangos.append(word)
            else:
                ours.append(word)
        super().run_from_argv([*argv[:2], *djangos, *ours])

    def handle(self, *_: str, arguments: list[str], **options: Any) -> None:
        variables = {
            "SAGACITY_STORE": os.fspath(read_setting()["store"]),
            "SAGACITY_APP": "sagacity.integrations.django:get_runtime",
        }
        try:
            with (
                patch.dict(os.environ, variables),
                redirect_stdout(self.stdout._out),
                redirect_stderr(self.stderr._out),
            ):
                app(arguments or ["--help"], prog_name="manage.py sagacity")
        except SystemExit as exit:
            if exit.code and self._called_from_command_line:  # type: ignore[attr-defined]
                raise
            if exit.code:
                raise CommandError(f"sagacity exited with {exit.code}") from None
