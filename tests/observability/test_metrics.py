"""The Prometheus metrics are correct and bounded, and their failure affects no command."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from urllib.parse import urlsplit

import httpx
import pytest
from prometheus_client import REGISTRY, CollectorRegistry, Histogram
from prometheus_client.multiprocess import MultiProcessCollector

from sagacity import (
    ConfigError,
    Limit,
    Rejected,
    Runtime,
    SagaState,
    StoreUnavailable,
    UsageError,
    step,
    workflow,
)
from sagacity.observability.gauges import RUN_STATES
from tests.logbook import Gate, eventually
from tests.observability.app import (
    ON_SQLITE_ONLY,
    Break,
    Hand,
    Note,
    Pass,
    Refuse,
    deal,
    open_runtime,
    samples,
    scrape,
    settings,
)

NOTES = 'sagacity_commands_total{domain="hand",type="Note"}'
DEPTH = 'sagacity_dlq_depth{domain="hand"}'


def get(url):
    return httpx.get(url, trust_env=False, timeout=60)


def test_the_metrics_count_what_happened(store):
    with open_runtime(store) as runtime:
        hand = runtime.ref(Hand, "a")
        hand.ask(Note(), command_id="once")
        hand.ask(Note(), command_id="once")
        hand.ask(Pass("b"))
        hand.tell(Refuse("not_your_turn"))
        runtime.ref(Hand, "c").tell(Break())
        runtime.start(deal, "bad")
        runtime.drain(20)
        runtime.ref(Hand, "a").state()
        found = scrape(runtime)
    expected = {
        NOTES: 3,
        'sagacity_commands_total{domain="hand",type="Refuse"}': 1,
        'sagacity_commands_total{domain="hand",type="Break"}': 1,
        'sagacity_commands_rejected_total{code="not_your_turn",domain="hand"}': 1,
        'sagacity_events_total{domain="hand",type="Noted"}': 3,
        'sagacity_saga_latency_seconds_count{saga="relay"}': 1,
        'sagacity_restarts_total{component="hand"}': 2,
        'sagacity_runs{state="failed",workflow="deal"}': 1,
        'sagacity_runs{state="running",workflow="deal"}': 0,
        'sagacity_subscriber_lag{component="tally"}': 0,
        "sagacity_mailbox_depth": 0,
        DEPTH: 2,
    }
    assert {name: found[name] for name in expected} == expected
    assert found["sagacity_live_actors"] >= 3
    assert found["sagacity_batch_size_sum"] > found["sagacity_commit_duration_seconds_count"] > 0
    assert not any("sagacity" in metric.name for metric in REGISTRY.collect())


def test_every_state_of_a_run_has_a_series():
    assert set(RUN_STATES) == set(SagaState)


def test_gauges_are_right_after_a_restart_and_after_anothers_change(store):
    with open_runtime(store) as runtime:
        runtime.ref(Hand, "a").tell(Break())
        runtime.drain(20)
    with open_runtime(store, background=False) as runtime:
        assert scrape(runtime)[DEPTH] == 1
        with open_runtime(store, [Hand]) as other:
            other.dead_letters.discard(domain="hand")
            other.ref(Hand, "a").ask(Note())
        found = scrape(runtime)
    assert (found[DEPTH], found['sagacity_subscriber_lag{component="tally"}']) == (0, 1)


@ON_SQLITE_ONLY
def test_two_runtimes_scrape_apart_and_one_restarts_on_its_port(store):
    with open_runtime(":memory:", config=settings(port=0)) as steady:
        steady.ref(Hand, "a").ask(Note())
        port = 0
        for notes in (2, 3):
            with open_runtime(store, config=settings(port=port, path="/m")) as restarted:
                for _ in range(notes):
                    restarted.ref(Hand, "a").ask(Note())
                url = urlsplit(restarted.metrics_url)
                port = url.port
                assert url.hostname == "127.0.0.1"
                assert samples(get(restarted.metrics_url).text)[NOTES] == notes
                assert get(f"http://{url.netloc}/metrics").status_code == 404
            assert samples(get(steady.metrics_url).text)[NOTES] == 1


def test_ten_thousand_ids_reasons_and_codes_make_no_more_series_than_a_hundred(caplog):
    caplog.set_level("ERROR", "sagacity")

    def refuse(numbers):
        asked = [
            runtime.ref(Hand, f"h{n}").ask(Refuse(f'code"\n{n}', f"reason {n}"), block=False)
            for n in numbers
        ]
        for answer in asked:
            with contextlib.suppress(Rejected):
                answer.get()
        return scrape(runtime)

    with open_runtime(":memory:", [Hand]) as runtime:
        few, many = refuse(range(100)), refuse(range(100, 10_000))
    assert few.keys() == many.keys()
    assert sum(n for name, n in many.items() if "rejected_total" in name) == 10_000


@ON_SQLITE_ONLY
def test_no_port_or_thread_is_opened_unless_asked(store):
    with open_runtime(store) as runtime:
        assert runtime.metrics_url is None
        assert not {"sagacity-metrics", "sagacity-gauges"} & {t.name for t in threading.enumerate()}
    with open_runtime(store, config=settings(port=0), background=False) as script:
        assert script.metrics_url is None
    with open_runtime(store, config=settings(enabled=False, port=0)) as runtime:
        assert runtime.metrics_url is None
        with pytest.raises(UsageError, match="enabled"):
            scrape(runtime)


@ON_SQLITE_ONLY
def test_a_port_in_use_is_an_error_that_leaves_the_registry_clean(store):
    registry = CollectorRegistry()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"port {port}"):
            open_runtime(store, config=settings(port=port), metrics_registry=registry)
    assert not list(registry.collect())


@ON_SQLITE_ONLY
def test_runtimes_share_a_registry_under_their_own_namespaces(store):
    registry = CollectorRegistry()
    for _ in range(2):
        with open_runtime(store, metrics_registry=registry) as first:
            with pytest.raises(ConfigError, match="namespace"):
                open_runtime(store, metrics_registry=registry)
            with open_runtime(store, config=settings(namespace="b"), metrics_registry=registry):
                assert {DEPTH, 'b_dlq_depth{domain="hand"}'} <= scrape(first).keys()


@ON_SQLITE_ONLY
def test_broken_metrics_fail_no_command_and_are_logged_once(store, monkeypatch, caplog):
    monkeypatch.setattr(Histogram, "observe", lambda *_: 1 / 0)
    with open_runtime(store) as runtime:
        assert [runtime.ref(Hand, "a").ask(Note()).next_sequence for _ in range(3)] == [1, 2, 3]
    assert [record.event for record in caplog.records] == ["telemetry_failed"]


@ON_SQLITE_ONLY
def test_counters_are_still_scraped_while_the_store_cannot_be_read(store, monkeypatch):
    def down(host):
        raise StoreUnavailable("down")

    with open_runtime(store) as runtime:
        runtime.ref(Hand, "a").ask(Note())
        monkeypatch.setattr("sagacity.runtime.read_status", down)
        assert scrape(runtime)[NOTES] == 1


WORKER = """
import sys
import sagacity.runtime
from tests.observability.app import *

