"""How many schedules a simulation runs in a second."""

import time

from benchmarks.features.domain import Billing, Invoice, Meter, Record, new
from benchmarks.measure import expect
from sagacity.testing import Plan, Simulation


def schedules_a_second(schedules: int, commands: int) -> float:
    """Each schedule has two processes, and commands that a process manager passes on."""
    began = time.perf_counter()
    for order in range(schedules):
        readings = [new(Record) for _ in range(commands)]
        with Simulation([Meter, Invoice, Billing], Plan(order=order, processes=2)) as sim:
            for answer in [sim.ref(Meter, each.meter).ask(each, block=False) for each in readings]:
                answer.get()
            sim.drain()
            billed = sum(invoice.total for invoice in sim.states(Invoice).values())
        expect("the sum of the invoices", billed, sum(each.amount for each in readings))
    return schedules / (time.perf_counter() - began)
