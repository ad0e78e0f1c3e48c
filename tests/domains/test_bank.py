"""The example bank: both kinds of transfer move money exactly once, or refund it."""

import random
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from uuid import uuid4

import pytest

from sagacity import CommandIdConflict, Rejected
from sagacity.domains.bank import (
    COMPONENTS,
    Account,
    AccountOpened,
    CloseAccount,
    Deposit,
    OpenAccount,
    RequestMoneyTransfer,
    SendMoney,
    Withdraw,
    WithdrawHeld,
)
from sagacity.testing import Scenario
from tests.logbook import PATIENCE, running


def request(to, amount):
    return RequestMoneyTransfer(uuid4().hex, to, amount)


both_transfers = pytest.mark.parametrize("transfer", [SendMoney, request])


@pytest.fixture
def store(sqlite_store):
    return sqlite_store


@pytest.fixture
def bank(store):
    with running(store, *COMPONENTS) as runtime:
        for root, balance in ("alice", 200), ("bob", 50), ("closed", 0):
            runtime.ref(Account, root).ask(OpenAccount(root, Decimal(balance)))
        runtime.ref(Account, "closed").ask(CloseAccount())
        yield runtime
        assert runtime.dead_letters.list() == []


def settled(bank):
    bank.drain(PATIENCE)
    states = [bank.ref(Account, root).state() for root in ("alice", "bob")]
    assert [state.held for state in states] == [0, 0]
    return [state.balance for state in states]


def code_of(bank, command, root="alice"):
    try:
        bank.ref(Account, root).ask(command)
    except Rejected as refusal:
        return refusal.code
    return "accepted"


@both_transfers
def test_a_transfer_moves_the_money(bank, transfer):
    bank.ref(Account, "alice").ask(transfer("bob", Decimal(75)))
    assert settled(bank) == [125, 125]


@both_transfers
def test_a_transfer_beyond_the_balance_is_refused_before_anything_is_sent(bank, transfer):
    events = list(bank.events())
    assert code_of(bank, transfer("bob", Decimal("200.01"))) == "insufficient_funds"
    assert settled(bank) == [200, 50]
    assert list(bank.events()) == events


@both_transfers
def test_a_transfer_to_a_closed_or_unknown_account_is_refunded(bank, transfer):
    for to in "closed", "nobody":
        bank.ref(Account, "alice").ask(transfer(to, Decimal(75)))
    assert settled(bank) == [200, 50]
    codes = {event.data.code for event in bank.events(type="RejectionNotification")}
    assert codes == {"account_closed", "no_such_account"}


@both_transfers
def test_a_transfer_to_oneself_changes_nothing(bank, transfer):
    bank.ref(Account, "alice").ask(transfer("alice", Decimal(200)))
    assert settled(bank) == [200, 50]


@both_transfers
def test_money_under_way_is_settled_though_its_account_closes(bank, transfer):
    alice = bank.ref(Account, "alice")
    alice.ask(transfer("bob", Decimal(10)), block=False)
    alice.ask(transfer("closed", Decimal(20)), block=False)
    alice.ask(CloseAccount())
    assert settled(bank) == [190, 60]


def test_a_request_is_keyed_by_its_transfer_id(bank):
    alice, command = bank.ref(Account, "alice"), RequestMoneyTransfer("t1", "bob", Decimal(75))
    assert alice.ask(command) == alice.ask(command)
    alice.tell(command)
    with pytest.raises(CommandIdConflict):
        alice.ask(RequestMoneyTransfer("t1", "bob", Decimal(1)))
    assert settled(bank) == [125, 125]


def test_held_money_cannot_be_spent_again(store):
    with running(store, *COMPONENTS, background=False) as bank:
        bank.ref(Account, "alice").ask(OpenAccount("Alice", Decimal(200)))
        assert code_of(bank, request("bob", Decimal(150))) == "accepted"
        for command in request("bob", 51), SendMoney("bob", 51), Withdraw(51):
            assert code_of(bank, command) == "insufficient_funds"
        assert code_of(bank, WithdrawHeld("t1", Decimal(150))) == "not_held"
        assert code_of(bank, Withdraw(50)) == "accepted"


def test_of_transfers_that_race_for_the_same_money_one_wins(bank, store):
    with running(store, *COMPONENTS) as other, ThreadPoolExecutor(4) as pool:
        commands = [kind("bob", Decimal(150)) for kind in (request, request, SendMoney, SendMoney)]
        codes = sorted(pool.map(code_of, [bank, other] * 2, commands))
    assert codes == ["accepted"] + ["insufficient_funds"] * 3
    assert settled(bank) == [50, 200]


def test_transfers_in_every_direction_never_overdraw_or_create_money(bank, store):
    def spend(runtime, seed):
        chance = random.Random(seed)
        for _ in range(20):
            to, amount = chance.choice(["alice", "bob", "closed"]), chance.randrange(1, 150)
            transfer = chance.choice([SendMoney, request])(to, Decimal(amount))
            code_of(runtime, transfer, chance.choice(["alice", "bob"]))

    with running(store, *COMPONENTS) as other, ThreadPoolExecutor(4) as pool:
        list(pool.map(spend, [bank, other] * 2, range(4)))
    assert sum(settled(bank)) == 250
    for account in bank.ref(Account, "alice"), bank.ref(Account, "bob"):
        history = map(account.state, range(account.state().next_sequence))
        assert all(0 <= state.held <= state.balance for state in history)


def test_what_is_no_amount_of_money_is_refused(bank):
    for text in "0", "-1", "0.001", "1.005", "NaN", "sNaN", "Infinity", "1E+400", "1E-400":
        amount = Decimal(text)
        for command in Deposit(amount), Withdraw(amount), SendMoney("bob", amount):
            assert code_of(bank, command) == "invalid_amount"
        if amount.is_nan() or amount:
            assert code_of(bank, OpenAccount("New", amount), "new") == "invalid_amount"
    assert settled(bank) == [200, 50]


@both_transfers
def test_a_recipient_that_could_not_be_addressed_is_refused(bank, transfer):
    for to in "", "a\0b", "x" * 600:
        assert code_of(bank, transfer(to, Decimal(1))) == "no_such_account"


def test_an_account_opens_once(bank):
    for root in "alice", "closed":
        assert code_of(bank, OpenAccount("Again", Decimal(1)), root) == "account_exists"


def test_a_transfer_id_moves_money_once_under_any_command_id():
    request = RequestMoneyTransfer("t1", "b", Decimal(75))
    account = Scenario(Account).given(AccountOpened("Ann", Decimal(200))).when(request)
    account.when(request).then_rejected(code="transfer_exists")
