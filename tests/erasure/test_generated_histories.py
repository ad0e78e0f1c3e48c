"""Under generated histories, the manual's procedure leaves no copy of a marker in any table."""

import random
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, fields, is_dataclass, replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagacity import (
    BY_CORRELATION,
    BY_ROOT,
    Config,
    DeadLettered,
    Limit,
    ProcessManager,
    Rejected,
    Rejection,
    Retry,
    RunContext,
    Runtime,
    Schedule,
    Send,
    Start,
    StepContext,
    TransientError,
    UsageError,
    applies,
    handles,
    rejected,
    workflow,
)
from sagacity.erasure.streams import Stream
from sagacity.inspection.search import find
from sagacity.testing import Simulation, schedules
from tests.erasure import crm
from tests.erasure.crm import (
    Complain,
    Greet,
    Greeted,
    Mailbox,
    Person,
    Register,
    Registered,
    Taken,
    checking,
)
from tests.erasure.test_procedure import KEPT, MARKER, holds
from tests.logbook import PATIENCE
from tests.testing.search import examples, quick

KEEP = 50_000
desk = Limit("desk", concurrency=1)


@dataclass(frozen=True)
class Case:
    email: str
    notes: str = ""
    is_continued: bool = False


def draft(ctx: StepContext, case: Case) -> str:
    ctx.emit(case.email)
    ctx.ask_all([(Mailbox, root, Greet(case.email)) for root in ("shared", "archive")])
    return case.email + case.notes


def recall(ctx: StepContext, result: str | None, case: Case) -> None:
    ctx.emit(case.email)


def post(ctx: StepContext, email: str, verdict: str) -> None:
    if verdict == "refuse":
        raise Taken(email)
    if verdict == "fail":
        raise OSError(f"cannot reach {email}")


def repeat(message: Greet) -> str:
    return message.email


@workflow("letter", keep=KEEP)
async def letter(run: RunContext, email: str) -> str:
    await run.ask(Mailbox, "archive", Greet(email))
    return email


@workflow("case", keep=KEEP)
async def case(run: RunContext, input: Case) -> str:
    run.emit(input.email)
    await run.step(draft, input, compensate=recall, idempotent=True)
    if not input.is_continued:
        await run.answer(Greet, repeat, timeout=60)
        return run.continue_as_new(replace(input, is_continued=True))
    await run.child(letter, input.email)
    verdict = await run.receive(str, timeout=600)
    if verdict == "bug":
        raise KeyError(input.email)
    await run.step(post, input.email, verdict or "", on_failure="dead_letter")
    return input.email


@dataclass(frozen=True)
class Remind:
    email: str
    times: int


class Reminder(ProcessManager, name="reminder", sources=[Person], key=BY_ROOT):
    """Has no event. It keeps the address in a chain of timers, and then sends it on."""

    @handles
    def registered(self, event: Registered) -> Schedule:
        return Schedule("remind", Remind(event.email, 2), after=100)

    @handles
    def remind(self, message: Remind) -> list[Schedule | Send | Start]:
        if message.times:
            return [Schedule("remind", Remind(message.email, message.times - 1), after=100)]
        return [Send(Mailbox, "reminders", Greet(message.email)), Start(letter, message.email)]


@dataclass(frozen=True)
class Noted:
    email: str


class Receipts(ProcessManager, name="receipts", sources=[Person, Mailbox], key=BY_CORRELATION):
    """Sends what it remembers, in a turn that stores no event and is another stream's doing."""

    email: str = ""

    @handles
    def registered(self, event: Registered) -> Noted:
        return Noted(event.email)

    @handles
    def greeted(self, event: Greeted) -> Send | None:
        return Send(Mailbox, "receipts", Greet(self.email)) if event.email == "paid" else None

    @applies
    def note(self, event: Noted) -> None:
        self.email = event.email


COMPONENTS = [*crm.COMPONENTS, desk, case, letter, Reminder, Receipts]
ERASED = {"person": Person, "reminder": Reminder, "receipts": Receipts}
ERASED |= {flow.name: flow for flow in (case, letter, checking)}
SHARED = {"mailbox": Mailbox, "onboarding": crm.Onboarding}


