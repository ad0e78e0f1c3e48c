"""Parsing the action lines of a hand history, such as `d db Jc3d5c` and `p3 cbr 7000`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from sagacity.domains.poker.cards import BOARD_CARDS, CARDS, UNKNOWN, split
from sagacity.domains.poker.hand import STREETS
from sagacity.domains.poker.rules import HOLE_CARDS, MOST_CHIPS

_AMOUNT = re.compile(r"([0-9]+|[0-9]{1,3}(,[0-9]{3})+)(\.[0-9]+)?")
_CARDS = {*CARDS, UNKNOWN}


@dataclass(frozen=True, slots=True)
class Action:
    """One action of a player in a hand history."""

    label: str
    """The action's number and text in the history, for error messages."""
    player: int
    verb: str
    """"fold", "call", "raise", "show", "muck", or "hide" for a show of cards that are unknown."""
    street: str
    amount: int = 0


def chips(value: object, what: str, per_unit: int) -> int:
    """Convert a file's amount to whole chips. `what` names the amount in an error."""
    if isinstance(value, bool) or not isinstance(value, int | Decimal):
        raise ValueError(f"{what}: {value!r} is not a number")
    most, unit = MOST_CHIPS // per_unit, "chips" if per_unit == 1 else "cents"
    if not Decimal(value).is_finite() or not -most <= value <= most or value * per_unit % 1:
        raise ValueError(f"{what}: {value} is not a whole number of {unit} up to {most:,}")
    return int(value * per_unit)


def raises_in(lines: object) -> Iterator[Decimal]:
    """Yield the amounts of the bets and raises among a history's action lines."""
    for line in lines if isinstance(lines, list) else ():
        match str(line).partition("#")[0].split():
            case [_, "cbr", number] if _AMOUNT.fullmatch(number):
                yield _amount(number)


def _amount(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


class Script:
    """The parsed action lines of a history: the cards that they reveal, and the players' actions.

    Only the syntax of the lines is checked here. The `Hand` aggregate decides whether they are
    legal.
    """

    def __init__(self, lines: object, players: int, variant: str, per_unit: int) -> None:
        if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
            raise ValueError("actions must be a list of strings")
        self.board, self._per_unit = "", per_unit
        self.actions: list[Action] = []
        self._players = {f"p{each + 1}": each for each in range(players)}
        self._size = HOLE_CARDS[variant]
        self._holes: list[list[str]] = [[] for _ in range(players)]
        for number, line in enumerate(lines, 1):
            label = f"action {number}, {line!r}"
            try:
                self._read(line.partition("#")[0].split(), label)
            except ValueError as error:
                raise ValueError(f"{label}: {error}") from None

    @property
    def holes(self) -> tuple[str, ...]:
        return tuple("".join(hole) + UNKNOWN * (self._size - len(hole)) for hole in self._holes)

    def _read(self, words: list[str], label: str) -> None:
        amount = 0
        match words:
            case []:
                return
            case ["d", "dh", player, cards]:
                return self._deal_hole(self._holes[self._player(player)], _cards(cards))
            case ["d", "db", cards]:
                return self._deal_board(_cards(cards))
            case [player, "f"]:
                verb = "fold"
            case [player, "cc"]:
                verb = "call"
            case [player, "cbr", number] if _AMOUNT.fullmatch(number):
                verb, amount = "raise", chips(_amount(number), "the amount", self._per_unit)
            case [player, "sm"]:
                verb = "muck"
            case [player, "sm", cards]:
                verb = "hide" if UNKNOWN in split(cards) else "show"
                self._reveal(self._player(player), [] if cards == "-" else _cards(cards))
            case _:
                raise ValueError("that is not an action of this game")
        street = STREETS.get(len(self.board) // 2)
        if street is None:
            raise ValueError("the flop before it is not three cards")
        self.actions.append(Action(label, self._player(player), verb, street, amount))

    def _player(self, name: str) -> int:
        if name not in self._players:
            raise ValueError(f"the players are p1 to p{len(self._players)}")
        return self._players[name]

    def _deal_hole(self, hole: list[str], cards: list[str]) -> None:
        hole += cards
        if len(hole) > self._size:
            raise ValueError(f"a player gets {self._size} cards")

    def _deal_board(self, cards: list[str]) -> None:
        self.board += "".join(cards)
        if len(self.board) > 2 * BOARD_CARDS:
            raise ValueError(f"the board has {BOARD_CARDS} cards, and is dealt only once")

    def _reveal(self, player: int, cards: list[str]) -> None:
        dealt = [card for card in self._holes[player] if card != UNKNOWN]
        known = dealt + [card for card in cards if card not in (*dealt, UNKNOWN)]
        if len(known) > self._size:
            raise ValueError(f"the player was dealt {self.holes[player]}")
        self._holes[player] = known


def _cards(text: str) -> list[str]:
    cards = split(text.replace("10", "T"))
    if not _CARDS.issuperset(cards):
        raise ValueError(f"{text!r} are not cards; write them as in AsTd, or ?? if unknown")
    return cards
