"""The runtime, under any schedule, against a model that does one thing at a time.

SAGACITY_SCHEDULES=50000 makes both tests run a long search, in parts that each have their own seed.
"""

import contextlib
import itertools
import sys
from collections import defaultdict
from dataclasses import dataclass, field

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from sagacity import CommandIdConflict, Config, DeadLettered, Rejected, SagaState
from sagacity.testing import Plan, Simulation, schedules
from tests.testing import office
from tests.testing.office import SHUT, Desk, Move, Post, SetAlarm, Tally, Tray
from tests.testing.search import PART, parts, quick

roots = st.sampled_from(["a", "b"])
trays = st.sampled_from(["in", "out", SHUT])
amounts = st.lists(st.integers(-2, 4), min_size=1, max_size=4)
seldom = st.sampled_from([False, False, False, True])
configs = st.sampled_from(
    [
        None,
        Config(),
        Config(snapshot_every=1, max_actors=1, batch_size=2, mailbox_size=2, workers=1),
    ]
)


@dataclass
class ModelDesk:
    balance: int = 0
    moves: list = field(default_factory=list)
    bounced: list = field(default_factory=list)
    rung: list = field(default_factory=list)
    alarm: int | None = None
    held: list = field(default_factory=list)
    """The posts that the saga has not delivered: its dead letter, and those held behind it."""


@dataclass
class Call:
    root: str
    command: Move
    expected: type | None
    future: object


