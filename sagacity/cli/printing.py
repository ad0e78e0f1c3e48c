"""Writing to a terminal, with stored text escaped and never read as markup."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from sagacity.inspection import StepView, plain

# Control characters, line separators, invisible and bidirectional characters, and lone surrogates.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)
_PASSWORDS = re.compile(
    r"(?P<url>:/+[^\s:/@]*:)\S*(?=@)|(?P<option>password\s*=\s*)(?:'(?:\\.|[^'])*'|[^\s&]+)", re.I
)
_MEASURED_ROWS = 200
_WIDEST = 48


def safe(text: object) -> str:
    """Return the text as one line, escaping every character that could control a terminal."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def without_passwords(text: str) -> str:
    """Hide the passwords of any connection strings in a message."""
    return _PASSWORDS.sub(lambda found: f"{found['url'] or found['option']}***", text)


def say(text: object = "") -> None:
    """Print one line of the command's result, on standard output."""
    sys.stdout.write(f"{safe(text)}\n")


def note(text: object) -> None:
    """Print one line of commentary on standard error, so that it stays out of piped output."""
    sys.stdout.flush()
    print(safe(without_passwords(str(text))), file=sys.stderr)


def agrees(question: str) -> bool:
    """Ask a yes-or-no question, and return whether the answer is yes."""
    note(question)
    try:
        return input().strip().lower() in ("y", "yes")
    except EOFError:
        return False


def as_json(value: object) -> str:
    """Return a value as one line of JSON that is safe to show on a terminal."""
    text = json.dumps(plain(value), ensure_ascii=False, separators=(",", ":"))
    return _UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1], text)


def say_json(value: object) -> None:
    sys.stdout.write(f"{as_json(value)}\n")


def brief(data: object) -> str:
    """Format JSON-compatible data as `name=value` pairs."""
    if not isinstance(data, dict):
        return as_json(data)
    return " ".join(f"{name}={_word(value)}" for name, value in data.items())


def _word(value: object) -> str:
    is_bare = isinstance(value, str) and re.fullmatch(r"[\w.:/@+-]+", value)
    return str(value) if is_bare else as_json(value)


def given_to(step: StepView) -> str | None:
    """Format a step's arguments, after the target of a command or the id of a child."""
    target = f"{step.domain}/{step.root} " if step.domain else ""
    is_reversal = step.kind == "command" and step.phase == "compensation"
    return f"{target}{'undoing ' * is_reversal}{brief(step.arguments)}" or None


def say_fields(fields: dict[str, object]) -> None:
    """Print names and values, one pair a line."""
    width = max((len(safe(name)) for name in fields), default=0)
    for name, value in fields.items():
        say(f"{safe(name):<{width}}  {'-' if value is None else value}")


class Table:
    """Prints rows in aligned columns, without holding all of the rows in memory.

    The first rows decide the columns' widths. A wider cell is never truncated, because users copy
    ids from the output.
    """

    def __init__(self, *headings: str) -> None:
        self._headings = headings
        self._widths: list[int] = []
        self.count = 0

    def add(self, rows: Iterable[Sequence[object]]) -> None:
        lines = (["-" if cell is None else safe(cell) for cell in row] for row in rows)
        if not self._widths:
            first = list(islice(lines, _MEASURED_ROWS))
            if not first:
                return
            columns = zip(self._headings, *first, strict=True)
            self._widths = [min(max(map(_width, column)), _WIDEST) for column in columns]
            self._write(self._headings)
            lines = (line for line in chain(first, lines))
        for line in lines:
            self._write(line)
            self.count += 1

    def _write(self, cells: Sequence[str]) -> None:
        pairs = zip(cells, self._widths, strict=True)
        line = "  ".join(cell + " " * (width - _width(cell)) for cell, width in pairs)
        sys.stdout.write(f"{line.rstrip()}\n")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
