"""How the demo's stories are printed."""

from collections.abc import Iterable
from decimal import Decimal

from rich.console import Console
from rich.text import Text

from sagacity import DeadLetter, StoredEvent

PATIENCE = 60
"""Seconds that any one wait of a story may take."""


class Narrator:
    """Prints the headings, events and dead letters of the demo's stories."""

    def __init__(self, console: Console) -> None:
        self.console = console

    def chapter(self, title: str) -> None:
        self.console.print()
        self.console.rule(Text(title, "bold"))

    def scene(self, text: str) -> None:
        self.console.print(Text(f"\n{text}", "bold cyan"))

    def say(self, text: str, style: str = "") -> None:
        self.console.print(Text(f"  {text}", style))

    def events(self, events: Iterable[StoredEvent]) -> None:
        for event in events:
            self.say(f"{event.domain}/{event.root}  {event.type}", "dim")

    def letter(self, letter: DeadLetter) -> None:
        self.say(
            f"dead letter: {letter.event_type} for {letter.component}, "
            f"after {letter.attempts} attempts",
            "yellow",
        )
        self.say(f"  {letter.error}", "yellow")


def dollars(amount: Decimal) -> str:
    return f"${amount:,.2f}"
