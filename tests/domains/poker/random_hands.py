"""Random legal hands, played by PokerKit and written as hand histories."""

import random
import warnings

from pokerkit import Automation, HandHistory, Mode, NoLimitTexasHoldem, PotLimitOmahaHoldem

AUTOMATIC = tuple(
    set(Automation) - {Automation.HOLE_DEALING, Automation.BOARD_DEALING, Automation.CARD_BURNING}
)


def random_hand(seed):
    """Play a random hand. Return its history as text, and PokerKit's state at its end."""
    rng = random.Random(seed)
    players = rng.randint(2, 9)
    kind = rng.choice([NoLimitTexasHoldem, NoLimitTexasHoldem, PotLimitOmahaHoldem])
    blinds = [5, 10, rng.choice([0, 0, 0, 20]), rng.choice([0] * 7 + [-10]), *[0] * 5][:players]
    antes, trimmed = rng.choice([([0] * 9, True), ([3] * 9, True), ([0, 10, *[0] * 7], False)])
    stacks = [rng.randint(1, rng.choice([15, 60, 60, 400, 400])) for _ in range(players)]
    game = kind(AUTOMATIC, trimmed, antes[:players], blinds, 10, mode=Mode.TOURNAMENT)
    state = game(stacks, players)
    # With the low cards first, ranks repeat, and so pots are often split.
    deck = [rank + suit for rank in "23456789TJQKA" for suit in "cdhs"]
    deck = deck[: rng.choice([52, players * len(state.streets[0].hole_dealing_statuses) + 5])]
    rng.shuffle(deck)
    with warnings.catch_warnings(action="error"):
        while state.status:
            if state.can_burn_card("??"):
                state.burn_card("??")
            elif state.can_deal_hole("??"):
                state.deal_hole(deck.pop())
            elif state.can_deal_board("??"):
                state.deal_board(deck.pop())
            else:
                _act(state, rng)
    history = HandHistory.from_game_state(
        game, state, ante_trimming_status=trimmed, finishing_stacks=list(state.stacks)
    )
    return history.dumps(), state


def _act(state, rng):
    roll = rng.random()
    if roll < 0.2 and state.can_fold():
        state.fold()
    elif roll > 0.7 and state.can_complete_bet_or_raise_to():
        least = state.min_completion_betting_or_raising_to_amount
        most = state.max_completion_betting_or_raising_to_amount
        state.complete_bet_or_raise_to(rng.choice([least, least, most, rng.randint(least, most)]))
    else:
        state.check_or_call()
