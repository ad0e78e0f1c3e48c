"""An application that uses every call which controls a run, and a story for each of those calls.

A story is a generator function of a `Stage`, a run id and a source of chance. It makes its calls,
yields, and checks their outcome once all work has come to rest. The same stories are played against
processes that are killed, and in a `Simulation`.
"""

import asyncio
import hashlib
import logging
import random
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import pytest
from sqlalchemy.orm import Session

from sagacity import (
    Config,
    Cron,
    EventRouter,
    Limit,
    Rejected,
    Retry,
    RunContext,
    RunFailed,
    SagaState,
    Start,
    StepContext,
    StepFailed,
    workflow,
)
from sagacity.model import SECOND
from tests.logbook import Write, Written, logbook
from tests.workflows.leftovers import leftovers

TIMEOUT, BEAT = 0.5, 0.05
"""The seconds that an attempt may stay silent, and the seconds between two heartbeats."""
CONFIG = Config(claim_time=0.6, late_result_wait=0.5, max_crashes=10**6, snapshot_every=10)
RETRY = Retry(attempts=1000, delay=0.01, max_delay=0.1)
STEP = {"idempotent": True, "timeout": TIMEOUT}
LATE = {"StillRunning", "LateSuccess", "LateError"}
"""The dead letters that a stalled attempt may cause. These are replayed; no other is allowed."""


class Effect(NamedTuple):
    """A line of the effects log."""

    run: str
    verb: str
    name: str
    key: str
    at: float


class Outside:
    """The effects log, which is kept outside the store."""

    machine = ""

    def __init__(self):
        self._by_run = defaultdict(list)

    def now(self):
        return datetime.now(UTC)

    def note(self, run, verb, name="", key=""):
        self._append(Effect(run, verb, name, key, self.now().timestamp()))

    def _append(self, effect):
        self._by_run[effect.run].append(effect)

    def of(self, run, *verbs):
        return [each for each in self._by_run[run] if each.verb in verbs]

    def standing(self, run):
        """The sorted names of a run's effects that were not undone afterwards."""
        last = {each.key: each for each in self.of(run, "do", "undo")}
        return sorted(each.name for each in last.values() if each.verb == "do")

    @contextmanager
    def noting_logs(self):
        """Inside this block, note each line that a body of this module writes to `run.logger`."""
        logger, handler = logging.getLogger(__name__), logging.Handler()
        handler.emit = lambda record: self.note(record.run_id, "log", record.getMessage())
        logger.addHandler(handler)
        try:
            yield
        finally:
            logger.removeHandler(handler)


class Stage:
    """What a story acts through.

    `stranger` is a runtime without the workflows. It only stores its messages, so the turns that
    handle them run in the workers. `pause(seconds)` lets time pass. `engine` is that of the
    application's own database.
    """

    engine = None

    def __init__(self, runtime, stranger, outside, pause, patience):
        self.runtime, self.stranger, self.outside = runtime, stranger, outside
        self.pause, self.patience = pause, patience
        self.figures, self.cancel_delays = Counter(), []

    def until(self, condition):
        deadline = self.outside.now() + timedelta(seconds=self.patience)
        while not (value := condition()):
            assert self.outside.now() < deadline, f"it never came true; letters: {self.letters()}"
            self.pause(BEAT)
        return value

    def letters(self):
        return self.runtime.dead_letters.list()

    def replay_late_letters(self, root=None):
        for letter in self.letters():
            if letter.event_type in LATE and root in (None, letter.root):
                with suppress(LookupError):  # The letter goes away when its attempt ends.
                    self.runtime.dead_letters.replay(letter.id)
                    self.figures[f"{letter.event_type} letters"] += 1

    def end(self, run):
        """Wait until a run has completed or is wholly undone, and return its result."""

        def result_if_final():
            if (result := run.result(self.patience)).state is not SagaState.COMPENSATION_FAILED:
                return result
            self.replay_late_letters(run.id)

        return self.until(result_if_final)

    def found(self, flow, id):
        """Wait until a run that something else starts exists, and return it."""
        self.until(lambda: [*self.runtime.events(domain=flow, root=id)])
        return self.runtime.run(id, workflow=flow)

    def events(self, run, *types):
        stream = self.runtime.events(domain=run.workflow, root=run.id)
        return [each for each in stream if each.type in types]

    def come_to_rest(self):
        """Wait until no run is open, and no dead letter, permit or attempt is left in the store."""

        def is_at_rest():
            self.replay_late_letters()
            assert [each for each in self.letters() if each.event_type not in LATE] == []
            unfinished = set(SagaState) - {SagaState.COMPLETED, SagaState.FAILED}
            is_open = any(self.runtime.runs(state=each, limit=1) for each in unfinished)
            return not (is_open or self.letters() or leftovers(self.runtime))

        self.until(is_at_rest)


