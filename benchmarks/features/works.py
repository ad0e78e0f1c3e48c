"""Sagacity's work for each feature. The caller decides which interface the work goes through."""

import json
from collections import Counter
from contextlib import redirect_stderr
from decimal import Decimal
from typing import Any

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from benchmarks.features import domain
from benchmarks.features.callers import Caller
from benchmarks.features.domain import Invoice, Meter, Reading, Record, Recorded, RecordLater, new
from benchmarks.features.trials import Trial
from benchmarks.measure import expect
from sagacity import Config, Runtime
from sagacity.config import LoggingConfig, ObservabilityConfig

STREAM_LENGTH = 10
EDITS_IN_A_TURN = 3


def _totals(runtime: Runtime, aggregate: type[Meter] = Meter) -> list[Decimal]:
    return [state.total for state in runtime.states(aggregate).values()]


async def asks(caller: Caller, trial: Trial) -> None:
    async with caller.open() as runtime:
        for commands in trial.turns():
            for command in commands:
                await caller.ask(command)
        trial.check_totals(_totals(runtime))


async def tells(caller: Caller, trial: Trial) -> None:
    async with caller.open() as runtime:
        for commands in trial.turns():
            for command in commands:
                await caller.tell(command)
            await caller.call(runtime.drain)
        trial.check_totals(_totals(runtime))


async def outbox(caller: Caller, trial: Trial) -> None:
    async with caller.open_with_database() as runtime:
        for commands in trial.turns():
            for command in commands:
                await caller.tell_in_transaction(command)
            await caller.call(runtime.drain)
        trial.check_totals(_totals(runtime))


async def in_flight(
    caller: Caller, trial: Trial, kind: type[Reading] = Record, **options: Any
) -> None:
    async with caller.open(**options) as runtime:
        for commands in trial.turns(kind):
            await caller.ask_in_flight(commands)
        trial.check_totals(_totals(runtime))


async def timers(caller: Caller, trial: Trial) -> None:
    await in_flight(caller, trial, RecordLater)


async def logged(caller: Caller, trial: Trial) -> None:
    """Two JSON lines for each command, written to a file."""
    logging = LoggingConfig(format="json", level="info")
    config = Config(observability=ObservabilityConfig(logging=logging))
    with open(path := trial.place.folder / "log", "w") as log, redirect_stderr(log):
        await in_flight(caller, trial, config=config)
    ids = {json.loads(line).get("command_id") for line in path.read_text().splitlines()}
    expect("the number of logged commands", len(ids - {None}), len(trial.given))


async def traced(caller: Caller, trial: Trial) -> None:
    """Every command is sampled, and its spans are counted where an exporter would take them."""
    spans: Counter[str] = Counter()

    class Counting(SpanProcessor):
        def on_end(self, span: Any) -> None:
            spans[span.name] += 1

    (provider := TracerProvider()).add_span_processor(Counting())
    await in_flight(caller, trial, tracer_provider=provider)
    expect("whether every command was traced", spans.total() >= len(trial.given), True)


async def _billing(caller: Caller, trial: Trial, component: object) -> None:
    async with caller.open(component) as runtime:
        for commands in trial.turns():
            await caller.ask_in_flight(commands)
        trial.check_totals(_totals(runtime, Invoice))


async def saga(caller: Caller, trial: Trial) -> None:
    await _billing(caller, trial, domain.router)


async def process_manager(caller: Caller, trial: Trial) -> None:
    await _billing(caller, trial, domain.Billing)


async def projector(caller: Caller, trial: Trial, kind: type[domain.Plain] = domain.Plain) -> None:
    async with caller.open(kind) as runtime:
        for commands in trial.turns():
            await caller.ask_in_flight(commands)
        trial.check_ids(runtime.projector(kind).seen)


async def async_projector(caller: Caller, trial: Trial) -> None:
    await projector(caller, trial, domain.Async)