class RuntimeAgainstModel(RuleBasedStateMachine):
    """Applies each generated action to a simulation and to the model, and compares the two."""

    sim = None
    has_crashed = False

    @initialize(schedule=schedules(), config=configs)
    def open(self, schedule, config):
        office.broken.clear()
        self.outside = office.Outside()
        self.sim = Simulation(office.COMPONENTS, schedule, services=[self.outside], config=config)
        self.tokens = itertools.count(1)
        self.desks = defaultdict(ModelDesk)
        self.filed = defaultdict(lambda: defaultdict(list))
        self.tallies = defaultdict(list)
        self.calls, self.dead, self.runs = [], [], {}
        self.refused_tells = 0
        self.sim.invariant(lambda: all(d.balance >= 0 for d in self.sim.states(Desk).values()))

    def teardown(self):
        if self.sim is not None and sys.exception() is not None:
            self.sim.__exit__(*sys.exc_info())
        elif self.sim is not None:
            with self.sim:
                self.settle()

    def model_move(self, root, command):
        desk = self.desks[root]
        if command.token in office.broken:
            self.dead.append((root, command))
            return DeadLettered
        if desk.balance + command.amount < 0:
            return Rejected
        desk.balance += command.amount
        desk.moves.append(command.token)
        return None

    def model_post(self, root, post):
        desk = self.desks[root]
        if desk.held or post.token in office.broken:
            desk.held.append(post)
        elif post.to == SHUT:
            desk.bounced.append(post.token)
        else:
            self.filed[post.to][root].append(post.token)

    def ask(self, root, command, **options):
        ids = {"command_id": f"id-{command.token}", "correlation_id": f"visit-{command.token}"}
        return self.sim.ref(Desk, root).ask(command, **ids, **options)

    def new_token(self, is_broken=False):
        token = next(self.tokens)
        if is_broken:
            office.broken.add(token)
        return token

    @rule(root=roots, amounts=amounts, fails=seldom)
    def ask_without_waiting(self, root, amounts, fails):
        for index, amount in enumerate(amounts):
            command = Move(self.new_token(fails and not index), amount)
            expected = self.model_move(root, command)
            self.calls.append(Call(root, command, expected, self.ask(root, command, block=False)))

    @rule(root=roots, amounts=amounts)
    def ask_one_by_one_and_read(self, root, amounts):
        for amount in amounts:
            self.ask_without_waiting(root, [amount], False)
            self.check_answer(self.calls[-1])
        assert self.sim.ref(Desk, root).state().moves == self.desks[root].moves

    @rule(root=roots, amount=st.integers(-3, 3), fails=seldom)
    def tell(self, root, amount, fails):
        command = Move(self.new_token(fails), amount)
        self.refused_tells += self.model_move(root, command) is Rejected
        self.sim.ref(Desk, root).tell(command, correlation_id=f"visit-{command.token}")

    @precondition(lambda self: self.calls)
    @rule(which=st.integers(0, 20), changed=seldom)
    def repeat_an_id(self, which, changed):
        call = self.calls[which % len(self.calls)]
        if changed:
            with pytest.raises(CommandIdConflict):
                self.ask(call.root, Move(call.command.token, 99))
            return
        again = Call(call.root, call.command, call.expected, None)
        again.future = self.ask(call.root, call.command, block=False)
        assert self.check_answer(again) == self.check_answer(call)

    @rule(root=roots, to=trays, fails=seldom)
    def post(self, root, to, fails):
        post = Post(self.new_token(fails), to)
        self.model_post(root, post)
        self.tallies[to].append(post.token)
        self.ask(root, post, block=False)

    @rule(root=roots, cancels=seldom)
    def set_alarm(self, root, cancels):
        self.desks[root].alarm = token = None if cancels else self.new_token()
        self.sim.ref(Desk, root).ask(SetAlarm(token), correlation_id=f"visit-{token}")

    @rule(to=trays)
    def start_a_run(self, to):
        post = Post(self.new_token(), to)
        options = {"id": f"run-{post.token}", "correlation_id": f"visit-{post.token}"}
        self.runs[post] = self.sim.start(office.order, post, **options)

    @rule()
    def let_a_day_pass(self):
        self.sim.drain()
        self.sim.advance(office.DAY)
        for desk in self.desks.values():
            desk.rung += [desk.alarm] if desk.alarm else []
            desk.alarm = None
        self.sim.drain()

    @rule()
    def crash(self):
        self.sim.crash()
        self.has_crashed = True

    @rule(projector=st.sampled_from([office.Archive, office.Balances]))
    def rebuild(self, projector):
        self.sim.rebuild(projector)

    @precondition(lambda self: office.broken)
    @rule(discards=st.booleans())
    def mend_and_judge_the_dead_letters(self, discards):
        self.settle()
        office.broken.clear()
        letters = self.sim.dead_letters
        judge = letters.discard if discards else letters.replay
        dead, self.dead = self.dead, []
        for root, command in dead:
            assert judge(correlation_id=f"visit-{command.token}") == 1
            self.sim.drain()
            result = Rejected if discards else self.model_move(root, command)
            self.refused_tells += result is Rejected and not discards
            # Forget the call: the id's final outcome now differs from its first answer.
            self.calls = [call for call in self.calls if call.command is not command]
        judge(component="courier")
        for root, desk in self.desks.items():
            held, desk.held = desk.held, []
            for post in held[discards:]:
                self.model_post(root, post)

    def check_answer(self, call):
        if call.expected is not None:
            with pytest.raises(call.expected):
                call.future.get()
            return None
        receipt = call.future.get()
        assert [event.data for event in receipt.events] == [office.Moved(**vars(call.command))]
        return receipt

    @invariant()
    def what_is_acknowledged_is_committed_and_in_order(self):
        states = self.sim.states(Desk)
        for root, state in states.items():
            assert state.moves == self.desks[root].moves[: len(state.moves)]
        for call in self.calls:
            if call.future.done and self.check_answer(call):
                assert call.root in states
                assert call.command.token in states[call.root].moves

    @rule()
    def settle(self):
        sim = self.sim
        sim.drain()
        assert all(call.future.done for call in self.calls)
        self.what_is_acknowledged_is_committed_and_in_order()
        for root, desk in self.desks.items():
            state = sim.ref(Desk, root).state()
            assert (state.balance, state.moves) == (desk.balance, desk.moves)
            assert (state.bounced, state.rung) == (desk.bounced, desk.rung)
            assert sim.projector(office.Balances).by_root[root] == desk.balance
            assert list(dict.fromkeys(self.outside.seen[root])) == desk.moves
        for to in ("in", "out"):
            assert sim.ref(Tray, to).state().filed == self.filed[to]
        assert {to: sorted(each.tokens) for to, each in sim.states(Tally).items()} == self.tallies
        self.check_dead_letters()
        self.check_runs()
        for event in sim.events():
            if token := getattr(event.data, "token", None):
                assert event.correlation_id == f"visit-{token}"

    def check_dead_letters(self):
        letters = self.sim.dead_letters
        assert len(letters.list(component="desk")) == len(self.dead) + self.refused_tells
        held = {each.root: each.waiting + 1 for each in letters.list(component="courier")}
        assert held == {root: len(desk.held) for root, desk in self.desks.items() if desk.held}

    def check_runs(self):
        orders = self.sim.ref(Tray, "orders").state().filed
        for post, run in self.runs.items():
            state = run.result().state
            booked, unbooked = (orders.get(w, []).count(post.token) for w in ("booked", "unbooked"))
            charges, is_refunded = self.outside.charges[run.id], run.id in self.outside.refunded
            assert max(booked, unbooked, charges) <= 1
            if state is SagaState.COMPLETED:
                assert (booked, unbooked, charges, is_refunded) == (1, 0, 1, False)
            elif state is SagaState.FAILED:
                assert unbooked
                assert is_refunded or not charges
            else:
                assert self.sim.dead_letters.list(correlation_id=f"visit-{post.token}")
            if not (self.sim.schedule.faults or self.has_crashed):
                assert state is (SagaState.FAILED if post.to == SHUT else SagaState.COMPLETED)


