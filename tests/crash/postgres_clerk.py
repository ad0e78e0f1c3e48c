"""A process that makes transfers and checkouts in order, noting each answer, until stdin closes.

After a kill, the process starts again from the first task that has no answer.
"""

import os
import random
import sys
import threading
from collections import deque
from contextlib import suppress
from decimal import Decimal
from itertools import count
from pathlib import Path

from sagacity import Config, Rejected, Retry, Runtime, StoreUnavailable
from sagacity.domains import bank, checkout
from sagacity.domains.bank import Account, SendMoney
from tests.logbook import eventually

ACCOUNTS = [f"account-{number}" for number in range(12)]
PRODUCTS = [f"product-{number}" for number in range(5)]
IN_FLIGHT = 12
CLAIM_TIME = 1.5


def open_runtime(store, folder):
    # Allow so many attempts that no injected fault can change a task's planned outcome.
    return Runtime(
        [*bank.COMPONENTS, *checkout.COMPONENTS],
        store=store,
        services=checkout.example_services(Path(folder) / "services.db"),
        retry=Retry(attempts=100, delay=0.01, max_delay=0.5),
        config=Config(claim_time=CLAIM_TIME, max_crashes=100, outage_wait=600, snapshot_every=20),
    )


def open_if_the_server_is_up(store, folder):
    with suppress(StoreUnavailable):
        return open_runtime(store, folder)


def task(id):
    """Derive a task from its id: a checkout's order, or a transfer's account and command."""
    chance = random.Random(id)
    amount = Decimal(chance.randrange(1, 20_000)) / 100
    if chance.random() < 0.9:
        return chance.choice(ACCOUNTS), SendMoney(chance.choice([*ACCOUNTS, "nobody"]), amount)
    card = chance.choice(["good"] * 4 + [checkout.DECLINED_CARD])
    address = chance.choice(["home"] * 4 + [checkout.UNDELIVERABLE])
    return checkout.Order(chance.choice(PRODUCTS), 1, amount, card, address, "a@example.com")


def send(runtime, id):
    if isinstance(todo := task(id), checkout.Order):
        return runtime.start(checkout.checkout, todo, id=id, block=False)
    source, command = todo
    return runtime.ref(Account, source).ask(command, command_id=id, correlation_id=id, block=False)


def outcome(answer):
    try:
        return getattr(answer.get(), "position", "started")
    except Rejected:
        return "refused"


def main(store, folder, name):
    stop = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), stop.set()), daemon=True).start()
    path, flying = Path(folder) / name, deque()
    runtime = eventually(lambda: open_if_the_server_is_up(store, folder))
    with runtime, path.open("ab") as notes:

        def note():
            id, answer = flying.popleft()
            os.write(notes.fileno(), f"{id} {outcome(answer)}\n".encode())

        for number in count(len(path.read_text().splitlines())):
            flying.append((id := f"{name}-{number}", send(runtime, id)))
            if len(flying) == IN_FLIGHT:
                note()
                if stop.wait(0.01):
                    break
        while flying:
            note()