reads, read_status = [], sagacity.runtime.read_status
sagacity.runtime.read_status = lambda *args: reads.append(1) or read_status(*args)
config = settings(port=int(sys.argv[2]), refresh_interval=0.01)
with open_runtime(sys.argv[1], [Hand], config=config) as runtime:
    runtime.ref(Hand, "a").ask(Note())
    runtime.ref(Hand, "a").tell(Break())
    runtime.drain(20)
    print(runtime.metrics_url, flush=True)
    for line in sys.stdin:
        print(len(reads), flush=True)
"""


@ON_SQLITE_ONLY
def test_workers_add_up_counters_agree_on_depth_and_rest_when_idle(store, tmp_path):
    folder = tmp_path / "metrics"
    folder.mkdir()
    environment = {**os.environ, "PROMETHEUS_MULTIPROC_DIR": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    files = CollectorRegistry()
    MultiProcessCollector(files, str(folder))

    def reads():
        time.sleep(0.1)  # Ten intervals, in which an idle worker must not read the store.
        print(file=worker.stdin)
        return worker.stdout.readline()

    with contextlib.ExitStack() as workers:
        port = 0
        for _ in range(2):
            command = [sys.executable, "-c", WORKER, store, str(port)]
            worker = workers.enter_context(subprocess.Popen(command, env=environment, **pipes))
            url = worker.stdout.readline().strip()
            port = urlsplit(url).port
        # A worker adds its small commits to the counters once in each `poll_interval`.
        eventually(lambda: samples(get(url).text)[NOTES] == 2)
        assert samples(get(url).text)[DEPTH] == 2
        with open_runtime(store, [], background=False) as operator:
            operator.dead_letters.discard(domain="hand")
        eventually(lambda: files.get_sample_value("sagacity_dlq_depth", {"domain": "hand"}) == 0)
        eventually(lambda: reads() == reads())


def test_a_limit_shows_its_permits_and_those_who_wait():
    limit, gate = Limit("provider", concurrency=1), Gate()
    flow = workflow("flow", [step("a", lambda _: gate(), limit=limit)])
    with Runtime([limit, flow], store=":memory:") as runtime:
        for number in range(3):
            runtime.start(flow, number)
        sample = partial(runtime.metrics_registry.get_sample_value, labels={"limit": "provider"})

        eventually(lambda: sample("sagacity_limit_waiting") == 2)
        assert sample("sagacity_limit_in_use") == 1
        gate.open()
