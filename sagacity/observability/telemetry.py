"""The one object through which a runtime emits its logs, metrics and traces."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

from sagacity.config import ConfigError, MetricsConfig, ObservabilityConfig
from sagacity.errors import UsageError
from sagacity.interrupts import is_from_signal
from sagacity.model import Address, Message, Status
from sagacity.observability.logs import Logs
from sagacity.observability.reports import BatchReport, TurnReport, Vitals

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

    from sagacity.observability.gauges import Gauges
    from sagacity.observability.metrics import Metrics
    from sagacity.observability.traces import Traces

_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_MOST_PENDING, _FEW_TURNS = 256, 8
_NO_SPAN = nullcontext()
_LOGS_ONLY = ObservabilityConfig(metrics=MetricsConfig(enabled=False))


class Telemetry:
    """Passes a runtime's reports on to its logs, metrics and traces. A failure in any of those is
    logged, and never raised to the code that made the report.

    `public_name` maps a component's stored name to the name that users know, and `kinds` maps it to
    the component's kind. With the default `config`, only logs are emitted. Without `serve`, no port
    is opened for metrics.
    """

    def __init__(
        self,
        public_name: Callable[[str], str],
        kinds: Mapping[str, str] | None = None,
        config: ObservabilityConfig = _LOGS_ONLY,
        *,
        registry: "CollectorRegistry | None" = None,
        tracer_provider: "TracerProvider | None" = None,
        serve: bool = True,
    ) -> None:
        self._public_name = public_name
        self._kinds = kinds or {}
        self._config = config
        self._logs = Logs(public_name, self._kinds, config.logging)
        self._metrics: Metrics | None = None
        self._gauges: Gauges | None = None
        self._traces: Traces | None = None
        self._complaints: set[tuple[str, type]] = set()
        self._registry: CollectorRegistry | None = None
        self.metrics_url: str | None = None
        self.tracing = config.tracing.enabled or tracer_provider is not None
        with ExitStack() as opened:
            if config.metrics.enabled:
                self._open_metrics(opened, registry, serve)
            if self.tracing:
                self._open_traces(opened, tracer_provider)
            self._opened = opened.pop_all()

    @property
    def registry(self) -> "CollectorRegistry":
        if self._registry is None:
            raise UsageError("this runtime keeps no metrics; see `observability.metrics.enabled`")
        return self._registry

    def _open_metrics(
        self, opened: ExitStack, given: "CollectorRegistry | None", serve: bool
    ) -> None:
        # prometheus-client chooses its multiprocess mode on import, so it is imported only when
        # needed. It would treat an empty setting as the current folder, and leave its files there.
        if os.environ.get(_FOLDER) == "" and "prometheus_client" not in sys.modules:
            del os.environ[_FOLDER]
        from prometheus_client import CollectorRegistry

        from sagacity.observability.exposition import Endpoint, RuntimeCollector, is_multiprocess
        from sagacity.observability.gauges import Gauges
        from sagacity.observability.metrics import Instruments, Metrics

        config = self._config.metrics
        instruments = Instruments(config.namespace)
        self._metrics = Metrics(instruments, self._public_name, self._kinds)
        self._gauges = gauges = Gauges(instruments, lambda error: self._failed("gauges", error))
        opened.callback(gauges.close)
        self._registry = registry = CollectorRegistry() if given is None else given

        def refresh() -> None:
            self.count_pending()
            gauges.refresh()

        # In multiprocess mode, the collector in the application's registry already reads these
        # metrics from their files.
        if given is None or not is_multiprocess():
            collector = RuntimeCollector(instruments, refresh, of_all_processes=is_multiprocess())
            try:
                registry.register(collector)
            except ValueError as error:
                raise ConfigError(
                    f"the registry already has metrics named {config.namespace}_*; give each "
                    "runtime that shares it its own `observability.metrics.namespace`"
                ) from error
            if given is not None:
                opened.callback(registry.unregister, collector)
        if serve and config.port is not None:
            endpoint = Endpoint(registry, config, config.port)
            opened.callback(endpoint.close)
            self.metrics_url = endpoint.url

    def _open_traces(self, opened: ExitStack, provider: "TracerProvider | None") -> None:
        from sagacity.observability.traces import Traces, exporting_provider

        if provider is None:
            provider, close = exporting_provider(self._config.tracing)
            opened.callback(close)
        self._traces = Traces(provider, self._public_name, self._kinds)

    def _safely(self, report: Callable[..., Any], *arguments: Any) -> Any:
        """Call `report`. If it raises, log the error and return None."""
        try:
            return report(*arguments)
        except Exception as error:
            if is_from_signal(error):  # A lone command reports on its caller's thread.
                raise
            self._failed(getattr(report, "__qualname__", "").partition(".")[0], error)
            return None

    def _failed(self, where: str, error: Exception) -> None:
        """Log a failure of the telemetry itself, only once, as it may recur on every batch."""
        if (where, type(error)) not in self._complaints:
            self._complaints.add((where, type(error)))
            with suppress(Exception):  # Logging itself may be what is broken.
                self._logs.trouble("telemetry_failed", error, None)

    def started(self, status: Callable[[], Status], vitals: Callable[[], Vitals]) -> None:
        """Report that the runtime has opened, and give the gauges their sources.

        `status` reads the store, and is never called on the dispatcher's thread.
        """
        self._safely(self._logs.lifecycle, "runtime_started")
        self._opened.callback(self._logs.lifecycle, "runtime_stopped")
        if self._gauges:
            from sagacity.observability.exposition import is_multiprocess

            self._gauges.watch(status, vitals)
            if is_multiprocess():
                self._gauges.keep_fresh(self._config.metrics.refresh_interval)

    def caller_trace(self) -> str | None:
        """Return the calling code's span, trace state and baggage, as a message stores them."""
        return self._safely(self._traces.caller_trace) if self._traces else None

    def start_turn(self, message: Message) -> Any:
        """Open a turn's span. The turn's events and messages carry the result's `trace`."""
        return self._safely(self._traces.start_turn, message) if self._traces else None

    def end_turn(self, span: Any) -> None:
        """Record that a turn's handler has returned or raised.

        The turn's span stays open until `committed` receives it in the turn's report.
        """
        if self._traces:
            self._safely(self._traces.end_turn, span)

    def job(self, message: Message, step: str | None = None) -> AbstractContextManager[object]:
        """Return a context manager that traces a step, or a projector's handler, on its worker."""
        return self._job_span(self._traces, message, step) if self._traces else _NO_SPAN

    @contextmanager
    def _job_span(self, traces: "Traces", message: Message, step: str | None) -> Iterator[None]:
        span, failure = self._safely(traces.start_job, message, step), None
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            if span is not None:
                self._safely(traces.leave, span, failure)

    def committed(self, commit: BatchReport) -> None:
        """Report the commit of a batch or a lone command.

        The metrics of a small commit wait for `count_pending`, as counting many commits at once is
        several times cheaper than counting each.
        """
        self._safely(self._logs.committed, commit)
        if self._traces:
            self._safely(self._traces.committed, commit)
        if self._metrics:
            self._metrics.pending.append(commit)
            if len(commit.turns) > _FEW_TURNS or len(self._metrics.pending) > _MOST_PENDING:
                self.count_pending()

    def count_pending(self) -> None:
        """Bring the metrics up to date. Each scrape calls this, and so does the dispatcher."""
        if self._metrics and self._metrics.pending:
            self._safely(self._metrics.count_pending)

    def not_committed(self, turns: list[TurnReport]) -> None:
        """Report turns of lone commands whose rows were not written. The commands run again."""
        if self._traces:
            self._safely(self._traces.not_committed, turns)

    def replayed(
        self, component: str, key: str, events: int, seconds: float, *, for_turn: bool = False
    ) -> None:
        """Report that an actor's state was rebuilt from the journal, for a turn or for a reader."""
        self._safely(self._logs.replayed, component, key, events, seconds)
        if self._metrics:
            self._safely(self._metrics.replayed, component, seconds)
        if self._traces and for_turn:
            self._safely(self._traces.replayed, Address(component, key), events, seconds)

    def slow(self, message: Message, seconds: float, stack: str) -> None:
        """Report that the handler of `message` is slow, with the stack at which it was found."""
        self._safely(self._logs.slow, message, seconds, stack)

    def trouble(self, event: str, error: BaseException, component: str | None = None) -> None:
        """Report that something failed outside any turn, such as the store or a snapshot."""
        self._safely(self._logs.trouble, event, error, component)

    def close(self) -> None:
        """Close this runtime's metrics endpoint, gauges and span exporter."""
        self.count_pending()
        self._safely(self._opened.close)
