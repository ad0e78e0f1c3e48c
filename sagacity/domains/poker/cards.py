"""Decks and hand rankings. Cards are text: `AsTd` is the ace of spades and the ten of diamonds."""

from random import Random, SystemRandom

from sagacity import Rejected
from sagacity.domains.poker.rules import OMAHA
from sagacity.extras import needs_extra

with needs_extra("poker", "The poker domain"):
    import pokerkit

CARDS = tuple(rank + suit for rank in "23456789TJQKA" for suit in "cdhs")
UNKNOWN = "??"
"""The placeholder for a card that a hand history does not reveal."""
BOARD_CARDS = 5


def shuffled_deck(source: Random | None = None) -> str:
    """Return a deck shuffled by the operating system's secure source, or by `source` in a test.

    Call this outside handlers, because a handler must give the same result each time that it runs.
    """
    return "".join((source or SystemRandom()).sample(CARDS, len(CARDS)))


def split(cards: str) -> list[str]:
    return [cards[at : at + 2] for at in range(0, len(cards), 2)]


def check_deck(deck: str, needed: int) -> None:
    unused = set(CARDS)
    for card in split(deck):
        if card in unused:
            unused.remove(card)
        elif card != UNKNOWN:
            fault = f"{card} is in the deck twice" if card in CARDS else f"{card!r} is not a card"
            raise Rejected(fault, code="invalid_deck")
    if len(deck) < 2 * needed:
        raise Rejected(f"this hand needs {needed} cards", code="invalid_deck")


def best_hand(variant: str, hole: str, board: str) -> tuple[int, str]:
    """Return a player's best hand: its strength (larger is better), and its name with its cards."""
    kind = pokerkit.OmahaHoldemHand if variant == OMAHA else pokerkit.StandardHighHand
    hand = kind.from_game(hole, board)
    return hand.entry.index, f"{hand.entry.label.value}: {''.join(map(repr, hand.cards))}"