async def do(ctx: StepContext, name: str, seconds: float = 0.02) -> str:
    """Have an effect after a while. Each attempt gives another result."""
    await asyncio.sleep(seconds)
    ctx.resolve(Outside).note(ctx.run_id, "do", name, ctx.idempotency_key)
    return f"{ctx.idempotency_key}/{ctx.attempt}"


async def undo(ctx: StepContext, result: str | None, name: str, seconds: float = 0.02) -> None:
    await asyncio.sleep(seconds)
    ctx.resolve(Outside).note(ctx.run_id, "undo", name, ctx.action_key)


def undoable(run, name, seconds=0.02):
    return run.step(do, name, seconds, compensate=undo, name=name, **STEP)


# Races


async def linger(ctx: StepContext) -> None:
    while not ctx.resolve(Outside).of(ctx.run_id, "release"):
        ctx.heartbeat()
        await asyncio.sleep(BEAT)


@workflow("race")
async def race(run: RunContext, delays: list[float]) -> int:
    async def lane(number):
        await undoable(run, f"hold-{number}", delays[number])
        await undoable(run, f"book-{number}", delays[-number])
        return number

    winner = await run.first(lane(0), lane(1), lane(2))
    await undoable(run, "pay")
    await run.first(run.step(linger, **STEP), run.sleep(BEAT))
    return winner


def a_race_has_one_winner_and_its_losers_are_undone(stage, id, chance):
    run = stage.runtime.start(race, [chance.uniform(0, 0.15) for _ in range(3)], id=id)
    assert [*run.stream(timeout=stage.patience)] == []  # The stream ends when the run does.
    at_end = stage.outside.standing(id)
    stage.outside.note(id, "release")  # Until now, the loser with nothing to undo could not end.
    winner = stage.end(run).raise_for_failure()
    yield
    assert [each.data.winner for each in stage.events(run, "RaceDecided")] == [winner, 1]
    assert at_end == stage.outside.standing(id) == [f"book-{winner}", f"hold-{winner}", "pay"]
    stage.figures["losing steps undone"] += len({e.key for e in stage.outside.of(id, "undo")})


# Cancels, heartbeats and deadlines


@contextmanager
def working(ctx, name):
    (outside := ctx.resolve(Outside)).note(ctx.run_id, "do", name, ctx.idempotency_key)
    try:
        yield
    finally:
        outside.note(ctx.run_id, "stop", name, str(ctx.attempt))


async def toil(ctx: StepContext, how: str) -> str:
    with working(ctx, how):
        while how == "cancellable" or not ctx.is_cancelled:
            ctx.heartbeat()
            ctx.emit("working")
            await asyncio.sleep(BEAT)
    return "unfinished work"


def toil_on_a_thread(ctx: StepContext, how: str) -> str:
    with working(ctx, how):
        while not ctx.is_cancelled:
            ctx.heartbeat()
            ctx.emit("working")
            time.sleep(BEAT)
    return "unfinished work"


async def clear_up(ctx: StepContext, result: str | None, how: str) -> None:
    ctx.resolve(Outside).note(ctx.run_id, "undo", str(result), ctx.action_key)


