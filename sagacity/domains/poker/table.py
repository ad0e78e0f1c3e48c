"""The `Table` aggregate, with its commands and events."""

from dataclasses import dataclass, field

from sagacity import Aggregate, Context, Rejected, Rejection, applies, handles, rejected
from sagacity.domains.poker.cards import BOARD_CARDS, check_deck
from sagacity.domains.poker.hand_messages import DealCards
from sagacity.domains.poker.rules import HOLE_CARDS, Rules, check_from_saga, check_table_id


@dataclass(frozen=True)
class OpenTable:
    """Open a table with these rules."""

    rules: Rules


@dataclass(frozen=True)
class JoinTable:
    """Seat a player with a buy-in. Only a saga may send this command."""

    player: str
    buy_in: int
    seat: int | None = None


@dataclass(frozen=True)
class LeaveTable:
    """Take a player, who must not be in a hand, and their chips away from the table."""

    player: str


@dataclass(frozen=True)
class StartHand:
    """Start a hand with a `shuffled_deck()`: each player's cards in turn, and then the board."""

    deck: str = field(repr=False)


@dataclass(frozen=True)
class SettleHand:
    """Return a finished hand's stacks to the table. Only a saga may send this command."""

    hand: str
    stacks: dict[str, int]


@dataclass(frozen=True)
class TableOpened:
    """The table was opened."""

    rules: Rules


@dataclass(frozen=True)
class PlayerJoined:
    """A player took a seat."""

    player: str
    seat: int
    stack: int


@dataclass(frozen=True)
class PlayerLeft:
    """A player left with this stack."""

    player: str
    stack: int


@dataclass(frozen=True)
class HandStarted:
    """A hand began, and took its players' stacks from the table."""

    hand: str
    button: int
    rules: Rules
    players: tuple[str, ...]
    stacks: tuple[int, ...]
    deck: str = field(repr=False)


@dataclass(frozen=True)
class HandSettled:
    """A hand ended, and its players' stacks came back to the table."""

    hand: str
    stacks: dict[str, int]


class Table(Aggregate, domain="table"):
    """A poker table: its seats, the players' stacks and the button."""

    rules: Rules = Rules()
    seats: dict[str, int] = {}
    stacks: dict[str, int] = {}
    """The chips of the players who are not in a hand. A hand holds its players' chips."""
    button: int = -1
    hands_started: int = 0
    hand: str | None = None

    @handles
    def open(self, command: OpenTable) -> TableOpened:
        if self.next_sequence:
            raise Rejected("the table exists", code="table_exists")
        check_table_id(self.root)
        command.rules.check()
        return TableOpened(command.rules)

    @handles
    def join(self, command: JoinTable, context: Context) -> PlayerJoined:
        check_from_saga(command, context)
        self._check_open()
        least, most = self.rules.min_buy_in, self.rules.max_buy_in
        if not least <= command.buy_in <= most:
            raise Rejected(f"the buy-in is from {least:,} to {most:,}", code="invalid_buy_in")
        if command.player in self.seats:
            raise Rejected("the player has a seat", code="already_seated")
        free = [seat for seat in range(self.rules.seats) if seat not in self.seats.values()]
        if not free:
            raise Rejected("the table is full", code="table_full")
        seat = free[0] if command.seat is None else command.seat
        if seat not in free:
            raise Rejected(f"seat {seat} is not free", code="seat_not_free")
        return PlayerJoined(command.player, seat, command.buy_in)

    @handles
    def leave(self, command: LeaveTable) -> PlayerLeft:
        if command.player not in self.seats:
            raise Rejected("the player has no seat here", code="not_seated")
        if command.player not in self.stacks:
            raise Rejected("the player is in a hand", code="hand_in_progress")
        return PlayerLeft(command.player, self.stacks[command.player])

    @handles
    def start(self, command: StartHand) -> HandStarted:
        self._check_open()
        if self.hand is not None:
            raise Rejected("a hand is being played", code="hand_in_progress")
        ready = [player for player, stack in self.stacks.items() if stack]
        if len(ready) < 2:
            raise Rejected("a hand needs two players with chips", code="too_few_players")
        check_deck(command.deck, len(ready) * HOLE_CARDS[self.rules.variant] + BOARD_CARDS)
        ready.sort(key=lambda player: (self.seats[player] <= self.button, self.seats[player]))
        players = (*ready[1:], ready[0])
        stacks = tuple(self.stacks[player] for player in players)
        hand = f"{self.root}-{self.hands_started + 1}"
        return HandStarted(hand, self.seats[ready[0]], self.rules, players, stacks, command.deck)

    @handles
    def settle(self, command: SettleHand, context: Context) -> HandSettled:
        check_from_saga(command, context)
        if command.hand != self.hand:
            raise Rejected("that hand is not being played here", code="unknown_hand")
        return HandSettled(command.hand, command.stacks)

    @rejected
    def take_back(self, rejection: Rejection[DealCards]) -> HandSettled:
        deal = rejection.command
        return HandSettled(rejection.target.root, dict(zip(deal.players, deal.stacks, strict=True)))

    @applies
    def opened(self, event: TableOpened) -> None:
        self.rules = event.rules

    @applies
    def joined(self, event: PlayerJoined) -> None:
        self.seats[event.player], self.stacks[event.player] = event.seat, event.stack

    @applies
    def left(self, event: PlayerLeft) -> None:
        del self.seats[event.player], self.stacks[event.player]

    @applies
    def started(self, event: HandStarted) -> None:
        self.hand, self.button = event.hand, event.button
        self.hands_started += 1
        for player in event.players:
            del self.stacks[player]

    @applies
    def settled(self, event: HandSettled) -> None:
        self.hand = None
        self.stacks.update(event.stacks)

    def _check_open(self) -> None:
        if not self.next_sequence:
            raise Rejected("the table is not open", code="no_such_table")
