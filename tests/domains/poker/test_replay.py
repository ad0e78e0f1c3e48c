"""Replaying hand histories: legal hands give the right stacks, and faulty ones are reported."""

from decimal import Decimal

import pytest

from sagacity import Runtime
from sagacity.domains.poker import COMPONENTS, Player, Table, read_histories, replay
from sagacity.testing import Simulation
from tests.domains.poker.samples import BOARD, HOLES, SHOVES, STEAL, phh, phhs

CHECKS = ["p1 cc", "p2 cc", "p3 cc"]
LIMPS = ["p3 cc", "p1 cc", "p2 cc"]
OMAHA = ["d dh p1 AsKsQsJs", "d dh p2 8h8d4c5c", "d dh p3 ????????"]
TIE = ["d dh p1 4c4d", "d dh p2 AhKh", "d dh p3 AdKd", "p3 cc", "p1 f", "p2 cc"]
TIE += [line for cards in BOARD for line in (cards, "p2 cc", "p3 cc")]


@pytest.fixture
def play(tmp_path):
    def play(text):
        file = tmp_path / "hands.phhs"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        with Runtime(COMPONENTS, store=":memory:") as runtime:
            results = list(replay(runtime, read_histories(file)))
            assert runtime.dead_letters.list() == []
            return results

    return play


LEGAL = {
    "cards that are known but hidden do not win": (
        phh([*HOLES, *SHOVES, *BOARD, "p1 sm ????", "p2 sm KsKh", "p3 sm QsQh"]),
        (0, 300, 0),
    ),
    "cards that are hidden at first may yet be shown": (
        phh([*HOLES, *SHOVES, "p1 sm ????", *BOARD, "p1 sm AsAh", "p2 sm KsKh", "p3 sm"]),
        (300, 0, 0),
    ),
    "stacks may have cents": (
        phh(starting_stacks=[100.25, 99.5, 100], finishing_stacks=[99.25, 97.5, 103]),
        (Decimal("99.25"), Decimal("97.50"), 103),
    ),
    "so may a raise alone": (
        phh(["p3 cbr 6.50", "p1 cc", "p2 cbr 20", "p3 f", "p1 f"]),
        (Decimal("93.50"), 113, Decimal("93.50")),
    ),
    "the odd cent goes left of the button": (
        phh(TIE, blinds_or_straddles=[0.05, 0.1, 0], min_bet=0.1),
        (Decimal("99.95"), Decimal("100.03"), Decimal("100.02")),
    ),
    "an uncalled bet goes back": (phh(), (99, 98, 103)),
    "a short stack wins only the main pot": (
        phh([*HOLES, *SHOVES, *BOARD], starting_stacks=[20, 50, 100]),
        (60, 60, 50),
    ),
    "a mucked hand loses, though it is best": (
        phh([*HOLES, *SHOVES, "p1 sm", "p2 sm -", "p3 sm QsQh", *BOARD]),
        (0, 300, 0),
    ),
    "a side pot that all muck goes to the last of them": (
        phh([*HOLES, *SHOVES, *BOARD, "p2 sm", "p3 sm"], starting_stacks=[20, 50, 100]),
        (60, 0, 110),
    ),
    "cards may be known only at the showdown": (
        phh(["d dh p1 ????", *HOLES[1:], *SHOVES, *BOARD, "p1 sm AsAh"]),
        (300, 0, 0),
    ),
    "cards that stay unknown lose": (phh([*HOLES[1:], *SHOVES, *BOARD]), (0, 300, 0)),
    "the odd chip goes left of the button": (
        phh(TIE, finishing_stacks=[99, 100.5, 100.5]),
        (99, 101, 100),
    ),
    "a big blind's ante is dead money": (
        phh([*HOLES, *SHOVES, *BOARD], antes=[0, 9, 0], starting_stacks=[3, 100, 100]),
        (18, 176, 9),
    ),
    "heads-up, the button has the small blind and acts first": (
        phh(["p2 f"], antes=[0, 0], blinds_or_straddles=[1, 2], starting_stacks=[50, 50]),
        (51, 49),
    ),
    "an Omaha hand uses exactly two of its cards": (
        phh(
            [*OMAHA, "p3 f", "p1 cbr 6", "p2 cc", "d db Ts2d2h", "p1 cbr 12", "p2 cc", "d db 7c3h"],
            variant="PO",
            starting_stacks=[18, 100, 100],
        ),
        (0, 118, 100),
    ),
    "a check that nobody could bet into may be left out": (
        phh([*HOLES, "p3 cc", "p1 f", *BOARD], starting_stacks=[100, 100, 2]),
        (99, 103, 0),
    ),
    "comments and a show after the last fold are passed over": (
        phh(["# a note", *STEAL, "p3 sm QsQh # for the cameras"]),
        (99, 98, 103),
    ),
}


@pytest.mark.parametrize(("text", "stacks"), LEGAL.values(), ids=LEGAL)
def test_a_legal_hand_ends_with_the_right_stacks(play, text, stacks):
    (result,) = play(text)
    assert (result.error, result.finishing_stacks) == (None, stacks)


