"""Make the transfers named on standard input, and report each answer on standard output.

The arguments are the store, and how many transfers to have in flight.
"""

import os
import sys
import threading
from decimal import Decimal
from functools import partial

from sagacity import Config, Rejected, Runtime
from sagacity.domains.bank import COMPONENTS, Account, RequestMoneyTransfer, SendMoney


def main(store, in_flight):
    window = threading.Semaphore(in_flight)

    def report(id, answer):
        try:
            outcome = answer.get().position
        except Rejected:
            outcome = "refused"
        except Exception as error:
            outcome = type(error).__name__
        os.write(1, f"{id} {outcome}\n".encode())
        window.release()

    with Runtime(COMPONENTS, store=store, config=Config(snapshot_every=20)) as runtime:
        for line in sys.stdin:
            id, source, to, amount = line.split()
            if int(id) % 2:
                command, command_id = SendMoney(to, Decimal(amount)), id
            else:
                command, command_id = RequestMoneyTransfer(id, to, Decimal(amount)), None
            window.acquire()
            answer = runtime.ref(Account, source).ask(
                command, command_id=command_id, correlation_id=id, block=False
            )
            answer.when_done(partial(report, id, answer))
        for _ in range(in_flight):
            window.acquire()
