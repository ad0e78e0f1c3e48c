"""`Scenario` runs single turns of aggregates, sagas and process managers."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from sagacity import (
    Cancel,
    DefinitionError,
    EventRouter,
    Rejected,
    Schedule,
    Send,
    Start,
    UnstorableValue,
    UsageError,
)
from sagacity.domains import bank
from sagacity.domains.bank import Account, AccountOpened, Deposit, MoneySent, Withdraw, Withdrawn
from sagacity.testing import Scenario
from tests.testing import office, planted

TEN = Decimal(10)


def alice():
    return Scenario(Account, "alice").given(AccountOpened("Alice", TEN))


def test_each_turn_builds_on_the_events_before_it():
    scenario = alice().when(Withdraw(TEN)).then(Withdrawn(TEN))
    scenario.when(Withdraw(TEN)).then_rejected(code="insufficient_funds")
    assert (scenario.state.balance, scenario.state.next_sequence) == (0, 2)


def test_a_wrong_event_is_shown_as_a_diff():
    with pytest.raises(AssertionError) as failure:
        alice().when(Withdraw(Decimal(7))).then(Withdrawn(Decimal(8)))
    assert str(failure.value).splitlines() == [
        "account/alice did otherwise (- expected, + actual):",
        "- Withdrawn(amount=Decimal('8'))",
        "?                           ^",
        "+ Withdrawn(amount=Decimal('7'))",
        "?                           ^",
    ]


@pytest.mark.parametrize(
    ("amount", "expect", "shown"),
    [
        (11, lambda s: s.then(), "+ Rejected('insufficient funds', code='insufficient_funds')"),
        (1, lambda s: s.then(), "- (nothing)"),
        (1, lambda s: s.then_rejected(), "+ Withdrawn("),
        (11, lambda s: s.then_rejected(code="closed"), "code='closed'"),
        (11, lambda s: s.then_rejected(reason="no"), "- Rejected('no'"),
    ],
)
def test_any_other_outcome_than_the_expected_one_fails(amount, expect, shown):
    with pytest.raises(AssertionError) as failure:
        expect(alice().when(Withdraw(Decimal(amount))))
    assert shown in str(failure.value)


def test_a_saga_is_given_its_source_and_gives_commands():
    Scenario(bank.Transfer).when(MoneySent("bob", TEN)).then(Send(Account, "bob", Deposit(TEN)))
    Scenario(bank.Transfer).when(Withdrawn(TEN)).then()
    Scenario(bank.requested_transfer, "alice").when(
        bank.MoneyTransferRequested("t", "bob", TEN)
    ).then(Send(Account, "alice", bank.WithdrawHeld("t", TEN)), Send(Account, "bob", Deposit(TEN)))


def test_a_saga_sees_the_destinations_that_it_prepares():
    def top_up(event, destination):
        return Send(Account, event.to, Deposit(destination.balance), destination.next_sequence)

    saga = EventRouter("top-up", source=Account)
    saga.on(MoneySent, top_up, prepares=lambda event: (Account, event.to))
    scenario = Scenario(saga).given_other(Account, "bob", AccountOpened("Bob", Decimal(3)))
    scenario.when(MoneySent("bob", TEN)).then(Send(Account, "bob", Deposit(Decimal(3)), 1))


@pytest.mark.parametrize("id", [None, "run-1"])
def test_a_saga_starts_a_workflow(id):
    start = Start(office.order, office.Post(1, "in"), id)
    saga = EventRouter("starter", source=office.Desk).on(office.Posted, lambda event: start)
    Scenario(saga).when(office.Posted(1, "in")).then(start)


def test_a_command_can_come_from_a_saga():
    command = bank.WithdrawHeld("t", TEN)
    alice().when(command).then_rejected(code="not_held")
    alice().when(command, source=(Account, "alice")).then(bank.HeldWithdrawn("t", TEN))


def test_a_refusal_reaches_its_handler():
    alice().when_rejected(Send(Account, "bob", Deposit(TEN))).then(bank.Refunded(TEN))


def test_a_process_manager_records_its_own_events():
    scenario = Scenario(office.Tally, "in").given(office.Counted(1))
    scenario.when(office.Posted(2, "in"), source=(office.Desk, "a")).then(office.Counted(2))
    assert scenario.state.tokens == [1, 2]


def test_a_timer_matches_however_its_time_is_given():
    now = datetime(2031, 5, 1, tzinfo=UTC)
    scenario = Scenario(office.Desk, now=now).when(office.SetAlarm(1))
    scenario.then(Schedule("alarm", office.Ring(1), after=86_400))
    scenario.then(Schedule("alarm", office.Ring(1), at=now + office.DAY))
    with pytest.raises(AssertionError):
        scenario.then(Schedule("alarm", office.Ring(1), after=timedelta(hours=1)))
    scenario.when(office.SetAlarm(None)).then(Cancel("alarm"))


def test_the_runtimes_own_checks_apply():
    with pytest.raises(UnstorableValue, match="amount"):
        alice().when(Withdraw(1.5))
    paid = planted.Paid("bob", 1), planted.Paid("alice", 1)
    with pytest.raises(DefinitionError, match="changed state"):
        Scenario(planted.Meddling).given(*paid).when(planted.Pay("bob", 1))


def test_a_saga_cannot_refuse_an_event():
    def refuse(event):
        raise Rejected("no")

    with pytest.raises(Rejected):
        Scenario(EventRouter("no", source=Account).on(Withdrawn, refuse)).when(Withdrawn(TEN))


@pytest.mark.parametrize(
    ("misuse", "error", "text"),
    [
        (lambda: alice().then(), UsageError, "call when"),
        (lambda: alice().given(Withdraw(TEN)), TypeError, "Withdraw is not an event of account"),
        (lambda: alice().when(Withdrawn(TEN)), TypeError, "no handler for Withdrawn"),
        (lambda: Scenario(bank.Transfer).when(Withdraw(TEN)), TypeError, "not an event"),
        (lambda: Scenario(office.order), TypeError, "test it in a Simulation"),
        (lambda: Scenario(Withdraw), DefinitionError, "Withdraw"),
    ],
)
def test_a_misuse_is_named(misuse, error, text):
    with pytest.raises(error, match=text):
        misuse()
