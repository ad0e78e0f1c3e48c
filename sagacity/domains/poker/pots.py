"""Dividing the main pot and the side pots."""

from collections.abc import Mapping

from sagacity.domains.poker.betting import Betting


def divide(betting: Betting, strengths: Mapping[int, int]) -> list[dict[int, int]]:
    """Return the winners' shares of each pot. `strengths` ranks the players who are still in."""
    # Merge the pots that have the same winners, so that odd chips are given out only once.
    pots: dict[tuple[int, ...], int] = {}
    below, dead = 0, betting.dead
    for level in sorted(set(betting.paid)):
        payers = [each for each, paid in enumerate(betting.paid) if paid >= level]
        if amount := (level - below) * len(payers) + dead:
            winners = _winners(payers, strengths, betting.out)
            pots[winners] = pots.get(winners, 0) + amount
        below, dead = level, 0
    return [_shares(winners, amount) for winners, amount in pots.items()]


def _winners(
    payers: list[int], strengths: Mapping[int, int], out: tuple[int, ...]
) -> tuple[int, ...]:
    claims = {each: strengths[each] for each in payers if each in strengths}
    if not claims:
        # Everyone who paid into this side pot has folded or mucked. The last to do so had already
        # won it.
        return (max(payers, key=out.index),)
    best = max(claims.values())
    return tuple(each for each, claim in claims.items() if claim == best)


def _shares(winners: tuple[int, ...], amount: int) -> dict[int, int]:
    share, odd = divmod(amount, len(winners))
    return dict.fromkeys(winners, share) | {winners[0]: share + odd}
