"""`sagacity trace` draws a workflow's run as its operations, each with what it caused."""

from decimal import Decimal

import pytest

from sagacity import Rejected, Retry, RunContext, StepContext, workflow
from sagacity.domains.bank import Account, Deposit, OpenAccount, Withdraw
from tests.cli.conftest import on_sqlite
from tests.logbook import PATIENCE, eventually, running

pytestmark = on_sqlite


def quote(ctx: StepContext, city: str) -> int:
    if ctx.attempt == 1:
        raise OSError("down")
    return 30


def book(ctx: StepContext) -> str:
    return "room 1"


def free(ctx: StepContext, room: str | None) -> None: ...


@workflow("hotel")
async def hotel(run: RunContext, city: str) -> None:
    if city == "Mu":
        raise Rejected("no rooms", code="full")
    await run.step(book, compensate=free)


@workflow("trip")
async def trip(run: RunContext, city: str) -> None:
    price = Decimal(await run.step(quote, city, idempotent=True))
    await run.ask(Account, "ann", Withdraw(price), compensate=Deposit(price))
    await run.sleep(0.01)
    await run.child(hotel, city, id="h1")
    await run.child(hotel, "Mu", id="h2")


@workflow("waiter")
async def waiter(run: RunContext, turn: int) -> str | None:
    if turn == 1:
        await run.continue_as_new(2)
    await run.receive(int, timeout=0.01)
    return await run.receive(str)


@workflow("parked", retry=Retry(attempts=1))
async def parked(run: RunContext, _: None) -> None:
    await run.step(quote, "Rome", on_failure="dead_letter")


@pytest.fixture
def runtime(store):
    with running(store, Account, hotel, trip, waiter, parked) as runtime:
        yield runtime


def drawn(sagacity, *options):
    lines = sagacity("trace", "c", *options, NO_COLOR="1").stdout.splitlines()
    return [line[12:] for line in lines[1:]]


def test_what_an_operation_caused_is_drawn_under_it(sagacity, runtime):
    runtime.ref(Account, "ann").ask(OpenAccount("ann", Decimal(100)))
    runtime.start(trip, "Rome", id="t", correlation_id="c").result(PATIENCE)

    assert drawn(sagacity) == [
        'run trip/t  "Rome"',
        "├ step quote  city=Rome  = 30",
        "│ ├ attempt 1 failed: OSError: down",
        "│ └ attempt 2 succeeded",
        "├ ask",
        "│ └ command Withdraw → account/ann from trip  amount=30",
        "│   └ event Withdrawn account/ann#1  amount=30",
        "├ sleep  0.01s",
        "├ child",
        '│ └ run hotel/h1 from trip  "Rome"',
        '│   ├ step book  = "room 1"',
        "│   └ ended COMPLETED",
        "├ child#2",
        '│ └ run hotel/h2 from trip  "Mu"',
        "│   └ ended FAILED: Rejected (full): no rooms",
        "├ undoing the run, after Rejected (full): no rooms",
        "│ ├ undo child",
        "│ │ └ command UndoRun → hotel/h1 from trip  COMPENSATION",
        "│ │   ├ undoing the run, after its parent run was undone",
        "│ │   │ └ undo book",
        "│ │   └ ended FAILED: its parent run was undone",
        "│ └ undo ask",
        "│   └ command Deposit → account/ann from trip  amount=30  COMPENSATION",
        "│     └ event Deposited account/ann#2  amount=30",
        "└ ended FAILED: Rejected (full): no rooms",
    ]
    steps = [node for node in sagacity.json("trace", "c") if node["kind"] == "step"]
    events = sagacity.json("events", "--correlation-id=c")
    assert len(steps) == sum(event["domain"] != "account" for event in events)
    for limit in range(1, len(events)):
        assert not any("WAITING" in line for line in drawn(sagacity, f"--limit={limit}"))


def test_a_run_that_continued_as_new_is_drawn_with_its_waits_and_messages(sagacity, runtime):
    run = runtime.start(waiter, 1, id="w", correlation_id="c", metadata={"user": "ann"})
    eventually(lambda: drawn(sagacity)[-1].endswith("str  WAITING"))
    run.send("hello")
    run.result(PATIENCE)

    assert drawn(sagacity) == [
        "run waiter/w  1  [user=ann]",
        "├ continued as new  2",
        "├ 1.receive  int  TIMED OUT",
        '├ 1.receive#2  str  = "hello"',
        '├ message str → waiter/w  "hello"',
        '└ ended COMPLETED  = "hello"',
    ]


def test_a_steps_dead_letter_is_drawn_under_the_step(sagacity, runtime):
    runtime.start(parked, None, id="p", correlation_id="c")
    eventually(runtime.dead_letters.list)

    run, step, attempt, letter = drawn(sagacity)
    assert (run, step) == ("run parked/p", "└ step quote  city=Rome")
    assert attempt == "  ├ attempt 1 failed: OSError: down"
    assert letter.startswith("  └ delivery of FailedStep → parked/p  DEAD LETTER ")


def test_a_fork_marks_what_it_reused(sagacity, runtime):
    original = runtime.start(hotel, "Rome", id="h", correlation_id="c")
    original.result(PATIENCE)
    original.fork(id="f").result(PATIENCE)

    assert drawn(sagacity)[2:] == [
        "└ ended COMPLETED",
        '  └ run hotel/f  "Rome"',
        '    ├ step book  = "room 1"  REUSED',
        "    ├ forked from h",
        "    └ ended COMPLETED",
    ]