async def transactional_projector(caller: Caller, trial: Trial) -> None:
    async with caller.open_with_database(caller.transactional_projector):
        for commands in trial.turns():
            await caller.ask_in_flight(commands)
        trial.check_ids(caller.ids_in_database())


async def _rebuilds(caller: Caller, trial: Trial, kind: type) -> None:
    await caller.ask_in_flight(trial.readings(trial.size))
    for _ in trial.repeats(trial.size):
        await caller.call(caller.runtime.rebuild, kind)


async def rebuild(caller: Caller, trial: Trial, kind: type[domain.Plain] = domain.Plain) -> None:
    async with caller.open(kind) as runtime:
        await _rebuilds(caller, trial, kind)
        trial.check_ids(runtime.projector(kind).seen)


async def rebuild_in_memory(caller: Caller, trial: Trial) -> None:
    await rebuild(caller, trial, domain.InMemory)


async def transactional_rebuild(caller: Caller, trial: Trial) -> None:
    async with caller.open_with_database(caller.transactional_projector):
        await _rebuilds(caller, trial, caller.transactional_projector)
        trial.check_ids(caller.ids_in_database())


async def transactional_steps(caller: Caller, trial: Trial) -> None:
    async with caller.open_with_database(flow := caller.transactional_workflow) as runtime:
        for readings in trial.turns(Reading):
            runs = await caller.gather(runtime.start(flow, each, block=False) for each in readings)
            for result in await caller.gather(run.result(block=False) for run in runs):
                result.raise_for_failure()
            await caller.call(runtime.drain)
        trial.check_ids(caller.ids_in_database())


async def children(caller: Caller, trial: Trial) -> None:
    async with caller.open(domain.parent, domain.child) as runtime:
        for readings in trial.turns(Reading):
            run = await caller.call(runtime.start, domain.parent, readings)
            expect("the children's results", (await caller.call(run.result)).value, readings)


async def messages(caller: Caller, trial: Trial) -> None:
    async with caller.open(domain.listener) as runtime:
        for readings in trial.turns(Reading):
            run = await caller.call(runtime.start, domain.listener, len(readings))
            for reading in readings:
                await caller.call(run.send, reading)
            items = await caller.read_stream(run)
            expect("the stream", [Reading(**item) for item in items], readings)


async def imports(caller: Caller, trial: Trial) -> None:
    async with caller.open() as runtime:
        for events in trial.turns(Recorded):
            for first in range(0, len(events), STREAM_LENGTH):
                history = [(each, each.at) for each in events[first : first + STREAM_LENGTH]]
                runtime.import_history(Meter, events[first].id, history, timers=[])
        trial.check_totals(_totals(runtime))


async def _edits(caller: Caller, trial: Trial, edit: Any) -> None:
    """Edit a few short streams, in a store of `size` events. An edited stream adds up to 0."""
    edited = EDITS_IN_A_TURN * (trial.timed_turns + 1)
    roots = max(trial.size // STREAM_LENGTH, edited)
    async with caller.open() as runtime:
        refs = [runtime.ref(Meter, root) for root in range(roots)] * STREAM_LENGTH
        await caller.gather(ref.ask(new(Record), block=False) for ref in refs)
        for turn in trial.repeats(EDITS_IN_A_TURN):
            for root in range(turn * EDITS_IN_A_TURN, (turn + 1) * EDITS_IN_A_TURN):
                expect("the number of events", edit(runtime, root).events, STREAM_LENGTH)
        expect("the number of untouched streams", sum(map(bool, _totals(runtime))), roots - edited)


async def erasures(caller: Caller, trial: Trial) -> None:
    await _edits(caller, trial, lambda runtime, root: runtime.erase(Meter, root, reason="asked"))


async def rewrites(caller: Caller, trial: Trial) -> None:
    def masked(event: Recorded) -> Recorded:
        return event.model_copy(update={"amount": Decimal(0)})

    await _edits(
        caller, trial, lambda runtime, root: runtime.rewrite(Meter, root, masked, reason="asked")
    )
