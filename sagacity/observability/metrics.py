"""Prometheus counters and histograms, updated once a batch."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from prometheus_client import Counter, Gauge, Histogram

from sagacity.limits import storable_text
from sagacity.model import COMMANDS, EVENT, SECOND
from sagacity.observability.reports import BatchReport, TurnReport

CODES_PER_DOMAIN: Final = 50
STATEFUL: Final = "aggregate", "process manager", "workflow"
_SAGAS = "saga", "process manager"
_SECONDS = 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60
_TURNS = 1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000

Pair = tuple[str, str]


class Instruments:
    """Every metric. They belong to no registry: one collector stands for them all."""

    def __init__(self, namespace: str) -> None:
        self.all: dict[str, Counter | Gauge | Histogram] = {}

        def add(kind: Any, name: str, help: str, *labels: str, **options: Any) -> Any:
            name = f"{namespace}_{name}"
            self.all[name] = kind(name, help, labels, registry=None, **options)
            return self.all[name]

        def counter(*arguments: str) -> Any:
            return add(Counter, *arguments)

        def timer(*arguments: str) -> Any:
            return add(Histogram, *arguments, buckets=_SECONDS)

        def of_process(*arguments: str) -> Any:
            return add(Gauge, *arguments, multiprocess_mode="livesum")

        def of_store(*arguments: str) -> Any:
            return add(Gauge, *arguments, multiprocess_mode="mostrecent")

        self.commands = counter("commands_total", "Commands received.", "domain", "type")
        self.rejected = counter("commands_rejected_total", "Commands refused.", "domain", "code")
        self.events = counter("events_total", "Events persisted.", "domain", "type")
        self.restarts = counter("restarts_total", "Actors discarded on a failure.", "component")
        self.replay = timer("replay_duration_seconds", "Time to rebuild a state.", "domain")
        self.saga = timer("saga_latency_seconds", "From an event to a saga's commit.", "saga")
        self.commit = timer("commit_duration_seconds", "Time to write and commit a batch.")
        self.batch = add(Histogram, "batch_size", "Turns in a commit.", buckets=_TURNS)
        self.actors = of_process("live_actors", "Actors in memory.")
        self.mailbox = of_process("mailbox_depth", "Callers' messages not yet stored.")
        self.dlq = of_store("dlq_depth", "Dead letters.", "domain")
        self.lag = of_store("subscriber_lag", "Events not yet handled.", "component")
        self.backlog = of_store("backlog", "Stored messages not yet handled.", "component")
        self.runs = of_store("runs", "Workflow runs.", "workflow", "state")
        waits = "workflow", "kind"
        self.runs_waiting = of_store("runs_waiting", "Open runs, by what they wait for.", *waits)
        self.since = of_store("runs_waiting_since_seconds", "Of the longest wait.", *waits)
        self.failing = of_store("failing", "Messages that are being tried again.", "component")
        self.permits = of_store("limit_in_use", "Attempts that hold a permit.", "limit")
        self.waiting = of_store("limit_waiting", "Attempts that wait for a permit.", "limit")


class _Series(dict[Pair, Any]):
    """A counter's series by stored name and one more label, as `labels()` is slow."""

    def __init__(self, counter: Counter, public_name: Callable[[str], str]) -> None:
        self._counter = counter
        self._public_name = public_name

    def __missing__(self, key: Pair) -> Any:
        self[key] = series = self._counter.labels(self._public_name(key[0]), key[1])
        return series

    def add(self, counts: Iterable[tuple[Pair, int]]) -> None:
        for key, count in counts:
            self[key].inc(count)


class Metrics:
    def __init__(
        self, instruments: Instruments, public_name: Callable[[str], str], kinds: Mapping[str, str]
    ) -> None:
        self._instruments = instruments
        self._commands = _Series(instruments.commands, public_name)
        self._events = _Series(instruments.events, public_name)
        self._rejected = _Series(instruments.rejected, public_name)
        self._codes: dict[str, set[str]] = {}

        # `rate()` misses whatever a series counted before its first scrape, so these start at 0.
        def series(metric: Any, among: Iterable[str]) -> dict[str, Any]:
            return {
                name: metric.labels(public_name(name)) for name in kinds if kinds[name] in among
            }

        self._restarts = series(instruments.restarts, set(kinds.values()))
        self._replay = series(instruments.replay, STATEFUL)
        self._saga = series(instruments.saga, _SAGAS)
        for name, kind in kinds.items():
            if kind == "aggregate":
                self._rejected.add(((name, code), 0) for code in ("rejected", "other"))

    def committed(self, batch: BatchReport) -> None:
        commands: dict[Pair, int] = {}
        events: dict[Pair, int] = {}
        seconds = batch.committed - batch.write_started
        for turn in batch.turns:
            message = turn.message
            is_command = turn.result == "accepted" and message.kind in COMMANDS
            if not is_command:
                self._uncommon(turn, batch)
            if is_command or turn.ends_command():
                key = message.component, message.type
                commands[key] = commands.get(key, 0) + 1
            for row in turn.events:
                key = row.component, row.type
                events[key] = events.get(key, 0) + 1
        self._commands.add(commands.items())
        self._events.add(events.items())
        self._instruments.batch.observe(len(batch.turns))
        self._instruments.commit.observe(seconds)

    def _uncommon(self, turn: TurnReport, batch: BatchReport) -> None:
        message = turn.message
        if turn.result == "accepted":
            if message.kind == EVENT and (latency := self._saga.get(message.component)):
                waited = max(batch.now - message.at, 0) / SECOND
                latency.observe(waited + batch.committed - batch.started)
        elif turn.result == "rejected":
            code = self._code(message.component, getattr(turn.error, "code", "rejected"))
            self._rejected[message.component, code].inc()
        elif turn.result != "waiting" and turn.attempts and message.component in self._restarts:
            self._restarts[message.component].inc()

    def _code(self, component: str, code: object) -> str:
        """A code is the user's text, and might be made from an id: only so many get a series."""
        label, known = storable_text(str(code), 128), self._codes.setdefault(component, set())
        if len(known) < CODES_PER_DOMAIN:
            known.add(label)
        return label if label in known or label == "rejected" else "other"

    def replayed(self, component: str, seconds: float) -> None:
        if histogram := self._replay.get(component):
            histogram.observe(seconds)