@workflow("endless")
async def endless(run: RunContext, how: str) -> None:
    await undoable(run, "before")
    if how == "message":
        await run.receive(str)
    elif how == "sleep":
        await run.sleep(86_400)
    else:
        action = toil_on_a_thread if how == "thread" else toil
        await run.step(action, how, compensate=clear_up, cancellable=how == "cancellable", **STEP)


def a_cancel_stops_a_running_step(stage, id, chance, ways=("cancellable", "flag", "thread")):
    run = stage.runtime.start(endless, chance.choice(ways), id=id)
    next(islice(run.stream(timeout=stage.patience), chance.randrange(8), None))
    run.cancel()
    cancelled_at = stage.outside.now().timestamp()
    result = stage.end(run)
    yield
    assert (result.state, result.is_cancelled, result.refusal) == (SagaState.FAILED, True, None)
    assert stage.outside.standing(id) == []
    # The attempt was in doubt, so its compensation was given no result.
    assert {each.name for each in stage.outside.of(id, "undo")} == {"None", "before"}
    stops = [each.at - cancelled_at for each in stage.outside.of(id, "stop")]
    stage.cancel_delays += [each for each in stops if each >= 0]


def end_of_lease(ctx):
    """The time at which the lease that covers an attempt runs out, unless it is renewed."""
    now, claim = ctx.resolve(Outside).now().timestamp(), ctx._claim
    return now + (claim.lease.until - claim.ticks()) / SECOND


async def copy(ctx: StepContext, falls_silent: bool) -> None:
    """Send heartbeats for longer than the timeout. One attempt may then hang."""
    outside = ctx.resolve(Outside)
    for _ in range(round(1.5 * TIMEOUT / BEAT)):
        ctx.heartbeat()
        outside.note(ctx.run_id, "beat", str(end_of_lease(ctx)), str(ctx.attempt))
        await asyncio.sleep(BEAT)
    if falls_silent and not outside.of(ctx.run_id, "hang"):
        outside.note(ctx.run_id, "hang")
        await asyncio.sleep(86_400)


@workflow("copying")
async def copying(run: RunContext, falls_silent: bool) -> None:
    await run.step(copy, falls_silent, cancellable=True, **STEP)


def an_attempt_times_out_only_when_its_heartbeats_stop(stage, id, chance):
    run = stage.runtime.start(copying, chance.random() < 0.5, id=id)
    stage.end(run).raise_for_failure()
    yield
    for event in stage.events(run, "StepStarted", "StepFailed"):
        at, attempt = event.recorded_at.timestamp(), str(event.data.attempt)
        if event.type == "StepStarted":
            began = at
        elif "timed out" in event.data.error:
            beats = [e for e in stage.outside.of(id, "beat") if e.key == attempt and e.at < at]
            times = [began, *(each.at for each in beats), at]
            if max(b - a for a, b in pairwise(times)) > TIMEOUT / 2:
                stage.figures["silent attempts timed out"] += 1
                continue
            # Heartbeats do not count once a stalled process has let its lease run out.
            lease_ends = [float(each.name) for each in beats]
            has_lapsed = any(end <= then for end, then in zip(lease_ends, times[2:], strict=True))
            assert has_lapsed, f"heartbeats at {times[1:-1]}, leases until {lease_ends}, end {at}"
            stage.figures["attempts timed out as their lease ran out"] += 1


@workflow("guardian")
async def guardian(run: RunContext, how: str) -> None:
    with suppress(StepFailed):
        await run.child(endless, how, id=f"{run.id}+child", deadline=TIMEOUT)


single, pair = Limit("single", concurrency=1), Limit("pair", concurrency=2)


