"""The betting rules of one hand: who has which chips, and whose turn it is.

Players are numbered clockwise from 0. Player 0 is on the button's left, and the button is last.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import add, sub

from sagacity import Rejected
from sagacity.domains.poker.rules import OMAHA, Rules

Chips = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Betting:
    """The immutable state of a hand's betting. Each tuple of chips is indexed by player."""

    stacks: Chips = ()
    bets: Chips = ()
    """The chips that each player has bet in the current round."""
    paid: Chips = ()
    """The chips that each player put in before the current round. These decide the side pots."""
    dead: int = 0
    """Dead antes: chips that go to the main pot and count as no player's bet."""
    out: tuple[int, ...] = ()
    """The players who have folded or mucked, in the order in which they did."""
    waiting: tuple[int, ...] = ()
    """The players who are still to act in this round, in turn order."""
    largest_raise: int = 0

    @property
    def pot(self) -> int:
        return self.dead + sum(self.paid) + sum(self.bets)

    @property
    def live(self) -> list[int]:
        return [each for each in range(len(self.stacks)) if each not in self.out]

    @property
    def able(self) -> list[int]:
        """The players who are still in the hand and are not all-in."""
        return [each for each in self.live if self.stacks[each]]

    def to_call(self, player: int) -> int:
        return min(max(self.bets) - self.bets[player], self.stacks[player])

    def check_raise(self, player: int, amount: int, rules: Rules) -> None:
        highest, all_in = max(self.bets), self.bets[player] + self.stacks[player]
        owed = highest - self.bets[player]
        if all_in <= highest:
            raise Rejected("the call takes every chip that the player has", code="cannot_raise")
        if owed < self.largest_raise:
            raise Rejected("a short all-in does not reopen the betting", code="cannot_raise")
        if not self._is_covered(player, highest):
            raise Rejected("nobody has the chips to call a raise", code="cannot_raise")
        least = min(all_in, highest + max(self.largest_raise, rules.least_bet))
        most = all_in
        if rules.variant == OMAHA:
            most = min(all_in, max(least, highest + owed + self.pot))
        if amount < least:
            raise Rejected(f"the smallest bet or raise is to {least}", code="raise_too_small")
        if amount > most:
            raise Rejected(f"the largest bet or raise is to {most}", code="raise_too_large")

    def posted(self, antes: Chips, blinds: Chips, rules: Rules) -> "Betting":
        """Return the first round of betting, with the antes and blinds posted.

        The player after the largest blind acts first. A newcomer's post does not count as a blind.
        """
        due = by_position(rules.blinds, len(blinds))
        last = max((-bet if due[each] < 0 else bet, each) for each, bet in enumerate(blinds))[1]
        stacks = tuple(map(sub, self.stacks, map(add, antes, blinds)))
        if rules.dead_antes:
            return Betting(stacks, blinds, (0,) * len(stacks), sum(antes)).opened(last + 1)
        return Betting(stacks, blinds, antes).opened(last + 1)

    def opened(self, first: int = 0) -> "Betting":
        """Return a new round of betting, which starts with the player `first`.

        A player is skipped if no opponent has the chips to exceed that player's blind.
        """
        order = [each for each in self._from(first) if self._is_covered(each, self.bets[each])]
        if len(order) == 1 and not self.to_call(order[0]):
            order = []
        return replace(self, waiting=tuple(order))

    def put_in(self, player: int, chips: int) -> "Betting":
        """Return the state after a player checks, calls, bets or raises with `chips`."""
        raised = self.bets[player] + chips - max(self.bets)
        return Betting(
            _plus(self.stacks, player, -chips),
            _plus(self.bets, player, chips),
            self.paid,
            self.dead,
            self.out,
            tuple(self._from(player)[1:]) if raised > 0 else self.waiting[1:],
            max(raised, self.largest_raise),
        )

    def without(self, player: int) -> "Betting":
        """Return the state after a player folds or mucks."""
        return replace(self, out=(*self.out, player), waiting=self.waiting[1:])

    def collected(self) -> "Betting":
        """Return the state after the round's bets go into the pot and an uncalled bet goes back."""
        called = _matched(self.bets)
        stacks = tuple(map(add, self.stacks, map(sub, self.bets, called)))
        paid = tuple(map(add, self.paid, called))
        return Betting(stacks, (0,) * len(stacks), paid, self.dead, self.out)

    def _from(self, first: int) -> list[int]:
        """Return the players who can still bet, in turn order from the player `first`."""
        return sorted(self.able, key=lambda each: each < first)

    def _is_covered(self, player: int, bet: int) -> bool:
        """Whether an opponent could put in more than `bet`."""
        return any(
            each != player and self.stacks[each] + self.bets[each] > bet for each in self.live
        )


def forced_bets(stacks: Chips, rules: Rules) -> tuple[Chips, Chips]:
    """Return each player's ante and blind. A short stack pays the ante first, as far as it can."""
    antes: Chips = tuple(map(min, by_position(rules.antes, len(stacks)), stacks))
    due = map(abs, by_position(rules.blinds, len(stacks)))
    blinds: Chips = tuple(map(min, due, map(sub, stacks, antes)))
    return antes if rules.dead_antes else _matched(antes), blinds


def by_position(amounts: Sequence[int], players: int) -> list[int]:
    """Assign blinds or antes, which are listed from the small blind on, to the players."""
    padded = [*amounts, *[0] * players][:players]
    # Heads-up, the button posts the small blind.
    return padded[::-1] if players == 2 else padded


def _matched(bets: Chips) -> Chips:
    """Cap the largest bet at the second largest, because nobody has matched the rest of it."""
    second = sorted(bets)[-2]
    return tuple(min(bet, second) for bet in bets)


def _plus(chips: Chips, player: int, more: int) -> Chips:
    return (*chips[:player], chips[player] + more, *chips[player + 1 :])
