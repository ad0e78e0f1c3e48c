"""Runs one payout on each store, and kills it with SIGKILL at a later commit each time.

The program stops at the first payout that finishes before its kill. Each process to be killed is a
fork, which starts much faster than a new interpreter. The stores that were used are printed.
"""

import contextlib
import itertools
import multiprocessing
import signal
import sys
import threading

import pytest

from sagacity import Config, Rejected, Retry, Runtime, step
from sagacity.domains import payout
from sagacity.domains.bank import Account, OpenAccount
from tests.domains.marketplace import FUNDS, FakeProvider, batch_of
from tests.logbook import break_commits

BATCHES = {"paid": batch_of(3), "undone": batch_of(3, unknown=2), "expired": batch_of(3)}


def opened(store, provider):
    config = Config(claim_time=0.3, late_result_wait=0.01, poll_interval=0.01)
    options = {"services": {"provider": provider}, "retry": Retry(50, 0), "config": config}
    return Runtime(payout.COMPONENTS, store=store, **options)


def pay(runtime, story):
    """Run a payout to its end. Every call has an id, so this can be repeated after a crash."""
    runtime.ref(Account, "market").ask(OpenAccount("Market", FUNDS), command_id="open")
    run = runtime.start(payout.payout, BATCHES[story], id="p")
    if story != "expired":
        with contextlib.suppress(Rejected):
            run.send(payout.Approved("cfo"), command_id="click")
    return run.result(60)


def hurry(monkeypatch, story):
    """Shorten the payout's waits of days, and the timeout of a step whose process was killed."""
    monkeypatch.setitem(step.__kwdefaults__, "timeout", 2)
    if story == "expired":
        monkeypatch.setattr(payout, "timedelta", lambda days: days / 100)


def victim(store, records, story, fatal):
    commits = itertools.count()

    def passing():
        if next(commits) == fatal // 2:
            signal.raise_signal(signal.SIGKILL)

    with opened(store, FakeProvider(records)) as runtime:
        break_commits(runtime, passing, after=fatal % 2)
        pay(runtime, story)


def main(story, records, *stores):
    hurry(pytest.MonkeyPatch(), story)
    # Warm up imports and caches, for the forks to inherit.
    with opened(stores[-1], FakeProvider()) as runtime:
        pay(runtime, story)
    for thread in {*threading.enumerate()} - {threading.current_thread()}:
        thread.join()
    for fatal, store in enumerate(stores[:-1]):
        arguments = store, f"{records}-{fatal}", story, fatal
        process = multiprocessing.get_context("fork").Process(target=victim, args=arguments)
        process.start()
        process.join()
        if process.exitcode == 0:
            return
        assert process.exitcode == -signal.SIGKILL
        print(store, flush=True)
    raise AssertionError("a payout has more commits than there are stores")


if __name__ == "__main__":
    main(*sys.argv[1:])
