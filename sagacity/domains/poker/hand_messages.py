"""The commands and the events of a hand."""

from dataclasses import dataclass, field

from sagacity.domains.poker.rules import Rules


@dataclass(frozen=True)
class DealCards:
    """Begin a hand with these players and this deck. Only a saga may send this command."""

    table: str
    rules: Rules
    players: tuple[str, ...]
    """The players in clockwise order, from the button's left to the button."""
    stacks: tuple[int, ...]
    deck: str = field(repr=False)


@dataclass(frozen=True)
class Move:
    """The base of the commands with which a player acts in a round of betting."""

    player: str
    street: str = field(default="", kw_only=True)
    """The street that the move is meant for.

    If it is given, a move that arrives late is refused instead of being applied to the next street.
    """


@dataclass(frozen=True)
class Fold(Move):
    """Give up the hand."""


@dataclass(frozen=True)
class CheckOrCall(Move):
    """Call the current bet, or check if there is none."""


@dataclass(frozen=True)
class Check(Move):
    """Check. Unlike `CheckOrCall`, this move is refused if there is a bet to call."""


@dataclass(frozen=True)
class RaiseTo(Move):
    """Bet or raise, so that the player's total bet in this round is `amount`."""

    amount: int


@dataclass(frozen=True)
class ShowCards:
    """Show a player's cards at the showdown."""

    player: str


@dataclass(frozen=True)
class MuckCards:
    """Give up at the showdown without showing the cards."""

    player: str


@dataclass(frozen=True)
class DealBoard:
    """Deal the flop, the turn or the river."""


@dataclass(frozen=True)
class TimeOut:
    """Act for a player who has run out of time in the turn with this number."""

    turn: int


@dataclass(frozen=True)
class CallOffHand:
    """End the hand with no winner, and give everyone their chips back."""

    reason: str


@dataclass(frozen=True)
class CardsDealt:
    """The hand began. The event fixes the hole cards and the future board."""

    table: str
    rules: Rules
    players: tuple[str, ...]
    stacks: tuple[int, ...]
    holes: tuple[str, ...] = field(repr=False)
    to_come: str = field(repr=False)
    correlation_id: str = ""


@dataclass(frozen=True)
class BlindsPosted:
    """The players paid their antes and blinds."""

    antes: tuple[int, ...]
    blinds: tuple[int, ...]


@dataclass(frozen=True)
class TurnStarted:
    """A player's turn began, with a time limit."""

    turn: int
    player: str
    seconds: int


@dataclass(frozen=True)
class PlayerActed:
    """A player checked, called, bet or raised."""

    player: str
    action: str
    """One of "check", "call", "bet" and "raise"."""
    chips: int
    timed_out: bool = False


@dataclass(frozen=True)
class PlayerFolded:
    """A player folded."""

    player: str
    timed_out: bool = False


@dataclass(frozen=True)
class BoardAwaited:
    """A round of betting ended. The next round begins once more of the board is dealt."""


@dataclass(frozen=True)
class BoardDealt:
    """Cards were added to the board."""

    cards: str


@dataclass(frozen=True)
class ShowdownStarted:
    """The betting ended, and the remaining players must show or muck within a time limit."""

    turn: int
    seconds: int


@dataclass(frozen=True)
class CardsShown:
    """A player showed their cards."""

    player: str
    cards: str


@dataclass(frozen=True)
class CardsMucked:
    """A player gave up at the showdown without showing their cards."""

    player: str


@dataclass(frozen=True)
class PotAwarded:
    """A pot was divided among its winners."""

    shares: dict[str, int]
    hand: str = ""
    """The winning hand, as in "Two pair: KdKc9h9s8d". It is empty if no showdown decided it."""


@dataclass(frozen=True)
class HandEnded:
    """The hand ended with these stacks. `called_off` is the reason, if it was called off."""

    table: str
    stacks: dict[str, int]
    called_off: str | None = None
