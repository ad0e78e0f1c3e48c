"""A table's rules, and the checks that `Player`, `Table` and `Hand` share."""

from dataclasses import dataclass

from sagacity import Context, Rejected

HOLDEM = "no-limit hold'em"
OMAHA = "pot-limit Omaha"
HOLE_CARDS = {HOLDEM: 2, OMAHA: 4}
MOST_SEATS = 10
MOST_CHIPS = 10**15


@dataclass(frozen=True)
class Rules:
    """The game that a table plays: its variant, stakes, seats and time limit."""

    variant: str = HOLDEM
    blinds: tuple[int, ...] = (1, 2)
    """The blinds and any straddles, from the small blind on.

    A negative amount is a post: a bet that a newcomer pays to be dealt in, which does not change
    who acts first.
    """
    antes: tuple[int, ...] = ()
    """The antes, listed by position as `blinds` is."""
    dead_antes: bool = False
    """Whether antes go whole into the main pot, as a big blind's ante does."""
    min_bet: int = 0
    """The smallest bet. 0 means the size of the big blind."""
    seats: int = 9
    min_buy_in: int = 1
    max_buy_in: int = MOST_CHIPS
    turn_seconds: int = 30

    @property
    def least_bet(self) -> int:
        return self.min_bet or max((1, *self.blinds[:2]))

    def check(self) -> None:
        demands = {
            f"the variant is {HOLDEM} or {OMAHA}": self.variant in HOLE_CARDS,
            f"a table has 2 to {MOST_SEATS} seats": 2 <= self.seats <= MOST_SEATS,
            "the minimum bet cannot be negative": self.min_bet >= 0,
            "an ante cannot be negative": all(ante >= 0 for ante in self.antes),
            "the smallest buy-in is from one chip up to the largest": (
                0 < self.min_buy_in <= self.max_buy_in
            ),
            "a turn lasts at least a second": self.turn_seconds > 0,
        }
        for demand, met in demands.items():
            if not met:
                raise Rejected(demand, code="invalid_rules")


def check_chips(amount: int) -> None:
    if not 0 < amount <= MOST_CHIPS:
        raise Rejected(f"an amount is from 1 to {MOST_CHIPS:,} chips", code="invalid_amount")


def check_table_id(table: str) -> None:
    # Refuse an id that a saga could not send to. The chips would be stuck in a dead letter.
    if not 0 < len(table) <= 100 or not table.isprintable():
        raise Rejected("a table's id is 1 to 100 printable characters", code="invalid_table")


def check_from_saga(command: object, context: Context) -> None:
    """Refuse a command that no saga sent. From outside, it would create chips out of nothing."""
    if context.source is None:
        raise Rejected(f"only a saga sends {type(command).__name__}", code="sagas_only")
