"""Random hands end with the same stacks as in PokerKit. POKER_HANDS sets the number of hands."""

import os

import pytest
from pokerkit import ChipsPushing

from sagacity import Runtime
from sagacity.domains.poker import COMPONENTS, read_histories, replay
from tests.domains.poker.random_hands import random_hand

HANDS = int(os.environ.get("POKER_HANDS", 80))


@pytest.mark.timeout(120 + HANDS // 5)
def test_random_legal_hands_end_with_pokerkits_stacks(tmp_path):
    texts, states = zip(*map(random_hand, range(HANDS)), strict=True)
    file = tmp_path / "random.phhs"
    file.write_text("\n".join(f"[{seed}]\n{text}\n" for seed, text in enumerate(texts)))

    with Runtime(COMPONENTS, store=":memory:") as runtime:
        results = list(replay(runtime, read_histories(file)))
        assert runtime.dead_letters.list() == []

    for result, text, state in zip(results, texts, states, strict=True):
        assert (result.error, result.finishing_stacks) == (None, tuple(state.stacks)), text
    pots = [op for state in states for op in state.operations if isinstance(op, ChipsPushing)]
    assert {state.player_count for state in states} == set(range(2, 10))
    assert any(pot.pot_index > 1 for pot in pots), "the sample has no second side pot"
    assert any(len(set(pot.amounts) - {0}) > 1 for pot in pots), "the sample has no odd chip"