def a_deadline_cancels_a_run_whatever_it_waits_for(stage, id, chance):
    runtime, earliest = stage.runtime, stage.outside.now() + timedelta(seconds=TIMEOUT)
    ways = ["message", "sleep", "cancellable", "flag"]
    own = runtime.start(endless, chance.choice(ways), id=id, deadline=TIMEOUT)
    parent = runtime.start(guardian, chance.choice(ways), id=f"{id}+parent")
    holder = runtime.start(job, True, id=f"{id}+holder", limit=single.key(id))
    stage.until(lambda: holder.state is SagaState.RUNNING)
    queued = runtime.start(job, False, id=f"{id}+queued", limit=single.key(id), deadline=TIMEOUT)
    runs = own, queued, stage.found(endless, f"{parent.id}+child")
    results = [stage.end(each) for each in runs]
    holder.send("go")
    yield
    assert (parent.state, stage.events(queued, "RunAdmitted")) == (SagaState.COMPLETED, [])
    for run, result in zip(runs, results, strict=True):
        assert (result.error, result.is_cancelled) == ("cancelled at its deadline", True)
        [cancel] = stage.events(run, "RunCancelled")
        assert cancel.recorded_at >= earliest
        assert stage.outside.standing(run.id) == []


# Queues and placement


@workflow("job")
async def job(run: RunContext, waits: bool) -> None:
    await (run.receive(str) if waits else undoable(run, "work"))


@workflow("foreman")
async def foreman(run: RunContext, order: tuple[str, int]) -> None:
    await run.child(job, False, id=run.id + "+job", limit=pair.key(order[0]), priority=order[1])


def start_job(event, context):
    key, priority = event.text.split()
    id = context.source.root + "+job"
    return Start(job, False, id=id, limit=pair.key(key), priority=int(priority))


Orders = logbook("orders")
dispatch = EventRouter("dispatch", source=Orders).on(Written, start_job)


def most_at_once(stage, runs, begin="RunAdmitted"):
    """The most of these runs that were open together, going by the positions of their events."""
    bounds = [each for run in runs for each in stage.events(run, begin, "RunEnded")]
    bounds.sort(key=lambda each: each.position)
    return max(accumulate(1 if each.type == begin else -1 for each in bounds))


def queued_runs_begin_by_priority_and_age_within_their_limit(stage, id, chance):
    runtime, limit, queued = stage.runtime, pair.key(id), []
    holders = [runtime.start(job, True, id=f"{id}+{each}", limit=limit) for each in "ab"]
    stage.until(lambda: all(each.state is SagaState.RUNNING for each in holders))
    for number, way in enumerate(chance.sample(["caller", "caller", "parent", "saga"], 4)):
        name, priority = f"{id}+{number}", chance.randint(-1, 1)
        if way == "caller":
            runtime.start(job, False, id=f"{name}+job", limit=limit, priority=priority)
        elif way == "parent":
            runtime.start(foreman, (id, priority), id=name)
        else:
            runtime.ref(Orders, name).ask(Write(f"{id} {priority}"))
        queued.append((-priority, number, stage.found(job, f"{name}+job")))
        stage.until(lambda: runtime.status().limits["pair"].waiting == len(queued))
    in_order = [run for *_, run in sorted(queued)]
    stage.end(runtime.start(job, False, id=f"{id}+other", limit=pair.key(f"{id}+other")))
    assert {each.state for each in in_order} == {SagaState.PENDING}
    holders[0].send("go")  # One permit comes free, so the queued runs go one by one.
    for each in in_order:
        stage.end(each).raise_for_failure()
    holders[1].send("go")
    yield
    assert most_at_once(stage, holders + in_order) == 2
    admitted = {run: stage.events(run, "RunAdmitted")[0].position for run in in_order}
    # A permit that stays unused for twice `claim_time` goes to the next run. Its run asks again.
    prompt = [run for run in in_order if len(stage.events(run, "RunQueued")) == 1]
    assert prompt == sorted(prompt, key=admitted.get), admitted
    stage.figures["queues reordered by a lapse"] += in_order != sorted(in_order, key=admitted.get)


async def locate(ctx: StepContext) -> None:
    (outside := ctx.resolve(Outside)).note(ctx.run_id, "ran", outside.machine)
    await asyncio.sleep(0.1)


@workflow("render")
async def render(run: RunContext, _: None) -> None:
    await run.step(locate, **STEP)


@workflow("film")
async def film(run: RunContext, _: None) -> None:
    await run.step(locate, **STEP)
    await run.child(render, None, id=f"{run.id}+render")
    await run.step(locate, **STEP)


