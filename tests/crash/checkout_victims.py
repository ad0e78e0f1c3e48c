"""Runs one checkout for each point at which a process can die, and kills it there with SIGKILL.

A first, undisturbed run finds the points: before and after each action and compensation, and before
and after each commit of one of the order's events. Each process to be killed is a fork, which
starts much faster than a new interpreter. The ids of the orders are printed.
"""

import contextlib
import functools
import multiprocessing
import signal
import sys
import threading
from dataclasses import replace

from sagacity import Config, Rejected, Retry, Runtime, workflow
from sagacity.codec.packing import readable
from sagacity.domains.checkout import Inventory, checkout, example_services
from sagacity.journal.writes import Transaction
from tests.domains.shop import ORDER, UNSHIPPABLE

BOUNDARIES = "StepStarted", "CompensationStarted", "RunEnded", "Reserved", "Released"


def opened(store, records, passing=lambda id, point: None):
    """Open a runtime, and return it with its workflow. An order id's first word picks its fault."""

    def watched(function):
        @functools.wraps(function)
        def call(context, *result):
            id, name = context.run_id, function.__name__
            if id.startswith("unrefundable") and name == "refund":
                raise Rejected("no refunds")
            if id.startswith("doubtful") and name == "ship" and context.attempt > 1:
                raise Rejected("the carrier has closed")
            passing(id, f"before {name}")
            value = function(context, *result)
            passing(id, f"after {name}")
            if id.startswith("doubtful") and name == "ship":
                raise ConnectionError("the carrier's answer was lost")
            return value

        return call

    steps = [
        replace(s, action=watched(s.action), compensate=s.compensate and watched(s.compensate))
        for s in checkout.steps
    ]
    flow = workflow(checkout.name, steps)
    # Each victim also recovers the orders before its own, so one order can meet many kills.
    config = Config(claim_time=0.5, late_result_wait=0.01, poll_interval=0.01, max_crashes=1_000)
    options = {"services": example_services(records), "retry": Retry(1_000, 0), "config": config}
    return Runtime([Inventory, flow], store=store, **options), flow


def order_of(id):
    return UNSHIPPABLE if id.startswith(("unshippable", "unrefundable")) else ORDER


def victim(store, records, own_id, fatal, passed):
    def passing(id, point):
        if id == own_id and fatal is None:
            passed.put(point)
        elif id == own_id and point == fatal:
            signal.raise_signal(signal.SIGKILL)

    def write(transaction, changes, write=Transaction.write):
        for event in changes.events:
            if event.correlation_id == own_id:
                written.append(event)
        return write(transaction, changes)

    @contextlib.contextmanager
    def transaction(*args, **options):
        with begin(*args, **options) as tx:
            yield tx
            points = [name_of(event) for event in written if event.type in BOUNDARIES]
            written.clear()
            for point in points:
                passing(own_id, f"before committing {point}")
        for point in points:
            passing(own_id, f"after committing {point}")

    runtime, flow = opened(store, records, passing)
    written, begin = [], runtime._store.transaction
    Transaction.write, runtime._store.transaction = write, transaction
    with runtime:
        runtime.start(flow, order_of(own_id), id=own_id, correlation_id=own_id).result(60)


def name_of(event):
    return f"{event.type} {readable(event.payload).get('step', '')}".strip()


def main(store, records, *stories):
    opened(store, records)[0].close()  # Warm up imports and caches, for the forks to inherit.
    for thread in {*threading.enumerate()} - {threading.current_thread()}:
        thread.join()
    forks = multiprocessing.get_context("fork")

    def run(id, fatal, passed=None):
        process = forks.Process(target=victim, args=(store, records, id, fatal, passed))
        process.start()
        process.join()
        assert process.exitcode == (0 if fatal is None else -signal.SIGKILL), id

    for story in stories:
        passed, points = forks.SimpleQueue(), {}
        run(f"{story} unharmed", None, passed)
        while not passed.empty():
            points[passed.get()] = None
        for point in points:
            run(f"{story} {point}", point)
            print(story, point, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
