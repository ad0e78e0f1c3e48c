"""What the runtime logs, at which level, and what it keeps out of the logs."""

import json
import logging
import re
import subprocess
import sys

import pytest

from sagacity import DeadLettered, Rejected
from sagacity.observability import JsonFormatter
from tests.logbook import PATIENCE, Fault, Write, logbook, running
from tests.observability.app import (
    ON_SQLITE_ONLY,
    SECRET,
    Break,
    Hand,
    Note,
    Pass,
    Refuse,
    deal,
    open_runtime,
    settings,
)
from tests.workflows.scripted import ROME, Script, opened, trip


def entries(caplog):
    ours = [record for record in caplog.records if record.name == "sagacity"]
    return [json.loads(JsonFormatter().format(record)) for record in ours]


def do_everything(runtime):
    hand = runtime.ref(Hand, "h")
    hand.ask(Note())
    hand.ask(Pass("other", refused=True))
    hand.tell(Break())
    runtime.start(deal, "bad")
    runtime.drain(20)


@ON_SQLITE_ONLY
def test_a_refused_command_is_logged_with_the_documented_fields(store, caplog):
    caplog.set_level("INFO", "sagacity")
    with open_runtime(store) as runtime, pytest.raises(Rejected):
        runtime.ref(Hand, "hand-789").ask(Refuse(), correlation_id="session-123", command_id="c")
    _, received, refused, _ = entries(caplog)
    for entry in (received, refused):
        assert re.fullmatch(r"[-\d]{10}T[:\d]{8}\.\d{3}Z", entry.pop("timestamp"))
    assert received == {
        "level": "info",
        "component": "coordinator",
        "domain": "hand",
        "aggregate_id": "hand-789",
        "correlation_id": "session-123",
        "event": "command_received",
        "command_type": "Refuse",
        "command_id": "c",
    }
    changed = {"level": "warn", "event": "command_rejected"}
    assert refused == received | changed | {"reason": "Not player's turn", "code": "no"}


@ON_SQLITE_ONLY
def test_each_event_has_its_level_and_none_holds_a_payload(store, caplog):
    caplog.set_level("DEBUG", "sagacity")
    with open_runtime(store) as runtime:
        do_everything(runtime)
    assert {entry["event"]: entry["level"] for entry in entries(caplog)} == {
        "dead_lettered": "error",
        "command_rejected": "warn",
        "retry_scheduled": "warn",
        "rejection_compensated": "warn",
        "step_failed": "warn",
        "compensation_started": "warn",
        "command_received": "info",
        "event_persisted": "info",
        "run_waiting": "info",
        "runtime_started": "info",
        "runtime_stopped": "info",
        "state_reconstructed": "debug",
        "saga_routed": "debug",
        "event_projected": "debug",
    }
    assert SECRET not in caplog.text + json.dumps(entries(caplog))


@pytest.mark.parametrize("shown", [False, True])
@ON_SQLITE_ONLY
def test_an_errors_text_is_logged_only_on_request(store, caplog, shown):
    config = settings(logging={"error_text": shown})
    with open_runtime(store, config=config) as runtime, pytest.raises(DeadLettered):
        runtime.ref(Hand, "h").ask(Break())
    dead = entries(caplog)[-1]
    assert (dead["error"], dead["attempts"]) == ("ValueError", 2)
    assert "in fail" in dead["stack"]
    assert dead.get("error_text") == (SECRET if shown else None)


@pytest.mark.parametrize(
    "reason", ["a\nforged line", "\x1b[2J%s%(x)s", "\0\u202e", "x" * 10**5], ids=range(4)
)
@ON_SQLITE_ONLY
def test_a_reason_stays_one_short_printable_line(store, caplog, reason):
    with open_runtime(store) as runtime, pytest.raises(Rejected):
        runtime.ref(Hand, "h\n\x1b").ask(Refuse(reason=reason))
    (record,) = caplog.records
    for line in (record.getMessage(), JsonFormatter().format(record)):
        assert line.isprintable()
        assert len(line) < 3_000


@ON_SQLITE_ONLY
def test_json_output_touches_no_logger_of_the_host(store, capsys, caplog):
    with open_runtime(store, config=settings(logging={"format": "json"})) as runtime:
        runtime.ref(Hand, "h").ask(Note())
        assert not logging.getLogger("sagacity").handlers
    events = [json.loads(line)["event"] for line in capsys.readouterr().err.splitlines()]
    assert events == ["runtime_started", "command_received", "event_persisted", "runtime_stopped"]
    assert not caplog.records


@pytest.mark.parametrize("options", [{"fmt": "%(name)s"}, {"rename_fields": {"message": "text"}}])
def test_the_formatter_takes_the_options_of_its_base(options):
    record = logging.makeLogRecord({"name": "sagacity", "levelname": "ERROR", "event": "e"})
    assert json.loads(JsonFormatter(**options).format(record))["event"] == "e"


def test_a_program_without_logging_hears_of_dead_letters_but_not_of_refusals():
    script = (
        "from tests.observability.test_logs import *\n"
        "with open_runtime(':memory:') as runtime: do_everything(runtime)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert re.findall(r"^\w+", done.stderr, re.M) == ["dead_lettered"]


@ON_SQLITE_ONLY
def test_a_broken_log_fails_no_command(store, caplog, monkeypatch):
    caplog.set_level("DEBUG", "sagacity")
    monkeypatch.setattr(logging.getLogger("sagacity"), "filters", [lambda record: 1 / 0])
    with open_runtime(store) as runtime:
        do_everything(runtime)
        assert runtime.ref(Hand, "h").state().notes == 3
        assert runtime.metrics_registry.get_sample_value("sagacity_batch_size_count") > 0


def test_a_failed_step_is_named_with_its_attempt_and_its_errors_type(caplog):
    script = Script(a=[OSError("card 4111"), OSError("card 4111")])
    with opened(":memory:", flow := trip("a", a={"idempotent": True}), script) as runtime:
        runtime.start(flow, ROME).result(30)

    failures = [each for each in entries(caplog) if each["event"] == "step_failed"]
    assert [(each["step"], each["attempt"], each["error"]) for each in failures] == [
        ("a", 1, "OSError"),
        ("a", 2, "OSError"),
    ]
    assert "4111" not in caplog.text


def test_a_refused_tell_and_its_replay_can_be_found_by_the_callers_command_id(caplog):
    caplog.set_level("WARNING", "sagacity")
    Log = logbook(x=Fault(error=Rejected("no")))
    with running(":memory:", Log) as runtime:
        runtime.ref(Log, "a").tell(Write("x"), command_id="evt-1")
        runtime.drain(PATIENCE)
        runtime.dead_letters.replay(runtime.dead_letters.list()[0].id)
        runtime.drain(PATIENCE)

    logged = [(e["event"], e["command_id"], e.get("causation_id")) for e in entries(caplog)]
    assert logged[:2] == [("command_rejected", "evt-1", None), ("dead_lettered", "evt-1", None)]
    assert [cause for _, _, cause in logged[2:]] == ["evt-1", "evt-1"]
