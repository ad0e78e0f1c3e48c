"""Exposes the metrics to Prometheus, through a registry and an optional HTTP endpoint."""

import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

from prometheus_client import CollectorRegistry, Metric, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from sagacity.config import ConfigError, MetricsConfig
from sagacity.observability.metrics import Instruments


def is_multiprocess() -> bool:
    return bool(os.environ.get("PROMETHEUS_MULTIPROC_DIR"))


class RuntimeCollector(Collector):
    """Supplies a runtime's metrics to a registry.

    Each scrape calls `refresh`, so a runtime that nobody scrapes never pays for its gauges.
    """

    def __init__(
        self, instruments: Instruments, refresh: Callable[[], None], *, of_all_processes: bool
    ) -> None:
        self._instruments = instruments
        self._refresh = refresh
        self._sources: list[Any] = [*instruments.all.values()]
        if of_all_processes:
            self._sources = [MultiProcessCollector(None)]  # type: ignore[no-untyped-call]

    def describe(self) -> Iterator[Metric]:
        for metric in self._instruments.all.values():
            yield from metric.describe()

    def collect(self) -> Iterator[Metric]:
        self._refresh()
        for source in self._sources:
            yield from source.collect()


class _Handler(WSGIRequestHandler):
    """Handles one HTTP request for the metrics."""

    timeout = 30

    def log_message(self, format: str, *args: Any) -> None:
        """Do not log each scrape."""


class Endpoint:
    """An HTTP server for the metrics, which runs in its own thread."""

    def __init__(self, registry: CollectorRegistry, config: MetricsConfig, port: int) -> None:
        is_v6 = ":" in config.host

        class Server(ThreadingWSGIServer):
            """A threaded server for the configured host's address family."""

            address_family = socket.AF_INET6 if is_v6 else socket.AF_INET
            # In multiprocess mode every process gives the same answer, so they can share the port.
            allow_reuse_port = is_multiprocess()

        try:
            self._server = Server((config.host, port), _Handler)
        except OSError as error:
            raise ConfigError(
                f"cannot serve metrics on {config.host} port {port}: {error}; "
                "change `observability.metrics.port` or `host`"
            ) from error
        scrape = make_wsgi_app(registry)

        def app(environ: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
            if environ["PATH_INFO"] == config.path:
                return scrape(environ, respond)  # type: ignore[no-any-return]
            respond("404 Not Found", [("Content-Type", "text/plain")])
            return [f"metrics are at {config.path}\n".encode()]

        self._server.set_app(app)
        host = f"[{config.host}]" if is_v6 else config.host
        self.url = f"http://{host}:{self._server.server_port}{config.path}"
        threading.Thread(
            target=self._server.serve_forever, args=[0.2], name="sagacity-metrics", daemon=True
        ).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
