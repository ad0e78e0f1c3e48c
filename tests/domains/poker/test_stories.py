"""The step definitions of the Gherkin stories in `features/`."""

import pytest
from pytest_bdd import given, scenarios, then, when
from pytest_bdd.parsers import parse

from sagacity import Send
from sagacity.domains import poker
from sagacity.domains.poker import Hand, Player, Rules, Table
from sagacity.domains.poker.flows import PlayerTable, TableHand
from sagacity.domains.poker.hand_messages import DealCards
from sagacity.domains.poker.player import FundsDeposited, FundsReleased, FundsReserved
from sagacity.domains.poker.table import HandStarted, JoinTable, PlayerJoined, TableOpened
from sagacity.testing import Scenario, Simulation

scenarios("features")

DECK = "AsAh" + "7c2d" + "KdQc9s5h3c"  # The first hand's big blind gets the aces.
DEAL = Rules(), ("ben", "ann"), (80, 100), DECK
SEATED = TableOpened(Rules()), PlayerJoined("ann", 0, 100), PlayerJoined("ben", 1, 80)


@pytest.fixture
def room():
    with Simulation(poker.COMPONENTS) as simulation:
        yield simulation
        assert simulation.dead_letters.list() == []


def send(room, kind, root, command):
    room.ref(kind, root).ask(command, correlation_id=f"visit-{root}")
    room.drain()


def hand_of(room):
    return room.ref(Table, "main").state().hand


@when(
    parse("the saga hears that {player} reserved {chips:d} chips for {table}"),
    target_fixture="turn",
)
def hears_reserved(player, chips, table):
    return Scenario(PlayerTable, player).when(FundsReserved(table, chips))


@then(parse("it asks {table} to seat {player} with {chips:d} chips"))
def asks_for_seat(turn, table, player, chips):
    turn.then(Send(Table, table, JoinTable(player, chips)))


@given("ann's history has 100 chips reserved for main and 50 for side", target_fixture="turn")
def two_reservations():
    history = FundsDeposited(500), FundsReserved("main", 100), FundsReserved("side", 50)
    return Scenario(Player, "ann").given(*history)


@when("she hears that main refused her")
def seat_refused(turn):
    turn.when_rejected(Send(Table, "main", JoinTable("ann", 100)), reason="the table is full")


@then("only the 100 chips for main are released")
def released(turn):
    turn.then(FundsReleased("main", 100, "the table is full"))
    assert (turn.state.available, turn.state.reservations) == (450, {"side": 50})


@when(parse("the saga hears that {table} started the hand {hand}"), target_fixture="turn")
def hears_started(table, hand):
    return Scenario(TableHand, table).given(*SEATED).when(HandStarted(hand, 0, *DEAL))


@then(parse("it tells {hand} to deal for {table}"))
def tells_to_deal(turn, hand, table):
    turn.then(Send(Hand, hand, DealCards(table, *DEAL)))


@given("main's history has a hand started", target_fixture="turn")
def started_table():
    return Scenario(Table, "main").given(*SEATED, HandStarted("main-1", 0, *DEAL))


@when("it hears that the deal was refused")
def deal_refused(turn):
    turn.when_rejected(Send(Hand, "main-1", DealCards("main", *DEAL)), code="discarded")


@then("its players have their stacks again")
def stacks_back(turn):
    assert (turn.state.hand, turn.state.stacks) == (None, {"ann": 100, "ben": 80})


@given(parse("a table with {seats:d} seats"))
def open_table(room, seats):
    send(room, Table, "main", poker.OpenTable(Rules(seats=seats)))


@given(parse("{first} and {second} are seated with {chips:d} chips each"))
def seated(room, first, second, chips):
    for player in (first, second):
        buys_in(room, player, chips, chips)


@when(parse("{player} buys in for {chips:d} of {funds:d} chips"))
def buys_in(room, player, chips, funds):
    send(room, Player, player, poker.DepositFunds(funds))
    send(room, Player, player, poker.ReserveFunds("main", chips))


@when("a hand starts")
def hand_starts(room):
    send(room, Table, "main", poker.StartHand(DECK))


@when(parse("{player} folds"))
def folds(room, player):
    send(room, Hand, hand_of(room), poker.Fold(player))


@when(parse("{player} checks or calls"))
def calls(room, player):
    send(room, Hand, hand_of(room), poker.CheckOrCall(player))


@when(parse("{player} raises to {amount:d}"))
def raises(room, player, amount):
    send(room, Hand, hand_of(room), poker.RaiseTo(player, amount))


@when(parse("{player} leaves"))
def leaves(room, player):
    send(room, Table, "main", poker.LeaveTable(player))


@when(parse("{seconds:d} seconds pass"))
def time_passes(room, seconds):
    room.advance(seconds)
    room.drain()


@when("the process crashes")
def crashes(room):
    room.crash()


@then(parse("the table holds {chips:d} chips for {player}"))
def table_holds(room, player, chips):
    assert room.ref(Table, "main").state().stacks[player] == chips


@then(parse("{player} has {available:d} chips available and {reserved:d} reserved"))
def has_funds(room, player, available, reserved):
    state = room.ref(Player, player).state()
    assert (state.available, state.bankroll) == (available, available + reserved)


@then(parse("the visit of {player} reads {types}"))
def visit_reads(room, player, types):
    story = room.events(correlation_id=f"visit-{player}")
    assert [event.type for event in story] == types.split(", ")


@then(parse("the board has {cards:d} cards"))
def board_has(room, cards):
    assert room.ref(Hand, hand_of(room)).state().board == DECK[8:][: 2 * cards]


@then(parse("it is the turn of {player}"))
def turn_of(room, player):
    assert room.ref(Hand, hand_of(room)).state().to_act == player
