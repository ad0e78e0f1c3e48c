"""Reading hand histories in the PHH format."""

import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from sagacity.domains.poker.actions import Action, Script, chips, raises_in
from sagacity.domains.poker.rules import HOLDEM, MOST_CHIPS, MOST_SEATS, OMAHA, Rules
from sagacity.extras import needs_extra

with needs_extra("poker", "Reading hand histories"):
    from pokerkit import HandHistory

_VARIANTS = {"NT": HOLDEM, "PO": OMAHA}
_OPTIONAL = ("ante_trimming_status", "finishing_stacks")
_HEADING = re.compile(r"^[ \t]*\[[ \t]*([\w-]+)[ \t]*\][ \t]*(?:#.*)?$", re.M)
# A recorded player never runs out of time. The timeout only ends hands left by an aborted replay.
_TURN_SECONDS = 24 * 60 * 60


@dataclass(frozen=True)
class History:
    """A recorded hand. `hand` is its heading in the file, or 1 in a file of one hand."""

    file: str
    hand: int | str
    rules: Rules
    starting_stacks: tuple[int, ...]
    holes: tuple[str, ...]
    board: str
    actions: tuple[Action, ...]
    finishing_stacks: tuple[int, ...] | None
    chips_per_unit: int = 1
    """100 if the file's amounts have cents, so that a chip is a cent. Otherwise 1."""

    def as_written(self, stacks: tuple[int, ...] | None) -> tuple[int | Decimal, ...] | None:
        """Convert numbers of chips to the file's own unit."""
        if stacks is None or self.chips_per_unit == 1:
            return stacks
        return tuple(Decimal(each).scaleb(-2) for each in stacks)


@dataclass(frozen=True)
class Unreadable:
    """A recorded hand that cannot be played. If `hand` is None, the problem is with the file."""

    file: str
    hand: int | str | None
    cause: str


def read_histories(path: str | os.PathLike[str]) -> Iterator[History | Unreadable]:
    """Yield each hand of a `.phh` or `.phhs` file. A broken hand does not hide the others."""
    file = os.fspath(path)
    try:
        text = Path(file).read_text(encoding="utf-8-sig")
    except OSError as error:
        yield Unreadable(file, None, f"it cannot be read: {error.strerror}")
    except UnicodeDecodeError as error:
        yield Unreadable(file, None, f"it is not UTF-8 text (byte {error.start}); save it as UTF-8")
    else:
        found = False
        for name, fields in _tables(text):
            found = True
            hand = int(name) if name and re.fullmatch(r"0|[1-9][0-9]{0,14}", name) else name
            try:
                if isinstance(fields, str):
                    raise ValueError(fields)
                yield _history(file, 1 if hand is None else hand, fields)
            except ValueError as error:
                yield Unreadable(file, hand, str(error))
        if not found:
            yield Unreadable(file, None, "it holds no hands")


def _tables(text: str) -> Iterator[tuple[str | None, dict[str, Any] | str]]:
    """Yield each hand's heading with its TOML fields, or with an error message if it has none."""
    whole = _toml(text)
    if isinstance(whole, dict):
        if "variant" in whole:
            yield "1", whole
            whole = {name: each for name, each in whole.items() if _is_hand(each)}
        for name, each in whole.items():
            yield (name, each) if isinstance(each, dict) else (None, f"{name!r} is in no hand")
        return
    headings = list(_HEADING.finditer(text))
    ends = [*(heading.start() for heading in headings), len(text)]
    if top := _toml(text[: ends[0]]):
        yield None if headings else "1", top
    line = text.count("\n", 0, ends[0])
    for heading, end in zip(headings, ends[1:], strict=True):
        section = text[heading.end() : end]
        yield heading[1], _toml(section, line)
        line += section.count("\n")


def _is_hand(value: object) -> bool:
    return isinstance(value, dict) and "variant" in value


def _toml(text: str, lines_above: int = 0) -> dict[str, Any] | str:
    """Parse TOML, or return an error message whose line numbers are shifted by `lines_above`."""
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        cause = re.sub(r"(?<=at line )\d+", lambda n: str(int(n[0]) + lines_above), str(error))
        return f"it is not valid TOML: {cause}"


