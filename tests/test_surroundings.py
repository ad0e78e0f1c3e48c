"""Ordinary environments work, and an environment that cannot work gets a clear error."""

import http.server
import queue
import threading

import apsw
import psycopg
import pydantic
import pytest

from sagacity import Config, DefinitionError, Runtime, StoreUnavailable
from sagacity.codec.codec import Codec
from sagacity.config import ObservabilityConfig, TracingConfig
from tests.logbook import PATIENCE, Write, logbook, run_script

Log = logbook()


def test_a_url_may_name_sqlalchemys_driver(postgres_store):
    with Runtime([Log], store=postgres_store.replace("://", "+psycopg://")) as runtime:
        runtime.ref(Log, "a").ask(Write("x"))
    with Runtime([Log], store=postgres_store) as runtime:
        assert runtime.ref(Log, "a").state().next_sequence == 1


def test_a_role_that_may_not_use_the_schema_is_told_so(postgres_server, postgres_store):
    Runtime([], store=postgres_store).close()
    with psycopg.connect(postgres_server.url, autocommit=True) as admin:
        admin.execute("CREATE ROLE outsider LOGIN")
    with pytest.raises(StoreUnavailable, match="GRANT USAGE ON SCHEMA"):
        Runtime([], store=postgres_store.replace("postgres@", "outsider@"))


def test_an_old_server_is_refused(postgres_store, monkeypatch):
    monkeypatch.setattr("sagacity.journal.postgres.schema.OLDEST_SERVER", 99)
    with pytest.raises(StoreUnavailable, match=r"is PostgreSQL \d\d, and Sagacity needs 99"):
        Runtime([], store=postgres_store)


def test_a_sqlite_that_can_lose_commits_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(apsw, "SQLITE_VERSION_NUMBER", 3_051_002)
    with pytest.raises(StoreUnavailable, match="WAL-reset bug"):
        Runtime([], store=tmp_path / "store.db")
    assert list(tmp_path.iterdir()) == []


def test_an_old_pydantic_is_refused(monkeypatch):
    class Order(pydantic.BaseModel):
        count: int

    monkeypatch.setattr(pydantic, "VERSION", "2.10.6")
    with pytest.raises(DefinitionError, match=r"pydantic 2.11 or later.* 2.10.6"):
        Codec(Order, "Order")


def test_an_empty_folder_for_metrics_counts_as_none(tmp_path):
    program = """
        os.chdir(sys.argv[1])
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = ""
        with Runtime([logbook()], store=":memory:") as runtime:
            assert list(runtime.metrics_registry.collect())
    """
    assert run_script(program, tmp_path).returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_spans_go_over_http_if_the_environment_says_so(monkeypatch):
    paths = queue.SimpleQueue()

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.put(self.path)
            self.send_response(200)
            self.end_headers()

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        tracing = TracingConfig(enabled=True, endpoint=f"http://127.0.0.1:{server.server_port}")
        config = Config(observability=ObservabilityConfig(tracing=tracing))
        with Runtime([Log], store=":memory:", config=config) as runtime:
            runtime.ref(Log, "a").ask(Write("x"))
        assert paths.get(timeout=PATIENCE) == "/v1/traces"
