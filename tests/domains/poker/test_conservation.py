"""Chips are neither made nor lost, whatever the order of turns and whatever crashes."""

from contextlib import suppress
from random import Random

from hypothesis import given
from hypothesis import strategies as st

from sagacity import Rejected
from sagacity.domains import poker
from sagacity.domains.poker import Hand, Player, Rules, Table
from sagacity.testing import Simulation, schedules
from tests.testing.search import quick

PLAYERS = ("ann", "ben", "cy", "di")
TABLES = {"holdem": Rules(seats=3, antes=(1, 1, 1)), "omaha": Rules(poker.OMAHA, seats=2)}
FUNDS = 100


def chips(room):
    """Count every chip in the room. Call this only when no saga's command is in flight."""
    hands = [hand.betting for hand in room.states(Hand).values() if hand.phase != "over"]
    return (
        sum(player.available for player in room.states(Player).values())
        + sum(sum(table.stacks.values()) for table in room.states(Table).values())
        + sum(sum(betting.stacks) + betting.pot for betting in hands)
    )


def hands_hold_their_chips(room):
    for hand in room.states(Hand).values():
        assert sum(hand.betting.stacks) + hand.betting.pot == sum(hand.starting_stacks)
        assert min(hand.betting.stacks) >= 0


def next_commands(room, rng):
    """Yield a buy-in, a departure and a move for each table. Some will be refused."""
    for name, table in room.states(Table).items():
        yield Player, rng.choice(PLAYERS), poker.ReserveFunds(name, rng.randint(1, 40))
        yield Table, name, poker.LeaveTable(rng.choice(PLAYERS))
        if table.hand is None:
            yield Table, name, poker.StartHand(poker.shuffled_deck(rng))
            continue
        hand = room.states(Hand)[table.hand]
        if player := hand.to_act:
            call, bet = poker.CheckOrCall(player), poker.RaiseTo(player, rng.randint(4, 12))
            yield Hand, table.hand, rng.choice([call, call, call, bet, bet, poker.Fold(player)])
        for player in hand.to_show:
            yield Hand, table.hand, rng.choice([poker.ShowCards, poker.MuckCards])(player)


def play_an_evening(room, rng):
    room.invariant(lambda: hands_hold_their_chips(room))
    for player in PLAYERS:
        room.ref(Player, player).ask(poker.DepositFunds(FUNDS))
    for name, rules in TABLES.items():
        room.ref(Table, name).ask(poker.OpenTable(rules))
        for player in PLAYERS:
            room.ref(Player, player).ask(poker.ReserveFunds(name, rng.randint(1, 40)))
    for _ in range(10):
        room.drain()
        assert chips(room) == FUNDS * len(PLAYERS)
        commands = list(next_commands(room, rng))
        sent = [room.ref(kind, root).ask(command, block=False) for kind, root, command in commands]
        if rng.random() < 0.2:
            room.advance(30)
        for each in sent:
            with suppress(Rejected):
                each.get()
            if rng.random() < 0.1:
                room.crash()
    room.advance(600)  # The clock ends the hands that are still open.
    room.drain()
    for name, table in room.states(Table).items():
        for player in table.seats:
            room.ref(Table, name).ask(poker.LeaveTable(player))
    room.drain()


@quick(8)
@given(schedule=schedules(), seed=st.integers(0, 10**6))
def test_chips_are_conserved_across_players_tables_and_pots(schedule, seed):
    with Simulation(poker.COMPONENTS, schedule) as room:
        play_an_evening(room, Random(seed))
        players = room.states(Player).values()
        assert sum(player.available for player in players) == FUNDS * len(PLAYERS)
        assert not any(player.reservations for player in players)
        assert room.dead_letters.list() == []


def test_an_evening_with_seeded_shuffles_repeats_exactly():
    def journal():
        with Simulation(poker.COMPONENTS) as room:
            play_an_evening(room, Random(3))
            return list(room.events())

    first = journal()
    assert first == journal()
    assert {"PotAwarded", "BoardDealt", "FundsReleased"} <= {event.type for event in first}
