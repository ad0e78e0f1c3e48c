"""The card room refuses what is against the rules, and recovers from its sagas' refusals."""

import re
from random import Random, SystemRandom

import pytest

from sagacity import Rejected, Send
from sagacity.domains import poker
from sagacity.domains.poker import Hand, Player, Rules, Table, shuffled_deck
from sagacity.domains.poker.flows import HandFlow
from sagacity.domains.poker.hand_messages import DealBoard, DealCards, TimeOut
from sagacity.domains.poker.player import CashOut
from sagacity.domains.poker.table import JoinTable, SettleHand
from sagacity.testing import Scenario, Simulation

DECK = shuffled_deck(Random(1))


@pytest.fixture
def room():
    """ann and ben are in a hand at main, with ann to act. cy has chips and no seat."""
    with Simulation(poker.COMPONENTS) as room:
        room.ref(Table, "main").ask(poker.OpenTable(Rules(seats=3, min_buy_in=40, max_buy_in=200)))
        room.ref(Table, "empty").ask(poker.OpenTable(Rules()))
        for player in ("ann", "ben", "cy"):
            room.ref(Player, player).ask(poker.DepositFunds(500))
        for player in ("ann", "ben"):
            room.ref(Player, player).ask(poker.ReserveFunds("main", 100))
            room.drain()
        room.ref(Table, "main").ask(poker.StartHand(DECK))
        room.drain()
        yield room


@pytest.mark.parametrize(
    ("kind", "root", "command", "code"),
    [
        (Player, "ann", poker.DepositFunds(0), "invalid_amount"),
        (Player, "ann", poker.WithdrawFunds(401), "insufficient_funds"),
        (Player, "ann", poker.ReserveFunds("empty", 401), "insufficient_funds"),
        (Player, "ann", poker.ReserveFunds("main", 50), "already_reserved"),
        (Player, "ann", poker.ReserveFunds("", 50), "invalid_table"),
        (Player, "ann", CashOut("main", 10**6), "sagas_only"),
        (Table, "main", JoinTable("cy", 100), "sagas_only"),
        (Table, "main", SettleHand("main-1", {"ann": 10**6}), "sagas_only"),
        (Table, "main", poker.OpenTable(Rules()), "table_exists"),
        (Table, "new", poker.OpenTable(Rules(variant="stud")), "invalid_rules"),
        (Table, "main", poker.LeaveTable("ann"), "hand_in_progress"),
        (Table, "main", poker.LeaveTable("cy"), "not_seated"),
        (Table, "main", poker.StartHand(DECK), "hand_in_progress"),
        (Table, "empty", poker.StartHand(DECK), "too_few_players"),
        (Hand, "main-2", DealCards("main", Rules(), ("a", "b"), (9, 9), DECK), "sagas_only"),
        (Hand, "main-2", poker.Fold("ann"), "wrong_phase"),
        (Hand, "main-1", poker.Fold("cy"), "out_of_turn"),
        (Hand, "main-1", poker.RaiseTo("ann", -5), "raise_too_small"),
        (Hand, "main-1", DealBoard(), "wrong_phase"),
        (Hand, "main-1", poker.Check("ann"), "cannot_check"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_command_against_the_rules_is_refused(room, kind, root, command, code):
    with pytest.raises(Rejected) as refusal:
        room.ref(kind, root).ask(command)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("reserve", "reason"),
    [
        (poker.ReserveFunds("nowhere", 100), "the table is not open"),
        (poker.ReserveFunds("main", 39), "the buy-in is from 40 to 200"),
        (poker.ReserveFunds("main", 100, seat=1), "seat 1 is not free"),
        (poker.ReserveFunds("main", 100, seat=3), "seat 3 is not free"),
    ],
)
def test_a_refused_join_releases_the_funds(room, reserve, reason):
    room.ref(Player, "cy").ask(reserve)
    room.drain()
    assert [event.data.reason for event in room.events(type="FundsReleased")] == [reason]
    assert room.ref(Player, "cy").state().available == 500


def test_a_timeout_that_loses_the_race_with_a_move_does_nothing(room):
    hand = room.ref(Hand, "main-1")
    turn = hand.state().turn
    hand.ask(poker.CheckOrCall("ann"))
    assert hand.ask(TimeOut(turn)).events == []


def test_a_slow_player_who_owes_nothing_checks_and_the_hand_is_one_story(room):
    hand = room.ref(Hand, "main-1")
    poker.move(hand, poker.CheckOrCall("ann"))
    room.advance(30)
    assert (hand.state().street, hand.state().to_act) == ("flop", "ben")
    poker.move(hand, poker.Check("ben"))
    room.advance(300)

    events = list(room.events(domain=Hand))
    assert len({event.correlation_id for event in events}) == 1
    (award,) = [event.data for event in events if event.type == "PotAwarded"]
    assert sum(award.shares.values()) == 4
    assert re.fullmatch(r"[A-Z][a-z ]+: (\w[cdhs]){5}", award.hand)


def test_the_least_raise_is_by_default_the_big_blind(room):
    deal = DealCards("main", Rules(blinds=(5, 10)), ("ann", "ben"), (100, 100), DECK)
    hand = Scenario(Hand).when(deal, source=(Table, "main"))
    hand.when(poker.RaiseTo("ben", 19)).then_rejected(reason="the smallest bet or raise is to 20")


@pytest.mark.parametrize(
    ("players", "stacks", "deck", "code"),
    [
        (("ann",), (9,), DECK, "too_few_players"),
        (("ann", "ann"), (9, 9), DECK, "invalid_players"),
        (("ann", "ben"), (9,), DECK, "invalid_players"),
        (("ann", "ben"), (9, 9), DECK[:8], "invalid_deck"),
    ],
)
def test_a_deal_that_cannot_be_played_is_refused(players, stacks, deck, code):
    deal = DealCards("main", Rules(), players, stacks, deck)
    Scenario(Hand).when(deal, source=(Table, "main")).then_rejected(code=code)


def test_a_hand_is_called_off_when_its_dealers_command_is_discarded():
    flow, deal = Scenario(HandFlow, "main-1"), Send(Hand, "main-1", DealBoard())
    flow.when_rejected(deal, code="wrong_phase").then()
    flow.when_rejected(deal, code="discarded", reason="dropped")
    flow.then(Send(Hand, "main-1", poker.CallOffHand("dropped")))


def test_a_restart_keeps_the_cards_that_were_dealt(room):
    room.crash()
    hand = room.ref(Hand, "main-1").state()
    assert "".join(hand.holes) + hand.to_come == DECK[:18]


def test_a_shuffle_draws_on_the_systems_secure_source(monkeypatch):
    assert shuffled_deck() != shuffled_deck()
    monkeypatch.setattr(SystemRandom, "getrandbits", Random(1).getrandbits)
    assert shuffled_deck() == DECK