def steps_run_only_where_their_workflow_is_listed(stage, id, chance):
    stage.end(stage.runtime.start(film, None, id=id)).raise_for_failure()
    yield
    assert {each.name for each in stage.outside.of(id, "ran")} == {"web"}
    assert {each.name for each in stage.outside.of(f"{id}+render", "ran")} == {"gpu"}


# Questions, messages and generations


@dataclass(frozen=True)
class Bid:
    amount: int


@workflow("auction")
async def auction(run: RunContext, _: None) -> list[str]:
    tickets = []

    def judge(bid: Bid) -> str:
        if bid.amount < 0:
            raise Rejected(f"refused after {len(tickets)} bids")
        tickets.append(f"{bid.amount} {run.new_id()}")
        return tickets[-1]

    for _ in range(3):
        await run.answer(Bid, judge)
        await undoable(run, "record")
    return tickets


def an_ask_has_one_answer_however_often_it_is_repeated(stage, id, chance):
    own = stage.runtime.start(auction, None, id=id)
    handles = [own, *[stage.stranger.run(id, workflow="auction")] * 3]

    def ask(amount):
        options = {"command_id": f"bid {amount}", "timeout": stage.patience, "block": False}
        futures = [chance.choice(handles).ask(Bid(amount), **options) for _ in range(2)]
        return {reply_of(each) for each in futures}

    def reply_of(future):
        try:
            return future.get()
        except Rejected as refusal:
            return refusal.reason

    replies = {amount: ask(amount) for amount in (1, -1, 2, -2, 3)}
    tickets = stage.end(own).raise_for_failure()
    yield
    assert [replies[each] for each in (1, 2, 3)] == [{each} for each in tickets]
    assert [replies[-each] for each in (1, 2)] == [{f"refused after {n} bids"} for n in (1, 2)]
    assert {amount: ask(amount) for amount in replies} == replies
    assert len(stage.events(own, "Replied")) == len(replies)


@workflow("mailbox")
async def mailbox(run: RunContext, seen: list[str]) -> list[str]:
    message = await run.receive(str)
    await run.step(do, message, compensate=undo, **STEP)
    if message == "fail":
        raise Rejected(" ".join(seen))
    return seen if message == "end" else run.continue_as_new([*seen, message])


def messages_and_the_permit_carry_over_to_each_generation(stage, id, chance):
    runtime, last = stage.runtime, chance.choice(["end", "fail"])
    for early in "aba":
        runtime.send(mailbox, id, early, command_id=early)
    run = runtime.start(mailbox, [], id=id, limit=single.key(id))
    stage.until(lambda: stage.outside.standing(id))
    follower = runtime.start(job, False, id=f"{id}+next", limit=single.key(id))
    for message in [*"cbdcea", last]:
        stage.stranger.run(id, workflow="mailbox").send(message, command_id=message)
    result = stage.end(run)
    stage.end(follower)
    yield
    assert (result.value or result.refusal.reason.split()) == [*"abcde"]
    # A key that two generations shared would stand for only one of their effects.
    assert stage.outside.standing(id) == [*"abcde"] + ["end"] * (last == "end")
    assert [e.data.generation for e in stage.events(run, "RunStarted", "RunContinued")] == [5]
    [ended], [admitted] = stage.events(run, "RunEnded"), stage.events(follower, "RunAdmitted")
    assert ended.position < admitted.position


def a_message_sent_within_a_transaction_arrives_once_if_it_commits(stage, id, chance):
    committed, start_at = [], chance.randrange(5)
    for place, message in enumerate([*"abcd", "end"]):
        if place == start_at:
            run = stage.runtime.start(mailbox, [], id=id)
        with Session(stage.engine) as session:
            stage.runtime.send(mailbox, id, message, within=session)
            if message == "end" or chance.random() < 0.7:
                session.commit()
                committed.append(message)
    seen = stage.end(run).raise_for_failure()
    yield
    assert [*seen, "end"] == committed


