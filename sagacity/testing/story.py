"""A simulation's story: a readable log of its turns, jobs and faults."""

from sagacity.components.registry import Registry
from sagacity.model import REJECTION, Address, Message
from sagacity.observability.reports import TurnReport

_LONGEST = 120


class Story:
    """Collects what happens in a simulation, and formats it as lines of text.

    Turns are formatted only when the story is read, because most simulations never read it.
    """

    def __init__(self, registry: Registry, processes: int) -> None:
        self._registry = registry
        self._names_processes = processes > 1
        self._entries: list[tuple[int | None, str | TurnReport]] = []

    def add(self, entry: str | TurnReport, process: int | None = None) -> None:
        self._entries.append((process, entry))

    def lines(self) -> list[str]:
        lines = []
        for process, entry in self._entries:
            text = entry if isinstance(entry, str) else self._turn(entry)
            if self._names_processes and process is not None:
                text = f"[process {process + 1}] {text}"
            lines.append(_printable(text))
        return lines

    def name(self, address: Address) -> str:
        return f"{self._registry.public_name(address.component)}/{address.key}".removesuffix("/")

    def _turn(self, report: TurnReport) -> str:
        message, error = report.message, report.error
        turn = f"{self.name(message.address)} handles {self._input(message)}"
        if report.result == "accepted":
            events = ", ".join(row.type for row in report.events)
            return f"{turn} -> {events}" if events else turn
        why = _short(str(error) if report.result == "rejected" else repr(error))
        ending = {
            "rejected": "rejected",
            "retried": "fails, to be retried",
            "dead": "dead letter",
            "waiting": "waits for other code",
            "postponed": "is postponed",
        }
        return f"{turn} -> {ending[report.result]}: {why}"

    def _input(self, message: Message) -> str:
        behavior = self._registry.get(message.component)
        try:
            value = behavior.decode(message)
        except Exception:
            return message.type
        if message.kind == REJECTION:
            return f"the rejection of {_short(repr(value.command))}"
        if behavior.kind == "workflow" and hasattr(value, "ending"):
            return f"{message.type}({value.step}, {value.ending})"
        return _short(repr(value))


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST - 3]}..."


def _printable(text: str) -> str:
    """Escape control characters, which are common in generated data and would upset a terminal."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
