"""Four processes make transfers on one store while they are killed and restarted.

SAGACITY_FULL=1 makes it 20,000 transfers and 50 kills.
"""

import os
import random
import signal
import time
from collections import Counter, defaultdict
from decimal import Decimal

import pytest

from sagacity import Runtime
from sagacity.domains.bank import COMPONENTS, Account, CloseAccount, OpenAccount
from tests.crash import bank_teller
from tests.forks import Fork

TRANSFERS, KILLS = (20_000, 50) if os.environ.get("SAGACITY_FULL") else (480, 4)
ACCOUNTS = [f"account-{number}" for number in range(20)]
OPENING = Decimal(500)


class Teller:
    """Drives one teller process. After a kill, it resends only the unacknowledged transfers."""

    def __init__(self, store, in_flight, answers):
        self._arguments, self._answers = [store, in_flight], answers
        self.unanswered = {}
        self.start()

    def start(self):
        self.process = Fork(bank_teller.main, *self._arguments)
        self.send(dict(self.unanswered))

    def send(self, transfers):
        self.unanswered |= transfers
        self.process.stdin.writelines(f"{id} {' '.join(each)}\n" for id, each in transfers.items())
        self.process.stdin.flush()

    def listen(self, until_left=-1):
        while len(self.unanswered) > until_left and (line := self.process.stdout.readline()):
            id, outcome = line.split()
            del self.unanswered[id]
            self._answers[id] = outcome

    def end(self):
        self.process.stdin.close()
        self.listen()
        return self.process.end()


def make_transfers(store, in_flight, plan, chance):
    """Return the answers by id, and how many transfers the kills left in doubt."""
    answers, in_doubt, waiting = {}, 0, iter(plan)
    share = TRANSFERS // KILLS // 4
    tellers = [Teller(store, in_flight, answers) for _ in range(4)]
    try:
        for kill in range(KILLS):
            victim = tellers[kill % 4]
            victim.listen(until_left=0)
            for teller in tellers:
                teller.send({id: plan[id] for _, id in zip(range(share), waiting, strict=False)})
            victim.listen(until_left=chance.randrange(share // 2, share))
            # Kill at any moment of a batch, and not always just after its replies.
            time.sleep(chance.random() / 200)
            victim.process.kill()
            assert victim.end() == -signal.SIGKILL
            in_doubt += len(victim.unanswered)
            victim.start()
        assert [teller.end() for teller in tellers] == [0] * 4
    finally:
        for teller in tellers:
            teller.process.kill()
    return answers, in_doubt


@pytest.mark.timeout(600)
@pytest.mark.parametrize("in_flight", [1, 8], ids=["lone", "batches"])
def test_every_acknowledged_transfer_takes_effect_once_and_the_total_is_unchanged(store, in_flight):
    chance = random.Random(7)
    plan = {
        str(id): (
            chance.choice(ACCOUNTS),
            chance.choice([*ACCOUNTS, "closed"]),
            str(Decimal(chance.randrange(1, 20_000)) / 100),
        )
        for id in range(TRANSFERS)
    }
    with Runtime(COMPONENTS, store=store) as runtime:
        for root in ACCOUNTS:
            runtime.ref(Account, root).ask(OpenAccount(root, OPENING))
        runtime.ref(Account, "closed").ask(OpenAccount("closed"))
        runtime.ref(Account, "closed").ask(CloseAccount())

    answers, in_doubt = make_transfers(store, in_flight, plan, chance)

    with Runtime(COMPONENTS, store=store) as runtime:
        runtime.drain(60)
        assert [letter.error for letter in runtime.dead_letters.list()] == []
        states = {root: runtime.ref(Account, root).state() for root in ACCOUNTS}
        events = defaultdict(list)
        for event in runtime.events():
            events[event.correlation_id].append(event)

    assert answers.keys() == plan.keys()
    assert in_doubt, "no kill interrupted a transfer"
    balances = dict.fromkeys(ACCOUNTS, OPENING)
    for id, (source, to, amount) in plan.items():
        if answers[id] == "refused":
            assert events[id] == []
            continue
        assert events[id][0].position == int(answers[id])
        expected = ["MoneySent"] if int(id) % 2 else ["MoneyTransferRequested", "HeldWithdrawn"]
        expected += ["RejectionNotification", "Refunded"] if to == "closed" else ["Deposited"]
        assert Counter(event.type for event in events[id]) == Counter(expected)
        balances[source] -= Decimal(amount)
        balances[source if to == "closed" else to] += Decimal(amount)
    assert {root: state.balance for root, state in states.items()} == balances
    assert sum(state.balance for state in states.values()) == OPENING * len(ACCOUNTS)
    assert all(state.held == 0 <= state.balance for state in states.values())
    refused = sum(outcome == "refused" for outcome in answers.values())
    assert 0 < refused < TRANSFERS / 2
    print(f"{TRANSFERS} transfers, {refused} refused, {KILLS} kills, {in_doubt} resent")