class History:
    """Does what callers and operators do with an address, and notes the streams it gave it to."""

    def __init__(self, runtime, email):
        self.runtime, self.email, self.root = runtime, email, f"p{len(email)}"
        self.options = {"metadata": {"user": email}}
        self.given, self.runs = {}, []

    def _person(self):
        self.given["person", self.root] = None
        return self.runtime.ref(Person, self.root)

    def _run(self):
        return self.runs[-1] if self.runs else self.start()

    def register(self):
        self._person().tell(Register(self.email), correlation_id=self.root, **self.options)

    def pay(self):
        self.runtime.ref(Mailbox, "shop").tell(Greet("paid"), correlation_id=self.root)

    def complain(self):
        self._person().tell(Complain(self.email), **self.options)

    def break_a_handler(self):
        self._person().tell(Complain(self.email, is_fatal=True), **self.options)

    def post_a_group(self):
        mailbox = self.runtime.ref(Mailbox, "groups")
        self.given["mailbox", "groups"] = None
        group = [(self._person(), Register(self.email)), (mailbox, Greet(self.email))]
        self.runtime.ask_all(group, timeout=1, **self.options)

    def import_a_person(self):
        self.given["person", root := f"{self.root}-{len(self.given)}"] = None
        history = [(Registered(self.email), datetime(2020, 1, 1, tzinfo=UTC))]
        timers = [Schedule("reminder", Complain(self.email), after=200)]
        self.runtime.import_history(Person, root, history, timers=timers, **self.options)

    def check(self):
        self.given["checking", self.root] = None
        self.runtime.start(checking, self.email, id=self.root, **self.options)

    def start(self, notes="", **options):
        self.given["case", id := f"{self.root}-{len(self.runs)}"] = None
        for _ in range(2):
            run = self.runtime.start(
                case, Case(self.email, notes), id=id, **options, **self.options
            )
        self.runs.append(run)
        return run

    def start_a_large_run(self):
        self.start(f"{self.email} " * 2_000)

    def queue_a_run(self):
        self.start(limit=desk, deadline=5_000)

    def ask(self):
        self._run().ask(Greet(self.email), timeout=0.3, **self.options)

    def send_a_stray_message(self):
        self._run().send(Remind(self.email, 0), timeout=1, **self.options)

    def end_a_run(self, verdict="post"):
        self._run().send(verdict, timeout=1, **self.options)

    def refuse_a_step(self):
        self.end_a_run("refuse")

    def fail_a_step(self):
        self.end_a_run("fail")

    def break_a_body(self):
        self.end_a_run("bug")

    def cancel(self):
        self._run().cancel(timeout=1)

    def fork(self):
        self.cancel()
        self.drain()
        self.runs.append(self._run().fork(id=f"{self.root}-{len(self.runs)}"))

    def discard_letters(self):
        self.runtime.dead_letters.discard(before=datetime(2100, 1, 1, tzinfo=UTC))

    def replay_letters(self):
        self.runtime.dead_letters.replay()

    def wait(self):
        self.runtime.advance(130) if isinstance(self.runtime, Simulation) else self.drain()

    def wait_long(self):
        self.runtime.advance(700) if isinstance(self.runtime, Simulation) else self.drain()

    def drain(self):
        self.runtime.drain(PATIENCE if type(self.runtime) is Runtime else None)


ACTIONS = [name for name in vars(History) if name[0] != "_"]


def masked(value):
    if not is_dataclass(value):
        return value
    texts = [each.name for each in fields(value) if getattr(value, each.name) == MARKER]
    return replace(value, **dict.fromkeys(texts, "(erased)"))


def remove(runtime, domain, root):
    """Erase a stream that is about the person, or mask a shared stream. Return its `caused`."""
    with suppress(LookupError):
        if domain in SHARED:
            masks = {"mask_message": masked, "mask_metadata": lambda _: {}}
            with suppress(LookupError):
                result = runtime.rewrite(SHARED[domain], root, masked, reason="a request", **masks)
                # A shared stream has reached other people's streams too, which must stay.
                return [each for each in result.caused if each.domain in SHARED]
        return runtime.erase((ERASED | SHARED)[domain], root, reason="a request", force=True).caused
    return []


def findings(runtime):
    with runtime._store.read() as session:
        return find(session, MARKER, lambda _: None)


def play(runtime, actions, route):
    """Play a history of two people, and then remove the first. Return the first's history."""
    histories = [History(runtime, email) for email in (MARKER, KEPT)]
    runtime.ref(Person, "kept").ask(Register(KEPT))
    for who, action in actions:
        with suppress(Rejected, DeadLettered, UsageError, TransientError):
            getattr(histories[who], action)()
    histories[0].drain()
    streams = [*histories[0].given]
    for _ in range(5):
        if route == "find":
            streams = [*{(each.domain, each.root): None for each in findings(runtime)}]
        elif not streams:
            break
        later = []
        for stream in streams:  # The loop adds to this list.
            try:
                caused = remove(runtime, *stream)
            except Rejected:  # A rewrite waits for a message that an erasure has yet to drop.
                later.append(stream)
            else:
                streams += [each for each in caused if each not in streams]
        streams = later
        if later:
            histories[0].discard_letters()
        histories[0].drain()
    return histories[0]


