"""Three processes make transfers and checkouts through kills, pauses and server restarts.

SAGACITY_FULL=1 makes it 50 kills, 10 pauses and 5 restarts.
"""

import os
import random
import signal
import time
from collections import Counter, defaultdict
from decimal import Decimal

import pytest

from sagacity import SagaState
from sagacity.domains import checkout
from sagacity.domains.bank import Account, OpenAccount
from tests.crash import postgres_clerk
from tests.crash.postgres_clerk import ACCOUNTS, CLAIM_TIME, PRODUCTS, open_runtime, task
from tests.forks import Fork
from tests.logbook import eventually

KILLS, PAUSES, RESTARTS = (50, 10, 5) if os.environ.get("SAGACITY_FULL") else (3, 1, 1)
OPENING, STOCK = Decimal(2_000), 10**6


class Clerk:
    """Controls one `postgres_clerk` process, and reads the answers that it has noted."""

    def __init__(self, store, folder, name):
        self._arguments = store, folder, name
        self._notes = folder / name
        self._notes.touch()
        self.start()

    def start(self):
        self.process = Fork(postgres_clerk.main, *self._arguments)

    def end(self):
        return self.process.end()

    def await_progress(self):
        before = self._notes.stat().st_size
        eventually(lambda: self._notes.stat().st_size > before + 300 or self.process.poll())
        assert self.process.poll() is None

    def answers(self):
        return dict(line.split() for line in self._notes.read_text().splitlines())


def torment(server, clerks):
    chance = random.Random(11)
    faults = ["kill"] * KILLS + ["pause"] * PAUSES + ["restart"] * RESTARTS
    chance.shuffle(faults)
    for fault in faults:
        victim = chance.choice(clerks)
        # Before a pause, wait until every clerk has started. A clerk that is still starting would
        # block if the paused clerk held the lock on the services' file.
        for clerk in clerks if fault == "pause" else [victim]:
            clerk.await_progress()
        # Strike at any moment of a batch, and not always just after its replies.
        time.sleep(chance.random() / 20)
        if fault == "kill":
            victim.process.kill()
            assert victim.end() == -signal.SIGKILL
            victim.start()
        elif fault == "pause":
            victim.process.send_signal(signal.SIGSTOP)
            time.sleep(CLAIM_TIME)
            for other in set(clerks) - {victim}:
                other.await_progress()
            victim.process.send_signal(signal.SIGCONT)
        else:
            server.restart()


def check_transfers(runtime, clerks):
    events, balances = defaultdict(list), dict.fromkeys(ACCOUNTS, OPENING)
    for event in runtime.events(domain="account"):
        if event.type != "AccountOpened":
            events[event.correlation_id].append(event)
    routes = defaultdict(list)
    for clerk in clerks:
        sequences = defaultdict(list)
        for id, answer in clerk.answers().items():
            if answer in ("started", "refused"):
                continue
            (source, command), (sent, *rest) = task(id), events.pop(id)
            assert (sent.type, sent.root, sent.position) == ("MoneySent", source, int(answer))
            is_lost = command.to == "nobody"
            expected = ["RejectionNotification", "Refunded"] if is_lost else ["Deposited"]
            assert [event.type for event in rest] == expected
            sequences[source].append(sent.sequence)
            routes[source, command.to].append((sent.sequence, rest[-1].sequence))
            balances[source] -= command.amount
            balances[source if is_lost else command.to] += command.amount
        assert all(each == sorted(each) for each in sequences.values()), "sent out of order"
    for pairs in routes.values():
        assert sorted(pairs) == sorted(pairs, key=lambda pair: pair[1]), "arrived out of order"
    assert not events
    assert {root: runtime.ref(Account, root).state().balance for root in ACCOUNTS} == balances
    return sum(map(len, routes.values()))


def check_checkouts(runtime, clerks, folder):
    orders = {id: task(id) for c in clerks for id, said in c.answers().items() if said == "started"}
    good = [id for id, order in orders.items() if (order.card, order.address) == ("good", "home")]
    assert {run.id: run.state for run in runtime.runs()} == {
        id: SagaState.COMPLETED if id in good else SagaState.FAILED for id in orders
    }
    for service in checkout.example_services(folder / "services.db").values():
        assert sorted(each.order_id for each in service.records() if not each.undone) == sorted(
            good
        )
    sold = Counter(orders[id].sku for id in good)
    for sku in PRODUCTS:
        assert runtime.ref(checkout.Inventory, sku).state().available == STOCK - sold[sku]
    return len(orders)


@pytest.mark.timeout(900)
def test_nothing_acknowledged_is_lost_doubled_or_reordered(postgres_server, tmp_path):
    store = postgres_server.store(lease=1)
    postgres_server.checkpoint()
    with open_runtime(store, tmp_path) as runtime:
        for root in ACCOUNTS:
            runtime.ref(Account, root).ask(OpenAccount(root, OPENING))
        for sku in PRODUCTS:
            runtime.ref(checkout.Inventory, sku).ask(checkout.Restock(STOCK))

    clerks = [Clerk(store, tmp_path, name) for name in ("ann", "bob", "cy")]
    try:
        torment(postgres_server, clerks)
        assert [clerk.end() for clerk in clerks] == [0, 0, 0]
    finally:
        for clerk in clerks:
            clerk.process.kill()

    with open_runtime(store, tmp_path) as runtime:
        runtime.drain(300)
        assert runtime.dead_letters.list() == []
        transfers = check_transfers(runtime, clerks)
        orders = check_checkouts(runtime, clerks, tmp_path)
    assert transfers > orders > 0
    print(f"{transfers} transfers, {orders} orders; {KILLS=} {PAUSES=} {RESTARTS=}")