# Forks, listings and large values


@workflow("order")
async def order(run: RunContext, failing: list[str]) -> list[str]:
    results = [await run.step(do, "think", **STEP)]
    results += [await undoable(run, "hold"), await undoable(run, "pay")]
    if run.id in failing:
        raise Rejected(" ".join(results))
    return results


def a_fork_neither_repeats_nor_undoes_what_it_reused(stage, id, chance):
    failing = [each for each in (id, f"{id}+fork") if chance.random() < 0.5]
    original = stage.runtime.start(order, failing, id=id)
    results = [stage.end(original)]
    fork = original.fork(at="pay", id=f"{id}+fork")
    assert original.fork(at="pay", id=fork.id) == fork
    results.append(stage.end(fork))
    yield
    old, new = (each.value or each.refusal.reason.split() for each in results)
    # An original that failed has undone "hold", so its fork must run that again.
    again = ["hold", "pay"] if id in failing else ["pay"]
    assert [a == b for a, b in zip(old, new, strict=True)] == [True, id not in failing, False]
    assert sorted({each.name for each in stage.outside.of(fork.id, "do", "undo")}) == again
    assert stage.outside.standing(fork.id) == ([] if fork.id in failing else again)
    assert stage.outside.standing(id) == (["think"] if id in failing else ["hold", "pay", "think"])


@workflow("review")
async def review(run: RunContext, _: None) -> str:
    await undoable(run, "draft")
    run.logger.warning("drafted")
    verdict = await run.receive(str)
    await undoable(run, "file")
    if verdict == "no":
        raise Rejected("it is bad", "bad")
    return verdict


def three_reviews(stage, id):
    """Start three runs, and wait until each has logged and waits for its verdict."""
    options = {"metadata": {"tenant": id}}
    runs = [stage.runtime.start(review, None, id=f"{id}+{n}", **options) for n in range(3)]
    stage.until(lambda: all(stage.events(each, "WaitingFor") for each in runs))
    return runs


def listings_and_results_tell_how_each_run_ended(stage, id, chance):
    def listed(**filters):
        return {each.id for each in stage.runtime.runs(metadata={"tenant": id}, **filters)}

    completed, refused, cancelled = runs = three_reviews(stage, id)
    assert listed(state=SagaState.RUNNING, cancelled=False) == {each.id for each in runs}
    assert listed(ended=(datetime(2000, 1, 1, tzinfo=UTC), None)) == set()
    stage.stranger.run(completed.id, workflow="review").send("yes")
    stage.stranger.run(refused.id, workflow="review").send("no")
    cancelled.cancel()
    results = [stage.end(each) for each in runs]
    yield
    assert [each.is_cancelled for each in results] == [False, False, True]
    assert [each.refusal and each.refusal.code for each in results] == [None, "bad", None]
    assert results[0].raise_for_failure() == "yes"
    for result, error in zip(results[1:], (Rejected, RunFailed), strict=True):
        with pytest.raises(error):
            result.raise_for_failure()
    assert listed(cancelled=True) == {cancelled.id}
    assert listed(cancelled=False) == {completed.id, refused.id}
    assert listed(state=SagaState.FAILED) == {refused.id, cancelled.id}
    for filter, type in (("started", "RunStarted"), ("ended", "RunEnded")):
        times = {each.id: stage.events(each, type)[-1].recorded_at for each in runs}
        bound = chance.choice([*times.values()])
        assert listed(**{filter: (bound, None)}) == {k for k, at in times.items() if at >= bound}
        assert listed(**{filter: (None, bound)}) == {k for k, at in times.items() if at < bound}


def a_replay_logs_nothing_again(stage, id, chance):
    runs = three_reviews(stage, id)
    # A turn that failed to commit is run again, so a line may have been written twice by now.
    lines = [stage.outside.of(each.id, "log") for each in runs]
    for each in runs:
        stage.stranger.run(each.id, workflow="review").send("yes")
        stage.end(each)
    yield
    assert all(lines)
    assert [stage.outside.of(each.id, "log") for each in runs] == lines


