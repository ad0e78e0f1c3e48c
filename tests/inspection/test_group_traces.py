"""A trace marks the commands of an `ask_all`, and keeps what each caused under it."""

from decimal import Decimal

import pytest

from sagacity import Rejected, RunContext, StepContext, workflow
from sagacity.domains.bank import Account, Deposit, RequestMoneyTransfer, SendMoney, Withdraw
from sagacity.inspection import Inspector
from sagacity.testing import Simulation
from tests.inspection.shop import COMPONENTS, Pad, Remind, Reward, open_accounts

ONE = Decimal(1)


def outline(inspector):
    return [
        f"{'.' * n.depth}{n.kind} {n.type} {n.root} {n.status} {n.group or ''}".strip().replace(
            " recorded", ""
        )
        for n in inspector.trace("c").nodes
    ]


def test_events_timers_and_sagas_hang_under_their_own_command_of_a_group(shop, inspector):
    alice, a, b = shop.ref(Account, "alice"), shop.ref(Pad, "a"), shop.ref(Pad, "b")
    commands = [(a, Reward("bob")), (alice, SendMoney("bob", ONE)), (alice, Deposit(ONE))]
    shop.ask_all([*commands, (b, Remind(0))], command_id="g", correlation_id="c")
    shop.drain(10)
    assert outline(inspector) == [
        "command Reward a accepted g",
        ".event Rewarded a",
        "..command Deposit bob accepted",
        "...event Deposited bob",
        "command SendMoney alice accepted g",
        ".event MoneySent alice",
        "..command Deposit bob accepted",
        "...event Deposited bob",
        "command Deposit alice accepted g",
        ".event Deposited alice",
        "command Remind b accepted g",
        ".timer Write b accepted",
        "..event Written b",
    ]


def test_only_the_refused_command_of_a_group_is_shown_as_refused(shop, inspector):
    alice, bob = shop.ref(Account, "alice"), shop.ref(Account, "bob")
    with_own_id = RequestMoneyTransfer("t", "bob", ONE)
    commands = [(alice, Deposit(ONE)), (alice, with_own_id), (bob, Withdraw(Decimal(500)))]
    with pytest.raises(Rejected):
        shop.ask_all(commands, command_id="g", correlation_id="c")
    assert outline(inspector) == [
        "command Withdraw bob rejected g",
        "command Deposit alice dropped g",
        "command RequestMoneyTransfer alice dropped g",
    ]


def test_separate_commands_with_one_id_are_no_group(shop, inspector):
    for root in "alice", "bob":
        shop.ref(Account, root).ask(Deposit(ONE), command_id="same", correlation_id="c")
    assert {node.group for node in inspector.trace("c").nodes} == {None}


def test_a_steps_groups_hang_under_the_step_and_are_told_apart():
    def pay(ctx: StepContext) -> None:
        for amount in ONE, Decimal(500):
            ctx.ask_all([(Account, "bob", Deposit(amount)), (Account, "alice", Withdraw(amount))])

    @workflow("payroll")
    async def payroll(run: RunContext, _: None) -> None:
        await run.step(pay)

    with Simulation([*COMPONENTS, payroll]) as sim:
        open_accounts(sim, "alice", "bob")
        sim.start(payroll, None, correlation_id="c").result()
        nodes = Inspector(sim).trace("c").nodes

    members = [node for node in nodes if node.group]
    assert {(node.kind, nodes[node.parent].type) for node in members} == {
        ("command", "StepStarted")
    }
    assert [node.status for node in members] == ["accepted", "accepted", "rejected", "dropped"]
    assert members[0].group == members[1].group != members[2].group == members[3].group