def columns_with_marker(sim):
    """Search the schema's own list of columns, in case `find` has missed a table."""
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    with sim._store.read() as session:
        for table, name in session.sql.fetch(tuple[str, str], f"{columns} WHERE t.type = 'table'"):
            rows = f'SELECT count(*) FROM {table} WHERE instr(CAST("{name}" AS BLOB), $1)'
            if any(session.sql.fetch(int, rows, [MARKER.encode()])):
                yield f"{table}.{name}"


@pytest.mark.parametrize("route", ["find", "caused"])
@quick(examples(8))
@given(
    st.lists(
        st.tuples(st.sampled_from([0, 0, 0, 1]), st.sampled_from(ACTIONS)), min_size=12, max_size=40
    ),
    schedules(slow_steps=False, outages=False),
)
def test_the_procedure_leaves_the_marker_in_no_table(route, actions, schedule):
    with Simulation(COMPONENTS, schedule, retry=Retry(attempts=1)) as sim:
        play(sim, actions, route)
        sim.advance(10_000)

        assert findings(sim) == []
        assert [*columns_with_marker(sim)] == []
        assert sim.ref(Person, "kept").state().email == KEPT


@quick(examples(4))
@given(st.lists(st.sampled_from(ACTIONS[ACTIONS.index("start") :]), min_size=8, max_size=25))
def test_nothing_is_left_in_the_name_of_a_run_that_has_expired(actions):
    with Simulation(COMPONENTS, retry=Retry(attempts=1), config=Config(poll_interval=5)) as sim:
        history = History(sim, MARKER)
        for action in [*actions, *["wait_long", "discard_letters"] * 15]:
            with suppress(Rejected, DeadLettered, UsageError, TransientError):
                getattr(history, action)()
        sim.advance(3 * KEEP)

        assert {each.domain for each in findings(sim)} <= {"mailbox"}
        with sim._store.read() as session:
            left = "SELECT count(*) FROM outcomes WHERE component IN ('case', 'letter')"
            assert (session.sql.fetch(int, left), [*sim.runs()]) == ([0], [])


@pytest.mark.lone_only
@pytest.mark.parametrize("seed", range(examples(1)))
def test_the_procedure_leaves_no_byte_of_the_marker_in_a_real_store(store, seed):
    actions = [(0, each) for each in random.Random(seed).sample(ACTIONS, len(ACTIONS))]
    config = Config(snapshot_every=1, poll_interval=0.01)
    with Runtime(COMPONENTS, store=store, retry=Retry(attempts=1), config=config) as runtime:
        play(runtime, actions, "caused")
        assert findings(runtime) == []
        runtime._store.compact()

    assert (holds(store, MARKER), holds(store, KEPT)) == (False, True)


def test_a_process_manager_with_no_event_is_in_caused_and_so_is_what_it_sent():
    with Simulation([Person, Mailbox, letter, Reminder, Receipts]) as sim:
        history = History(sim, MARKER)
        history.register()
        sim.advance(1)
        history.pay()
        sim.drain()
        root, why = history.root, {"reason": "a request", "force": True}

        assert sim.erase(Person, root, **why).caused == [("receipts", root), ("reminder", root)]
        assert sim.erase(Receipts, root, **why).caused == [("mailbox", "receipts")]
        assert {each.place for each in findings(sim)} == {"event", "timer"}


def test_caused_has_a_stream_that_was_reached_just_before_the_erasure_took_its_lock(monkeypatch):
    listed = Stream.commands

    def list_and_then_work(stream):
        found = listed(stream)
        Context().run(sim.drain)
        return found

    with Simulation([Person, Mailbox, crm.Greeting], retry=Retry(attempts=1)) as sim:
        sim.ref(Person, "a").tell(Register(MARKER))
        monkeypatch.setattr(Stream, "commands", list_and_then_work)

        assert ("mailbox", "shared") in sim.erase(Person, "a", reason="asked", force=True).caused


def test_caused_has_a_process_manager_that_sends_a_refused_command_elsewhere():
    class Forwarder(ProcessManager, name="forwarder", sources=[Person], key=BY_ROOT):
        @handles
        def registered(self, event: Registered) -> Send:
            return Send(Mailbox, "full", Greet(event.email))

        @rejected
        def bounced(self, rejection: Rejection[Greet]) -> Send:
            return Send(Mailbox, "spare", rejection.command)

    with Simulation([Person, Mailbox, Forwarder]) as sim:
        sim.ref(Person, "a").ask(Register(MARKER))
        sim.drain()

        assert sim.erase(Person, "a", reason="asked", force=True).caused == [("forwarder", "a")]
        assert sim.erase(Forwarder, "a", reason="asked").caused == [("mailbox", "spare")]