def reverse(ctx: StepContext, data: bytes) -> bytes:
    return data[::-1]


@workflow("mirror")
async def mirror(run: RunContext, data: bytes) -> bytes:
    return await run.step(reverse, data, idempotent=True)


def a_value_of_several_mebibytes_comes_back_whole(stage, id, chance):
    data = random.Random(id).randbytes(3 * 2**20)
    run, digest = stage.runtime.start(mirror, data, id=id), hashlib.sha256(data[::-1]).digest()
    del data
    stage.end(run)
    yield
    assert hashlib.sha256(run.result().raise_for_failure()).digest() == digest


# Streams and crons

WORDS = 20


async def speak(ctx: StepContext) -> int:
    for number in range(WORDS):
        ctx.emit(number)
        ctx.heartbeat()
        await asyncio.sleep(0.01)
    return ctx.attempt


@workflow("speech")
async def speech(run: RunContext, _: None) -> list[int]:
    return [await run.step(speak, **STEP), await run.step(speak, **STEP)]


def a_reader_that_resumes_gets_each_item_once_and_in_order(stage, id, chance):
    run, items = stage.runtime.start(speech, None, id=id), []
    while some := [*islice(run.stream(len(items), timeout=stage.patience), chance.randint(1, 9))]:
        items += some
    attempts = stage.end(run).raise_for_failure()
    yield
    whole, values = [*run.stream()], defaultdict(list)
    assert items == whole[: len(items)]
    assert [each.position for each in whole] == [*range(1, len(whole) + 1)]
    for each in items:
        values[each.step, each.attempt].append(each.value)
    assert all(each == [*range(len(each))] for each in values.values())
    successes = zip(run.result().results, attempts, strict=True)
    assert [len(values[each]) for each in successes] == [WORDS] * 2
    stage.figures["items"] += len(whole)
    stage.figures["attempts cut off while emitting"] += len(values) - 2


@workflow("chime")
async def chime(run: RunContext, tick: datetime) -> None:
    await undoable(run, "chime", 0.1)


clock = Cron("clock", "* * * * * *", chime)


def a_paused_cron_runs_only_what_is_triggered(stage, id, chance):
    def history(*types):
        return [each for each in stage.runtime.events(domain="clock") if each.type in types]

    cron, earlier = stage.stranger.cron("clock"), len(history("Paused"))
    cron.pause()
    [paused] = stage.until(lambda: history("Paused")[earlier:])
    [triggered] = {cron.trigger(command_id=id) for _ in range(2)}
    stage.end(stage.found(chime, triggered)).raise_for_failure()
    stage.until(lambda: stage.outside.now() > paused.recorded_at + timedelta(seconds=1))
    resumed_at = stage.outside.now()  # The cron may handle the request much later.
    cron.resume()
    [resumed] = stage.until(lambda: history("Resumed")[earlier:])
    cron.trigger(command_id=f"{id}+again")
    stage.until(lambda: any(each.sequence > resumed.sequence for each in history("TickStarted")))
    yield
    for tick in history("TickStarted"):
        assert not paused.sequence < tick.sequence < resumed.sequence
        assert not paused.recorded_at < tick.data.tick < resumed_at
    assert [each.data.run_id for each in history("Triggered")].count(triggered) == 1
    runs = stage.runtime.runs(workflow=chime)
    started = [each.data.run_id for each in history("TickStarted", "TriggerStarted")]
    assert sorted(started) == sorted(each.id for each in runs)
    assert f"{triggered}+again" in started
    if not earlier:  # This check covers all of the cron's runs, so it is made once.
        assert most_at_once(stage, runs, "RunStarted") == 1


ANYWHERE = [race, endless, copying, guardian, job, foreman, auction, mailbox, order, review]
ANYWHERE += [mirror, speech, chime, single, pair, Orders, dispatch]
COMPONENTS = [*ANYWHERE, clock, film, render]
MACHINES = {"web": [*ANYWHERE, clock, film], "gpu": [*ANYWHERE, clock, render]}
"""The components whose stored work each worker does."""
