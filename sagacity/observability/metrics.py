"""Defines the Prometheus metrics, and updates the counters and histograms after each batch."""

import collections
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, Final

from prometheus_client import Counter, Gauge, Histogram

from sagacity.interrupts import signal_safe
from sagacity.journal.records import EventRow
from sagacity.limits import storable_text
from sagacity.model import COMMANDS, EVENT, SECOND, Message
from sagacity.observability.reports import BatchReport, TurnReport

CODES_PER_DOMAIN: Final = 50
STATEFUL: Final = "aggregate", "process manager", "workflow"
_SAGAS = "saga", "process manager"
_SECONDS = 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60
_TURNS = 1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000

Pair = tuple[str, str]


class Instruments:
    """All of a runtime's Prometheus metrics.

    They are not registered one by one: a `RuntimeCollector` exposes them all.
    """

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
        self.runs_waiting = of_store(
            "runs_waiting", "Open runs, by what they wait for.", "workflow", "kind"
        )
        self.since = of_store(
            "runs_waiting_since_seconds", "Of the longest wait.", "workflow", "kind"
        )
        self.failing = of_store("failing", "Messages that are being tried again.", "component")
        self.permits = of_store("limit_in_use", "Attempts that hold a permit.", "limit")
        self.waiting = of_store("limit_waiting", "Attempts that wait for a permit.", "limit")


class _Series(dict[Pair, Any]):
    """A cache of a counter's series, by a component's stored name and one more label.

    It exists because prometheus-client's `labels()` is slow.
    """

    def __init__(self, counter: Counter, public_name: Callable[[str], str]) -> None:
        self._counter = counter
        self._public_name = public_name

    def __missing__(self, key: Pair) -> Any:
        component, label = key
        self[key] = series = self._counter.labels(self._public_name(component), label)
        return series

    def add(self, counts: Iterable[tuple[Pair, int]]) -> None:
        for key, count in counts:
            self[key].inc(count)


_LABELS = attrgetter("component", "type")


class Metrics:
    """Updates the counters and histograms from the dispatcher's reports."""

    def __init__(
        self, instruments: Instruments, public_name: Callable[[str], str], kinds: Mapping[str, str]
    ) -> None:
        self._instruments = instruments
        self._commands = _Series(instruments.commands, public_name)
        self._events = _Series(instruments.events, public_name)
        self._rejected = _Series(instruments.rejected, public_name)
        self._codes: dict[str, set[str]] = {}
        self.pending: deque[BatchReport] = deque()
        """The commits that have yet to be counted."""
        self._counting = signal_safe(threading.Lock())

        # Prometheus's `rate()` misses whatever a series counted before its first scrape, so the
        # series that are known in advance are created now, at 0.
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

    def count_pending(self) -> None:
        with self._counting:  # A scrape must wait for the commits that another thread has taken.
            self.committed(*(self.pending.popleft() for _ in range(len(self.pending))))

    def committed(self, *batches: BatchReport) -> None:
        messages: list[Message] = []
        events: list[EventRow] = []
        for batch in batches:
            for turn in batch.turns:
                message = turn.message
                if (is_other := turn.result != "accepted") or message.kind == EVENT:
                    self._count_other_turn(turn, batch)
                if message.kind in COMMANDS and (not is_other or turn.ends_command()):
                    messages.append(message)
                events += turn.events
            self._instruments.batch.observe(len(batch.turns))
            self._instruments.commit.observe(batch.committed - batch.write_started)
        self._commands.add(collections.Counter(map(_LABELS, messages)).items())
        self._events.add(collections.Counter(map(_LABELS, events)).items())

    def _count_other_turn(self, turn: TurnReport, batch: BatchReport) -> None:
        """Update the metrics for a turn that handled an event, or that was not accepted."""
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
        """Return the label for a rejection code, which is "other" once a domain has too many codes.

        A code is the user's text and might contain an id, so the number of series must be capped.
        """
        label, known = storable_text(str(code), 128), self._codes.setdefault(component, set())
        if len(known) < CODES_PER_DOMAIN:
            known.add(label)
        return label if label in known or label == "rejected" else "other"

    def replayed(self, component: str, seconds: float) -> None:
        if histogram := self._replay.get(component):
            histogram.observe(seconds)
