"""`sagacity demo`: short stories that run on a real store, and print what the runtime returns."""

import logging
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from rich.console import Console

from sagacity import Retry, Runtime
from sagacity.cli.demo import bank_story, checkout_story, payout_story, poker_story
from sagacity.cli.demo.narrator import Narrator
from sagacity.domains import bank, checkout
from sagacity.errors import MissingExtra


def demo(
    store: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Keep the store here, instead of in a temporary file."),
    ] = None,
) -> None:
    """Move money, fail on purpose and recover, on a real store."""
    narrator = Narrator(Console(highlight=False, soft_wrap=True))
    with TemporaryDirectory(prefix="sagacity-demo-") as folder:
        location = str(Path(folder, "demo.db")) if store is None else store
        log = logging.getLogger("sagacity")
        log.addFilter(_should_log)
        try:
            _bank_and_checkout(narrator, location)
        finally:
            log.removeFilter(_should_log)
        is_shared = location != ":memory:"  # The payout story opens the store in two processes.
        payout_story.tell(narrator, location if is_shared else str(Path(folder, "payout.db")))
        narrator.chapter("A hand of poker")
        narrator.scene("Players, table and hand are aggregates, joined by sagas.")
        try:
            poker_story.tell(narrator, location)
        except MissingExtra as missing:
            narrator.say(f"skipped: {missing}", "yellow")


def _should_log(record: logging.LogRecord) -> bool:
    """Filter out the log records of dead letters, whose tracebacks would look like a crash.

    The stories print their dead letters themselves.
    """
    return getattr(record, "event", None) != "dead_lettered"


def _bank_and_checkout(narrator: Narrator, store: str) -> None:
    components = [*bank.COMPONENTS, bank_story.Statements, *checkout.COMPONENTS]
    printer, services = bank_story.Printer(), checkout.example_services()
    # These stories fail on purpose, so use quick retries. By default a job is retried for a quarter
    # of an hour.
    with Runtime(
        components, store=store, services={**services, "printer": printer}, retry=Retry()
    ) as runtime:
        # A store kept with --store holds the data of earlier demos, so each demo adds an unused
        # suffix to the ids of its accounts and orders.
        suffixes = ("" if visit == 1 else f"-{visit}" for visit in count(1))
        suffix = next(each for each in suffixes if bank_story.is_unused(runtime, each))
        bank_story.tell(narrator, runtime, printer, suffix)
        checkout_story.tell(narrator, runtime, services, suffix)
