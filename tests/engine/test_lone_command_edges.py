"""Lone commands beside signals, unusual states, traces, and unusual settings of the server."""

import inspect
import signal
import sys
import threading
import time
from collections import defaultdict, deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pytest

from sagacity import (
    Aggregate,
    DeadLettered,
    Rejected,
    Retry,
    Runtime,
    UsageError,
    applies,
    handles,
    step,
    testing,
    workflow,
)
from sagacity.components.copies import copy_of
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    break_commits,
    copier,
    eventually,
    logbook,
    run_script,
    running,
)

lone_only = pytest.mark.lone_only


class TimeLimit(Exception):
    """As a task queue raises from a signal's handler."""


@contextmanager
def on_signal(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR1, before)


def raising(kind):
    def handler(number, frame):
        raise kind

    return handler


def signal_once():
    """A hook that signals the main thread at its first call, and gives it time to react."""
    calls = []

    def hook():
        if not calls:
            calls.append(1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            time.sleep(0.1)

    return hook


# Copies


class Budget(msgspec.Struct):
    total: int
    left: int = 0

    def __post_init__(self):
        self.left = self.total


@dataclass(frozen=True)
class Grant:
    amount: int


@dataclass(frozen=True)
class Spend:
    amount: int


@pytest.mark.parametrize("holder", [tuple, deque, lambda each: defaultdict(list, a=each)])
def test_a_struct_is_copied_as_it_is_inside_any_collection(holder):
    (budget := Budget(100)).left = 0
    state = Plan(holder([budget]))
    assert copy_of(state) == state


def test_a_structs_post_init_does_not_run_again_on_the_state(store):
    class Card(Aggregate, domain="card"):
        budget: Budget | None = None

        @handles
        def grant(self, command: Grant) -> Grant:
            return command

        @handles
        def spend(self, command: Spend) -> Spend:
            if command.amount > self.budget.left:
                raise Rejected("over budget")
            return command

        @applies
        def granted(self, event: Grant) -> None:
            self.budget = Budget(event.amount)

        @applies
        def spent(self, event: Spend) -> None:
            self.budget.left -= event.amount

    with running(store, Card) as runtime:
        card = runtime.ref(Card, "a")
        card.ask(Grant(100))
        card.ask(Spend(100))
        with pytest.raises(Rejected):
            card.ask(Spend(100))


@dataclass(frozen=True)
class Plan:
    features: tuple[str, ...]


FREE, PAID = Plan(("read",)), Plan(("read", "write"))


def test_a_frozen_default_keeps_its_identity(store):
    class Customer(Aggregate, domain="customer"):
        plan: Plan = FREE

        @handles
        def write(self, command: Write) -> None:
            if self.plan is FREE:
                raise Rejected("upgrade first")

    with running(store, Customer) as runtime, pytest.raises(Rejected):
        runtime.ref(Customer, "a").ask(Write("x"))


@dataclass(eq=False)
class Node:
    parent: "Node | None" = None
    children: "list[Node]" = field(default_factory=list)


def test_a_cyclic_state_can_be_read(sqlite_store):
    class Tree(Aggregate, domain="tree"):
        top: Node | None = None

        @handles
        def write(self, command: Write) -> Written:
            return Written(command.text)

        @applies
        def written(self, event: Written) -> None:
            self.top = Node()
            self.top.children.append(Node(self.top))

    with running(sqlite_store, Tree) as runtime:
        runtime.ref(Tree, "a").ask(Write("x"))
        assert len(runtime.ref(Tree, "a").state().top.children) == 1


# Signals


@pytest.mark.parametrize("is_chained", [True, False], ids=["raise from", "plain raise"])
def test_a_signal_that_a_handler_turns_into_a_refusal_reaches_the_program(store, is_chained):
    hook = signal_once()

    def validate():
        try:
            hook()
        except Exception as error:
            if is_chained:
                raise Rejected("invalid") from error
            raise Rejected("invalid")  # noqa: B904

    Log = logbook(x=validate)
    with running(store, Log) as runtime, on_signal(raising(TimeLimit)):
        log = runtime.ref(Log, "a")
        with pytest.raises(Exception) as raised:  # noqa: PT011
            log.ask(Write("x"), command_id="1")
        runtime.drain(PATIENCE)
        assert (raised.type, log.state().lines) == (TimeLimit, ["x"])


def require(condition):
    caller = inspect.currentframe().f_back
    if not condition:
        raise Rejected(f"{caller.f_code.co_name} refuses")


def test_a_refusal_from_a_helper_that_looks_at_its_caller_is_no_signal(store):
    class Strict(logbook(), domain="log"):
        @handles
        def write(self, command: Write) -> Written:
            require(len(self.lines) == int(command.text))
            return Written(command.text)

    with running(store, Strict) as one, running(store, Strict) as other:
        one.ref(Strict, "a").ask(Write("0"))
        other.ref(Strict, "a").ask(Write("1"))
        is_refused = False
        try:
            one.ref(Strict, "a").ask(Write("2"))
        except Rejected:
            is_refused = True
        one.drain(PATIENCE)
        assert (is_refused, one.ref(Strict, "a").state().lines) == (False, ["0", "1", "2"])


@lone_only
def test_a_signals_handler_may_close_the_runtime_during_an_ask(store):
    Log = logbook(x=signal_once())
    with running(store, Log) as runtime, on_signal(lambda *_: runtime.close(timeout=1)):
        log = runtime.ref(Log, "a")
        assert log.ask(Write("x")).next_sequence == 1
        eventually(lambda: not log.is_alive())


@lone_only
def test_a_signals_handler_that_interrupts_an_ask_is_told_that_it_cannot_send(store):
    Log = logbook(x=signal_once())
    with running(store, Log) as runtime:
        log = runtime.ref(Log, "a")
        with on_signal(lambda *_: log.tell(Write("y"))), pytest.raises(UsageError, match="flag"):
            log.ask(Write("x"))


def test_a_signals_handler_may_send_a_command_during_a_read(sqlite_store):
    def profile(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "read_news":
            sys.setprofile(None)
            signal.raise_signal(signal.SIGUSR1)

    Log = logbook()
    with running(sqlite_store, Log) as runtime:
        log = runtime.ref(Log, "a")
        with on_signal(lambda *_: log.tell(Write("stopping"), timeout=1)):
            sys.setprofile(profile)
            try:
                log.state()
            finally:
                sys.setprofile(None)


@dataclass(frozen=True)
class Priced:
    net: int

    def __post_init__(self):
        object.__setattr__(self, "gross", abs(self.net) * 2)


@lone_only
@pytest.mark.parametrize(
    ("verb", "kind"), [("ask", TimeoutError), ("ask", TimeLimit), ("tell", TimeLimit)]
)
def test_a_signal_at_each_call_of_a_lone_command_reaches_the_program(store, verb, kind):
    """Python looks for signals as a function begins, and after a call of C."""

    class Till(Aggregate, domain="till"):
        total: int = 0

        @handles
        def spend(self, command: Spend) -> Priced:
            return Priced(command.amount)

        @applies
        def priced(self, event: Priced) -> None:
            self.total += event.gross

    left, where, lost, kept = 0, None, set(), []

    def profile(frame, event, argument):
        nonlocal left, where
        if event in ("call", "c_return") and (left := left - 1) == 0:
            sys.setprofile(None)
            if frame.f_code.co_flags & inspect.CO_GENERATOR and event == "call":
                return  # It may be a generator that is being closed.
            where = f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_code.co_name}"
            signal.raise_signal(signal.SIGUSR1)

    with (
        running(store, Till, snapshot_every=10**6) as runtime,
        running(store, Till, snapshot_every=10**6) as other,
        on_signal(raising(kind)),
    ):
        till, rounds = runtime.ref(Till, "a"), 0
        while left <= 0:
            other.ref(Till, "a").ask(Spend(1), timeout=5)
            runtime._host._dispatcher.lone._miss_rates[True] = 0.0
            left, where = (rounds := rounds + 1), None
            try:
                sys.setprofile(profile)
                getattr(till, verb)(Spend(1), command_id=rounds)
                sys.setprofile(None)
                lost.add(where)
            except kind as error:
                kept.append(error)
            except Exception as error:
                lost.add(f"{where} gave {type(error).__name__}")
            assert till.ask(Spend(1), command_id=rounds, timeout=5).state.total == 4 * rounds, where
        assert runtime.dead_letters.list() == []
        assert not sorted(lost - {None})


# Attempts


def test_a_handler_that_hangs_only_on_an_outdated_state_uses_no_attempt(store):
    class Loan(Aggregate, domain="loan", retry=Retry(attempts=1)):
        instalment: int = 0

        @handles
        def grant(self, command: Grant) -> Grant:
            return command

        @handles
        def spend(self, command: Spend) -> None:
            left = command.amount
            while left > 0:
                left -= self.instalment

        @applies
        def granted(self, event: Grant) -> None:
            self.instalment = event.amount

    with running(store, Loan, handler_timeout=0.3) as runtime:
        for root in range(20):  # New roots teach the process to guess that a root is new.
            runtime.ref(Loan, root).ask(Grant(10))
        runtime.ref(Loan, 0).stop()
        runtime.ref(Loan, 0).ask(Spend(100))


def test_a_dead_letter_holds_nothing_of_the_exception_that_its_caller_was_handling(store):
    Log, secret = logbook(retry=Retry(attempts=1), x=lambda: 1 / 0), "4111-" * 3
    with running(store, Log) as runtime:
        try:
            raise ValueError(f"card {secret} was declined")
        except ValueError:
            with suppress(DeadLettered):
                runtime.ref(Log, "a").ask(Write("x"))
        assert secret not in runtime.dead_letters.list()[0].traceback


# Traces, and the server's defaults


def test_a_miss_leaves_no_span_without_its_parent(store):
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, Log = TracerProvider(), logbook()
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    with Runtime([Log], store=store, tracer_provider=provider) as one, running(store, Log) as other:
        for runtime in one, other, one:
            runtime.ref(Log, "a").ask(Write("x"))
    spans = exporter.get_finished_spans()
    ids = {span.context.span_id for span in spans}
    assert [span.name for span in spans if span.parent and span.parent.span_id not in ids] == []


@lone_only
def test_an_append_is_read_committed_whatever_the_sessions_default(postgres_server):
    import psycopg

    url = postgres_server.store(
        schema="strict", options="-cdefault_transaction_isolation%3Dserializable"
    )
    Log, errors = logbook(), list[Any]()
    waits = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with running(url, Log, poll_interval=3600) as runtime:
        (log := runtime.ref(Log, "a")).ask(Write("x"))

        def append(guards, changes, intact=runtime._store.append):
            try:
                return intact(guards, changes)
            except Exception as error:
                errors.append(str(error))
                raise

        runtime._store.append = append
        with psycopg.connect(postgres_server.url) as peer:  # It commits to the same partition.
            peer.execute("UPDATE strict.partition_heads SET version = version + 1")
            answer = log.ask(Write("y"), block=False)
            eventually(lambda: peer.execute(waits).fetchone()[0], 5)
        answer.get(timeout=PATIENCE)
    assert errors == []


# gevent, waiting messages, and the simulation


@lone_only
def test_a_gevent_timeout_with_the_programs_own_exception_is_not_swallowed(postgres_server):
    url = postgres_server.store(schema="green")
    program = f"""
import gevent.monkey; gevent.monkey.patch_all()
import psycopg
from tests.logbook import *

Log = logbook()
with running({url!r}, Log) as runtime, psycopg.connect({postgres_server.url!r}) as peer:
    (log := runtime.ref(Log, "a")).ask(Write("x"))
    peer.execute("SELECT 1 FROM green.partition_heads FOR UPDATE")
    gevent.spawn_later(1, peer.rollback)
    try:
        with gevent.Timeout(0.05, TimeoutError):
            log.ask(Write("y"))
        print("swallowed")
    except TimeoutError:
        print("raised")
"""
    result = run_script("os.execv(sys.executable, [sys.executable, '-c', sys.argv[1]])", program)
    assert (result.stdout, result.stderr) == ("raised\n", "")


@lone_only
def test_a_message_that_waits_for_a_lone_turn_causes_no_stream_of_commits(sqlite_store):
    Log, Copy = logbook(), logbook("copy", gate=(gate := Gate()))
    with running(sqlite_store, Log, Copy, copier(Log, Copy), poll_interval=3600) as runtime:
        runtime.drain(PATIENCE)
        held = runtime.ref(Copy, "a").ask(Write("gate"), block=False)
        gate.wait_until_reached()
        break_commits(runtime, commits := Fault(0))
        runtime.ref(Log, "a").ask(Write("x"))
        time.sleep(0.5)  # Long enough for fifty commits, if each wait were the shortest.
        count = commits.calls
        gate.open()
        held.get(timeout=PATIENCE)
    assert count < 15


def test_a_step_of_the_simulations_old_code_can_use_a_receipts_state():
    Log, seen = logbook(), []

    def write(context) -> None:
        receipt = context.ask(Log, "a", Write("x"))
        try:
            seen.append(type(receipt.state).__name__)
        except Exception as error:
            seen.append(str(error))

    parts = [Log, flow := workflow("flow", [step("write", write)])]
    for order in range(2, 30):
        plan = testing.Plan(order=order, faults=[("old_code", 0)], partitions=4)
        with testing.Simulation(parts, plan, previous=parts) as sim:
            for number in range(4):
                sim.start(flow, number, block=False)
            sim.drain()
    assert set(seen) == {"Log"}
