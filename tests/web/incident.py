"""A running application in the middle of an incident, with one of each trouble to look into."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from sagacity import (
    Config,
    Cron,
    Limit,
    Projector,
    Rejected,
    Retry,
    RunContext,
    Runtime,
    StepContext,
    handles,
    step,
    workflow,
)
from sagacity.domains import bank
from sagacity.domains.bank import (
    Account,
    AccountOpened,
    Deposit,
    Deposited,
    OpenAccount,
    SendMoney,
    Withdraw,
)
from tests.logbook import PATIENCE, eventually
from tests.web.shop import Approved

TWICE_THEN_HOURLY = Retry(9, delay=0.01, factor=360_000, max_delay=3_600)
LONG_NOTE = "x" * 200 + "the end"


class Gate:
    """A service at which steps wait until the application closes."""

    def __init__(self):
        self.opened = threading.Event()


def call_bank(request: str) -> None:
    raise ConnectionError(f"the bank dropped {request}")


def pay(ctx: StepContext, customer: str, amount: int) -> str:
    return f"payment-{customer}"


def refund(ctx: StepContext, payment: str | None, customer: str, amount: int) -> None:
    if customer == "bea":
        call_bank(f"the refund of {payment}")


@workflow("payroll")
async def payroll(run: RunContext, count: int) -> None:
    customers = ["ann", "bea", *(f"customer-{n}" for n in range(2, count))]
    await run.gather(
        *(run.step(pay, name, 100 + n, compensate=refund) for n, name in enumerate(customers))
    )
    raise Rejected("the books do not balance")


one, three, jobs = (
    Limit(name, concurrency=n) for name, n in (("one", 1), ("three", 3), ("jobs", 1))
)


def mail(ctx: StepContext, number: int, note: str | None, headers: dict[str, str]) -> None:
    call_bank(f"mail {number}")


@workflow("mailing")
async def mailing(run: RunContext, count: int) -> None:
    await run.gather(*(run.step(mail, n, None, {}, limit=one) for n in range(count)))


def sync(ctx: StepContext) -> None:
    call_bank(f"try {ctx.attempt}")


def hold(ctx: StepContext) -> None:
    call_bank("hold")


def capture(ctx: StepContext) -> None:
    call_bank("capture")


def nothing(ctx: StepContext) -> None:
    pass


def release(ctx: StepContext, result: None) -> None:
    call_bank("release")


@workflow("card")
async def card(run: RunContext, what: str) -> None:
    if what == "release":
        await run.step(nothing, compensate=release, name="hold")
        raise Rejected("not wanted")
    await run.step({"hold": hold, "capture": capture}[what], on_failure="dead_letter")


@workflow("approval")
async def approval(run: RunContext, beside: str) -> None:
    async def other() -> None:
        if beside == "retry":
            await run.step(sync, idempotent=True, retry=TWICE_THEN_HOURLY)
        elif beside == "letter":
            await run.step(sync, on_failure="dead_letter")

    await run.gather(run.receive(Approved), other())


@workflow("buggy")
async def buggy(run: RunContext, customer: str) -> None:
    await run.step(pay, customer, 5)
    raise ZeroDivisionError("a bug")


def upload(ctx: StepContext, number: int) -> None:
    ctx.resolve(Gate).opened.wait()


@workflow("uploads")
async def uploads(run: RunContext, count: int) -> None:
    await run.gather(*(run.step(upload, n, limit=three, timeout=3600) for n in range(count)))


def charge(ctx: StepContext, root: str) -> None:
    ctx.ask(Account, root, Withdraw(Decimal(2)))


def pay_back(ctx: StepContext, result: None, root: str) -> None:
    ctx.ask(Account, root, Deposit(Decimal(2)))


@workflow("purchase")
async def purchase(run: RunContext, root: str) -> None:
    await run.ask(Account, root, Withdraw(Decimal(1)), compensate=Deposit(Decimal(1)))
    await run.step(charge, root, compensate=pay_back)
    raise Rejected("out of stock")


@dataclass(frozen=True)
class Guest:
    id: str
    address: str
    name: str


GUEST = Guest("00000000-0000-0000-0000-00000000008a", "12 Long Road, Some Town, Some County", "Di")


def greet(ctx: StepContext[Guest]) -> None:
    pass


stay = workflow(
    "stay",
    [
        step("greet", greet),
        step("deposit", greet, release),
        step("room", capture, lambda ctx, result: None),
    ],
)


@dataclass(frozen=True)
class Say:
    words: str


def speak(ctx: StepContext, words: str) -> None:
    for word in words.split():
        ctx.emit(f"{word} ")


@workflow("chat")
async def chat(run: RunContext, greeting: str) -> None:
    await run.step(speak, greeting)
    while words := (await run.receive(Say)).words:
        await run.step(speak, words)


@workflow("digest")
async def digest(run: RunContext, tick: datetime) -> None:
    pass


class Statements(Projector, name="statements", sources=[Account]):
    """A projector that fails on its first event, and so holds up all the others."""

    @handles
    def opened(self, event: AccountOpened) -> None:
        raise OSError("the disk is full")


COMPONENTS = [
    *bank.COMPONENTS,
    *(payroll, mailing, card, approval, buggy, uploads, purchase, stay, chat, digest),
    *(one, three, jobs, Statements),
    Cron("oslo", "0 3 1 1 *", digest, tz="Europe/Oslo"),
]


def until_it_waits(run, *kinds):
    eventually(lambda: {wait.kind for wait in run.waits()} == {*kinds})
    return run


def until_it_retries(runtime, id):
    """Start a run whose step has failed twice beside a `receive`, and will next try in an hour."""
    run = runtime.start(approval, "retry", id=id)
    eventually(lambda: any("try 2" in (wait.detail or "") for wait in run.waits()))
    return run


def _tell_of_accounts(runtime):
    for root in ("alice", "erased", "rewritten"):
        runtime.ref(Account, root).ask(OpenAccount(root, Decimal(50)))
        eventually(lambda: runtime.dead_letters.list(component="statements", root="alice"))
    alice, metadata = runtime.ref(Account, "alice"), {"note": LONG_NOTE}
    alice.ask(SendMoney("erased", Decimal(5)), correlation_id="gift", metadata=metadata)
    eventually(lambda: runtime.ref(Account, "erased").state().balance == 55)
    fee = (alice, Withdraw(Decimal(1))), (runtime.ref(Account, "erased"), Deposit(Decimal(1)))
    runtime.ask_all(fee, correlation_id="fee")
    runtime.erase(Account, "erased", reason="ticket 7", force=True)
    runtime.rewrite(
        Account,
        "rewritten",
        lambda event: replace(event, owner="(removed)"),
        reason="ticket 8",
    )
    both = [(alice, Withdraw(Decimal(1))), (runtime.ref(Account, "rewritten"), Deposit(Decimal(1)))]
    runtime.ask_all(both, correlation_id="posting")


def import_old_history(runtime, root, count):
    long_ago = datetime.now(UTC) - timedelta(days=400)
    events = [AccountOpened(root, Decimal(0)), *[Deposited(Decimal(1))] * (count - 1)]
    runtime.import_history(Account, root, [(event, long_ago) for event in events])


@contextmanager
def incident(store):
    gate, options = Gate(), {"retry": Retry(1), "config": Config(workers=8)}
    with Runtime(COMPONENTS, store=store, services={Gate: gate}, **options) as runtime:
        try:
            _tell_of_accounts(runtime)
            ended = [
                runtime.start(payroll, 200, id="march"),
                runtime.start(mailing, 60, id="newsletter"),
                runtime.start(stay, GUEST, id="weekend"),
                runtime.start(card, "release", id="release"),
                runtime.start(purchase, "alice", id="teapot", correlation_id="teapot-order"),
            ]
            for what in ("hold", "capture"):
                until_it_waits(runtime.start(card, what, id=what), "dead letter")
            until_it_waits(runtime.start(buggy, "cy", id="bug", correlation_id="c"), "dead letter")
            until_it_waits(runtime.start(approval, "letter", id="parked"), "message", "dead letter")
            until_it_retries(runtime, "retrying")
            for run in ended:
                run.result(PATIENCE)
            until_it_waits(runtime.start(uploads, 10, id="ten"), "step", "limit")
            eventually(lambda: sum(w.kind == "step" for w in runtime.run("ten").waits()) == 3)
            yield runtime
        finally:
            gate.opened.set()