def _history(file: str, hand: int | str, fields: dict[str, Any]) -> History:
    record = _record(fields)
    per_unit = 100 if _has_cents(record) else 1
    stacks = _amounts(record.starting_stacks, "starting_stacks", per_unit)
    if not 2 <= len(stacks) <= MOST_SEATS:
        raise ValueError(f"a hand has 2 to {MOST_SEATS} players, not {len(stacks)}")
    if min(stacks) < 1:
        raise ValueError("starting_stacks: every player needs at least one chip")
    if not isinstance(record.ante_trimming_status, bool):
        raise ValueError("ante_trimming_status must be true or false")
    rules = Rules(
        _VARIANTS[record.variant],
        _amounts(record.blinds_or_straddles, "blinds_or_straddles", per_unit, len(stacks)),
        _amounts(record.antes, "antes", per_unit, len(stacks)),
        dead_antes=not record.ante_trimming_status,
        min_bet=chips(record.min_bet, "min_bet", per_unit),
        seats=len(stacks),
        turn_seconds=_TURN_SECONDS,
    )
    script = Script(record.actions, len(stacks), rules.variant, per_unit)
    recorded = record.finishing_stacks
    finishing = None if recorded is None else _finishing(recorded, per_unit, len(stacks))
    actions = tuple(script.actions)
    return History(
        file, hand, rules, stacks, script.holes, script.board, actions, finishing, per_unit
    )


def _has_cents(record: HandHistory) -> bool:
    """Whether any amount that is put in play has a fraction."""
    lists = record.starting_stacks, record.blinds_or_straddles, record.antes
    amounts: list[Any] = [each for some in lists if isinstance(some, list) for each in some]
    amounts += [record.min_bet, *raises_in(record.actions)]
    return any(_is_in_range(each) and each % 1 for each in amounts)


def _is_in_range(amount: Any) -> bool:
    """Whether an amount is a `Decimal` that is safe to compute with."""
    return isinstance(amount, Decimal) and amount.is_finite() and 0 < amount < MOST_CHIPS


def _record(fields: dict[str, Any]) -> HandHistory:
    variant = fields.get("variant")
    if not isinstance(variant, str):
        raise ValueError("it names no variant")
    if variant not in _VARIANTS:
        game = HandHistory.game_types.get(variant)
        words = re.sub(r"(?<=.)(?=[A-Z])", " ", game.__name__).lower() if game else "unknown"
        raise ValueError(
            f"the variant {variant!r} ({words}) is not played here; "
            f"only NT ({HOLDEM}) and PO ({OMAHA}) are"
        )
    required = HandHistory.required_field_names[variant]
    if missing := [name for name in required if name not in fields]:
        raise ValueError(f"it lacks {', '.join(missing)}")
    return HandHistory(**{name: fields[name] for name in (*required, *_OPTIONAL) if name in fields})


def _listed(values: object, field: str, players: int | None) -> list[Any]:
    if not isinstance(values, list) or players not in (None, len(values)):
        raise ValueError(f"{field} must be a list with an amount for each player")
    return values


def _amounts(
    values: object, field: str, per_unit: int, players: int | None = None
) -> tuple[int, ...]:
    return tuple(chips(value, field, per_unit) for value in _listed(values, field, players))


def _finishing(values: object, per_unit: int, players: int) -> tuple[int, ...]:
    """Return the recorded finishing stacks in whole chips.

    If the file splits a chip among several players, the whole chip goes to the first of them.
    """
    stacks = [
        each * per_unit if type(each) is int or _is_in_range(each) else each
        for each in _listed(values, "finishing_stacks", players)
    ]
    split = [index for index, stack in enumerate(stacks) if _is_in_range(stack) and stack % 1]
    odd: Decimal = sum((stacks[each] % 1 for each in split), Decimal(0))
    # Allow for thirds, which files round. If the fractions do not add up to whole chips, they are
    # kept, and `_amounts` refuses them.
    whole = round(odd)
    if whole and abs(odd - whole) < Decimal("0.05"):
        for each in split:
            stacks[each] = int(stacks[each])
        stacks[split[0]] += whole
    return _amounts(stacks, "finishing_stacks", 1)
