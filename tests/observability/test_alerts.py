"""`sagacity alerts` writes Prometheus rules that fire on the runtime's real metrics."""

import subprocess

import pytest
import yaml
from typer.testing import CliRunner

from sagacity.cli import app
from tests.observability.app import (
    ON_SQLITE_ONLY,
    Hand,
    Note,
    Refuse,
    open_runtime,
    program,
    scrape,
    slow_replay,
)

ALERTS = """
alerts:
  - name: dlq_depth_high
    condition: sagacity_dlq_depth > 100
    severity: warning

  - name: rejection_rate_high
    condition: rate(sagacity_commands_rejected_total[5m]) > 0.1
    severity: warning

  - name: replay_slow
    condition: sagacity_replay_duration_seconds > 1
    severity: info
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options):
        (tmp_path / "config.yaml").write_text(text)
        return CliRunner().invoke(app, ["alerts", "config.yaml", *options])

    return run


def promtool(*arguments):
    command = [program("promtool"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@ON_SQLITE_ONLY
def test_the_three_alerts_fire_on_real_series_and_only_in_trouble(store, run, tmp_path):
    program("promtool")
    result = run(ALERTS, "--file", "rules.yaml")
    assert (result.exit_code, result.output) == (0, "")
    with open_runtime(store, [Hand], config="config.yaml") as runtime:
        runtime.ref(Hand, "old").ask(Note())
    with open_runtime(store, [Hand], config="config.yaml") as runtime:
        fresh = scrape(runtime)
        runtime.ref(Hand, "old").state()
        calm = scrape(runtime)
        slow_replay.set()
        runtime.ref(Hand, "old").state(at=0)
        for told in [
            runtime.ref(Hand, "a").tell(Refuse("rejected"), block=False) for _ in range(101)
        ]:
            told.get()
        runtime.drain(20)
        troubled = scrape(runtime)

    minutes = [fresh] * 2 + [calm] * 3 + [troubled] * 10
    series = [
        {"series": name, "values": " ".join(str(each.get(name, "_")) for each in minutes)}
        for name in troubled
    ]

    def firing(minute, alert, **labels):
        expected = [{"exp_labels": {"domain": "hand", **labels}}] if labels else []
        return {"eval_time": f"{minute}m", "alertname": alert, "exp_alerts": expected}

    checks = [
        *(firing(4, alert["name"]) for alert in yaml.safe_load(ALERTS)["alerts"]),
        firing(6, "dlq_depth_high", severity="warning"),
        firing(6, "rejection_rate_high", severity="warning", code="rejected"),
        firing(6, "replay_slow", severity="info"),
        firing(14, "rejection_rate_high"),
        firing(14, "replay_slow"),
    ]
    test = {"interval": "1m", "input_series": series, "alert_rule_test": checks}
    (tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": ["rules.yaml"], "tests": [test]}))
    promtool("check", "rules", "rules.yaml")
    promtool("test", "rules", "test.yaml")


def test_the_rules_follow_the_namespace(run):
    text = "observability: {metrics: {namespace: casino}}" + ALERTS.replace("sagacity", "casino")
    assert run(text).output == run(ALERTS).output.replace("sagacity", "casino")


def test_a_duration_and_a_summary_reach_the_rule(run):
    result = run("alerts: [{name: down, condition: up == 0, for: 5m, summary: 'a: b'}]")
    assert yaml.safe_load(result.stdout)["groups"][0]["rules"] == [
        {
            "alert": "down",
            "expr": "up == 0",
            "for": "5m",
            "labels": {"severity": "warning"},
            "annotations": {"summary": "a: b"},
        }
    ]


def test_a_metric_that_does_not_exist_gets_a_warning(run):
    result = run("""alerts: [{name: a, condition: 'sagacity_dlq_dept{x="sagacity_y"} > 1'}]""")
    assert result.stderr == "warning: a uses sagacity_dlq_dept, which Sagacity does not export\n"


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("workers: 2", [], "no `alerts`"),
        ("alerts: [{name: a}]", [], "condition"),
        (ALERTS, ["--file", "config.yaml"], "overwrite"),
        (ALERTS, ["--file", "missing/rules.yaml"], "missing/rules.yaml"),
        ('"\\e[2J": 1', [], r"\x1b[2J"),
    ],
)
def test_a_mistake_is_an_error_that_names_it(run, tmp_path, text, options, words):
    result = run(text, *options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr
    assert (tmp_path / "config.yaml").read_text() == text
