"""Keeps the gauges up to date.

Their values are read from the store and not counted in memory, so a restart cannot make them wrong.
"""

import threading
from collections.abc import Callable
from typing import Any

from sagacity.model import Status
from sagacity.observability.metrics import STATEFUL, Instruments
from sagacity.observability.reports import Vitals

RUN_STATES = "pending", "running", "compensating", "completed", "failed", "compensation_failed"
_SUBSCRIBERS = "saga", "process manager", "projector", "memory projector"


class Gauges:
    """Sets the gauges from the store's status and the dispatcher's vitals."""

    def __init__(self, instruments: Instruments, failed: Callable[[Exception], None]) -> None:
        self._instruments = instruments
        self._failed = failed
        self._sources: tuple[Callable[[], Status], Callable[[], Vitals]] | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._shown: set[Any] = set()
        self._versions: list[int] | None = None

    def watch(self, status: Callable[[], Status], vitals: Callable[[], Vitals]) -> None:
        self._sources = status, vitals

    def keep_fresh(self, interval: float) -> None:
        """Refresh the gauges every `interval` seconds, in a thread.

        In Prometheus's multiprocess mode another process may answer a scrape, from files, without
        asking this process to refresh them.
        """

        def follow() -> None:
            self.refresh()
            while not self._closed.wait(interval):
                self.refresh(only_if_changed=True)

        threading.Thread(target=follow, name="sagacity-gauges", daemon=True).start()

    def refresh(self, *, only_if_changed: bool = False) -> None:
        """Set the gauges. With `only_if_changed`, read the store only if it has had a commit."""
        with self._lock:
            if (sources := self._sources) is None:
                return
            read_status, read_vitals = sources
            try:
                vitals = read_vitals()
                self._instruments.actors.set(vitals.live_actors)
                self._instruments.mailbox.set(vitals.mailbox_depth)
                versions = list(vitals.versions)
                if not (only_if_changed and versions == self._versions):
                    status = read_status()
                    self._show(status)
                    # An in-memory projector catches up without a commit, so while one lags, the
                    # status must be read again even if no version changes.
                    is_settled = not any(
                        each.lag and each.kind == "memory projector"
                        for each in status.components.values()
                    )
                    self._versions = versions if is_settled else None
            except Exception as error:
                # The counters are still worth scraping while the store is down.
                if not self._closed.is_set():
                    self._failed(error)

    def _show(self, status: Status) -> None:
        """Set the gauges from a status, and zero any series that the status no longer mentions."""
        gauges = self._instruments
        values = dict.fromkeys(self._shown, 0)
        for name, each in status.components.items():
            values[gauges.backlog.labels(name)] = each.backlog
            values[gauges.failing.labels(name)] = each.failing
            if each.kind in STATEFUL:
                values[gauges.dlq.labels(name)] = 0
            if each.kind in _SUBSCRIBERS:
                values[gauges.lag.labels(name)] = each.lag
            if each.kind == "workflow":
                values.update({gauges.runs.labels(name, state): 0 for state in RUN_STATES})
        for domain, count in status.dead_letters.items():
            values[gauges.dlq.labels(domain)] = count
        for workflow, counts in status.runs.items():
            values.update({gauges.runs.labels(workflow, state): n for state, n in counts.items()})
        for workflow, kinds in status.waiting.items():
            for kind, waiting in kinds.items():
                values[gauges.runs_waiting.labels(workflow, kind)] = waiting.runs
                since = int(waiting.since.timestamp()) if waiting.since else 0
                values[gauges.since.labels(workflow, kind)] = since
        for name, limit in status.limits.items():
            values[gauges.permits.labels(name)] = limit.in_use
            values[gauges.waiting.labels(name)] = limit.waiting
        for series, value in values.items():
            series.set(value)
        self._shown = set(values)

    def close(self) -> None:
        self._closed.set()
        self._sources = None
        self._instruments.actors.set(0)
        self._instruments.mailbox.set(0)