@parts
def test_the_runtime_agrees_with_a_sequential_model(part):
    machine = seed(part)(lambda: RuntimeAgainstModel())
    run_state_machine_as_test(machine, settings=quick(PART, stateful_step_count=15))


@parts
def test_one_aggregate_takes_its_commands_once_and_in_order(part):
    """With no subscriber, a process never polls, and learns of others' commits only on locking."""
    sends = st.tuples(st.sampled_from(["ask", "ask later", "tell", "fail"]), st.integers(-2, 3))

    @seed(part)
    @quick(PART)
    @given(schedules(), st.lists(sends, min_size=8, max_size=16))
    def run(schedule, sends):
        office.broken.clear()
        balance, moves, futures = 0, [], []
        with Simulation([Desk], schedule) as sim:
            desk = sim.ref(Desk, "a")
            for token, (how, amount) in enumerate(sends):
                if how == "fail":
                    office.broken.add(token)
                elif balance + amount >= 0:
                    balance, moves = balance + amount, [*moves, token]
                if how == "tell":
                    desk.tell(Move(token, amount))
                    continue
                futures.append((token, desk.ask(Move(token, amount), block=False)))
                if how == "ask":
                    with contextlib.suppress(Rejected):
                        futures[-1][1].get()
                    assert desk.state().moves == moves
            sim.drain()
            assert desk.state().moves == moves
            assert [t for t, future in futures if not future.error] == [
                t for t, _ in futures if t in moves
            ]

    run()


def test_steps_that_wait_for_a_stalled_worker_are_no_failure_and_go_on():
    machine = RuntimeAgainstModel()
    stalls = Plan(faults=[("slow_step", 0), ("slow_step", 1)])
    machine.open(stalls, Config(workers=1, late_result_wait=100))
    for _ in range(3):
        machine.start_a_run("in")
    machine.settle()

    assert any("workers exhausted" in line for line in machine.sim.story)
    assert all(run.state.is_terminal for run in machine.runs.values())
    machine.teardown()
