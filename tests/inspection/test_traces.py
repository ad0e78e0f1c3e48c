"""A trace shows each command, event, timer and dead letter under its cause."""

from decimal import Decimal

import pytest

from sagacity import Rejected, Retry, Runtime
from sagacity.domains.bank import Account, Deposit, SendMoney, Withdraw
from sagacity.inspection import Inspector
from tests.inspection.shop import Order, Pad, Print, Remind, Reward, Write, purchase


def outline(inspector, correlation_id="c"):
    nodes = inspector.trace(correlation_id).nodes
    for node in nodes:
        assert node.depth == (0 if node.parent is None else nodes[node.parent].depth + 1)
    return [f"{'.' * n.depth}{n.kind} {n.type} {n.status}".removesuffix(" recorded") for n in nodes]


def test_a_refused_transfer_shows_its_attempt_its_reason_and_its_compensation(shop, inspector):
    shop.ref(Account, "alice").ask(SendMoney("nobody", Decimal(5)), correlation_id="c")
    shop.drain(10)
    assert outline(inspector) == [
        "command SendMoney accepted",
        ".event MoneySent",
        "..command Deposit rejected",
        "...compensation RejectionNotification accepted",
        "....event Refunded",
    ]
    refused = inspector.trace("c").nodes[2]
    assert (refused.issuer, refused.root) == ("saga-transfer", "nobody")
    assert (refused.code, refused.data) == ("no_such_account", {"amount": "5"})


def test_a_generated_correlation_id_finds_a_refusal_that_left_no_event(shop, inspector):
    asked = shop.ref(Account, "alice").ask(Withdraw(Decimal(500)), block=False)
    with pytest.raises(Rejected):
        asked.get()
    assert outline(inspector, asked.command_id) == ["command Withdraw rejected"]


def test_one_command_id_on_two_aggregates_makes_two_branches(shop, inspector):
    for name in ("alice", "bob"):
        shop.ref(Account, name).ask(Deposit(Decimal(1)), command_id="same", correlation_id="c")
    nodes = inspector.trace("c").nodes
    assert [(n.root, n.parent) for n in nodes] == [
        ("alice", None),
        ("alice", 0),
        ("bob", None),
        ("bob", 2),
    ]


def test_commands_of_one_batch_keep_their_order(shop, inspector):
    alice = shop.ref(Account, "alice")
    amounts = [1, 500, 2, 600, 3]
    for index, amount in enumerate(amounts):
        options = {"command_id": str(9 - index), "correlation_id": "c"}
        last = alice.ask(Withdraw(Decimal(amount)), block=False, **options)
    last.get()
    nodes = inspector.trace("c").nodes
    assert [int(n.data["amount"]) for n in nodes if n.kind == "command"] == amounts


def test_a_timer_is_pending_until_it_fires(shop, inspector):
    shop.ref(Pad, "later").ask(Remind(3600), correlation_id="c")
    assert outline(inspector) == ["command Remind accepted", ".timer Write pending"]
    shop.ref(Pad, "now").ask(Remind(0), correlation_id="d")
    shop.drain(10)
    assert outline(inspector, "d") == [
        "command Remind accepted",
        ".timer Write accepted",
        "..event Written",
    ]


def test_a_command_that_waits_for_a_retry_is_pending_only_in_its_own_correlation(store, fault):
    with Runtime(
        [Pad], store=store, retry=Retry(attempts=2, delay=3600, max_delay=3600)
    ) as runtime:
        pad = runtime.ref(Pad, "p")
        pad.tell(Print("x"), correlation_id="visit-1")
        pad.tell(Print("visit-1"), correlation_id="visit-10")
        assert outline(Inspector(runtime), "visit-1") == ["command Print pending"]


def test_a_dead_delivery_what_it_holds_up_and_its_replay_are_shown(shop, inspector, fault):
    for _ in range(2):
        shop.ref(Pad, "p").ask(Reward("bob"), correlation_id="c")
    shop.drain(10)
    deliveries = [n for n in inspector.trace("c").nodes if n.kind == "delivery"]
    assert [(n.depth, n.domain, n.status, n.reason) for n in deliveries] == [
        (2, "rewards", "dead", "OSError: the printer is jammed"),
        (2, "rewards", "pending", "held behind a dead letter"),
    ]
    fault.unlink()
    shop.dead_letters.replay(deliveries[0].letter_id)
    shop.drain(10)
    assert outline(inspector)[:5] == [
        "command Reward accepted",
        ".event Rewarded",
        "..verdict LetterReplayed replayed",
        "..command Deposit accepted",
        "...event Deposited",
    ]


def test_a_discarded_command_keeps_its_payload_and_its_error(shop, inspector, fault):
    shop.ref(Pad, "p").tell(Print("jam"), correlation_id="c")
    shop.drain(10)
    assert outline(inspector) == ["command Print dead"]
    shop.dead_letters.discard(correlation_id="c")
    shop.drain(10)
    command, verdict = inspector.trace("c").nodes
    assert (command.code, command.data) == ("discarded", {"text": "jam"})
    assert (verdict.status, verdict.parent, verdict.reason) == ("discarded", 0, "OSError: jam")


def test_a_run_lists_its_steps_with_the_commands_that_each_sent(shop, inspector):
    shop.start(purchase, Order("alice", in_stock=False), correlation_id="c").result(10)
    assert outline(inspector) == [
        "command Order accepted",
        ".step RunStarted",
        ".step StepStarted",
        "..command Withdraw accepted",
        "...event Withdrawn",
        "..step StepSucceeded",
        ".step StepStarted",
        "..step StepSucceeded",
        ".step StepStarted",
        "..step StepFailed",
        ".step RunCompensating",
        ".step CompensationSkipped",
        ".step CompensationSkipped",
        ".step CompensationStarted",
        "..command Deposit accepted",
        "...event Deposited",
        "..step CompensationSucceeded",
        ".step RunEnded",
    ]


def test_a_long_trace_says_that_it_is_cut_short(shop, inspector):
    for index in range(3):
        shop.ref(Pad, "p").ask(Write(index), correlation_id="c")
    cut, whole = inspector.trace("c", limit=2), inspector.trace("c", limit=3)
    assert (cut.truncated, len(cut.nodes)) == (True, 4)
    assert (whole.truncated, len(whole.nodes)) == (False, 6)