FAULTS = {
    "action 1, 'p1 f': it is the turn of p3": phh(["p1 f"]),
    "the smallest bet or raise is to 10": phh(["p3 cbr 6", "p1 cbr 9"]),
    "the largest bet or raise is to 100": phh(["p3 cbr 101"]),
    "the largest bet or raise is to 7": phh(["p3 cbr 8"], variant="PO"),
    "a short all-in does not reopen": phh(
        ["p3 cbr 10", "p1 cbr 12", "p2 cc", "p3 cbr 40"], starting_stacks=[12, 100, 100]
    ),
    "the call takes every chip": phh(["p3 cbr 100", "p1 cbr 100"]),
    "nobody has the chips": phh(["p3 cbr 9", "p1 f", "p2 cbr 50"], starting_stacks=[99, 99, 9]),
    "the street is flop, not preflop": phh([*LIMPS, *CHECKS]),
    "the street is preflop, not flop": phh(["p3 cc", BOARD[0], "p1 cc"]),
    "'p3 cc': the hand is over": phh([*STEAL, "p3 cc"]),
    "the betting is not over": phh([*HOLES, "p3 sm QsQh", "p3 f"]),
    "deals to the board after the hand is over": phh([*STEAL, BOARD[0]]),
    "end while p2 is still to act": phh(STEAL[:-1]),
    "needs all five cards": phh([*HOLES, *SHOVES, BOARD[0]]),
    "nobody's cards are known": phh([*SHOVES, *BOARD]),
    "As is in the deck twice": phh([*HOLES, *SHOVES, "d db As2c3c4c5c"]),
    "Ad is in the deck twice": phh(["d dh p1 AdAd", *HOLES[1:], *SHOVES, *BOARD, "p1 sm -"]),
    "the player was dealt AsAh": phh([*HOLES, *SHOVES, "p1 sm 2d2h"]),
    "a player gets 2 cards": phh(["d dh p1 AsAhAd"]),
    "dealt only once": phh([*HOLES, *SHOVES, *BOARD, "d db 4d"]),
    "the flop before it is not three cards": phh([*LIMPS, "d db 2c7d", "p1 cc"]),
    "'1x' are not cards": phh(["d db 1x"]),
    "the players are p1 to p3": phh(["p4 f"]),
    "'p3 cbr 6,5': that is not an action": phh(["p3 cbr 6,5"]),
    "6.505 is not a whole number of cents": phh(["p3 cbr 6.505"]),
    "min_bet: '2' is not a number": phh(min_bet="2"),
    "the minimum bet cannot be negative": phh(min_bet=-1),
    "Infinity is not a whole number": phh().replace("[100,", "[inf,"),
    "every player needs at least one chip": phh(starting_stacks=[0, 5, 5]),
    "antes must be a list with an amount for each": phh(antes=[0, 0]),
    "it lacks min_bet": phh(min_bet=None),
    "actions must be a list of strings": phh([1]),
    "'F7S' (fixed limit seven card stud)": phh(variant="F7S"),
    "it names no variant": phh(variant=None),
    "it is not valid TOML": phh() + "players = [\n",
    "but the file has [99, 99, 102]": phh(finishing_stacks=[99, 99, 102]),
    "100.5 is not a whole number": phh(TIE, finishing_stacks=[99, 100.5, 100]),
}


@pytest.mark.parametrize(("cause", "text"), FAULTS.items(), ids=FAULTS)
def test_a_faulty_hand_is_named_with_its_cause_and_the_others_go_on(play, cause, text):
    before, faulty, after = play(phhs(phh(), text, phh()))
    assert faulty.hand == 2
    assert cause in faulty.error
    assert before.finishing_stacks == after.finishing_stacks == (99, 98, 103)


def test_a_syntax_error_is_placed_by_its_line_in_the_whole_file(play):
    text = phhs(phh(), phh() + "oops\n")
    assert f"line {text.splitlines().index('oops') + 1}," in play(text)[1].error


def test_files_joined_end_to_end_give_every_hand(play):
    results = play(phhs(phh(), phh()) + phhs(phh()))
    assert [(each.hand, each.error) for each in results] == [(1, None), (2, None), (1, None)]


@pytest.mark.parametrize("text", [phh(), phhs(phh(), "broken\n", phh())], ids=["phh", "phhs"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, text):
    file = tmp_path / "hands"
    file.write_text(text)
    plain = list(read_histories(file))
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert list(read_histories(file)) == plain


@pytest.mark.parametrize(
    ("content", "cause"), [(b"# nothing\n", "no hands"), (phh().encode("utf-16"), "not UTF-8")]
)
def test_a_file_without_readable_hands_is_an_error(play, content, cause):
    (result,) = play(content)
    assert result.hand is None
    assert cause in result.error


def test_an_illegal_hand_is_called_off_and_its_players_get_their_chips_back(tmp_path):
    (tmp_path / "hand").write_text(phh(["p3 cbr 50", "p2 f"]))
    with Simulation(COMPONENTS) as simulation:
        (result,) = replay(simulation, read_histories(tmp_path / "hand"), name="run")
        assert result.finishing_stacks is None
        assert [each.available for each in simulation.states(Player).values()] == [100] * 3
        assert simulation.ref(Table, "run-1").state().seats == {}


def test_results_keep_file_order_though_short_hands_end_first(tmp_path, store):
    (tmp_path / "hands").write_text(phhs(phh(TIE), phh(), phh(variant="?"), phh(TIE), phh()))
    with Runtime(COMPONENTS, store=store) as runtime:
        results = list(replay(runtime, read_histories(tmp_path / "hands"), tables=2))
        story = list(runtime.events(correlation_id=results[0].correlation_id))
    assert [each.hand for each in results] == [1, 2, 3, 4, 5]
    assert {event.domain for event in story} == {"player", "table", "hand"}
    assert [event.type for event in story].count("HandEnded") == 1
