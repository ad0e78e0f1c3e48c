"""Settings from a YAML file or a `Config` are read as meant, and mistakes are named."""

import re
from pathlib import Path

import msgspec
import pytest

from sagacity import Config, ConfigError, Runtime, config
from sagacity.config import Alert, MetricsConfig, ObservabilityConfig, load_config

METRICS = "observability:\n  metrics:\n    enabled: true\n    port: 9090\n    path: /metrics\n"
TRACING = (
    "observability:\n  tracing:\n    enabled: true\n    exporter: otlp\n"
    "    endpoint: http://jaeger:4317\n"
)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "settings.yaml"
        path.write_text(text)
        return path

    return save


def test_a_file_and_a_typed_object_say_the_same(saved):
    typed = Config(
        workers=2,
        observability=ObservabilityConfig(metrics=MetricsConfig(port=9090)),
        alerts=(Alert(name="a", condition="up", for_="5m"),),
    )
    path = saved(f"workers: 2\n{METRICS}alerts: [{{name: a, condition: up, for: 5m}}]")
    assert load_config(path) == load_config(str(path)) == load_config(typed) == typed


def test_an_empty_file_gives_the_defaults(saved):
    assert load_config(saved("# nothing yet\n")) == Config()


def test_a_section_given_twice_is_refused_so_that_neither_part_is_lost(saved):
    with pytest.raises(ConfigError, match='duplicate key "observability"'):
        load_config(saved(METRICS + TRACING))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("wokers: 2", "wokers"),
        ("workers: 0", "workers"),
        ("workers: yes", "workers"),
        ("workers: 1\nworkers: 2", 'duplicate key "workers"'),
        ("workers: 1\nWorkers: 2", "`workers` is set twice"),
        ("batch_time: .nan", "batch_time"),
        ("batch_time: .inf", "batch_time"),
        ("batch_time: 5s", "batch_time"),
        ("observability: {metrics: {prot: 1}}", "`prot` - at `observability.metrics`"),
        ("observability: {metrics: {port: 70000}}", "observability.metrics.port"),
        ("observability: {metrics: {host: ''}}", "observability.metrics.host"),
        ("observability: {metrics: {path: metrics}}", "observability.metrics.path"),
        ("observability: {metrics: {namespace: my-app}}", "observability.metrics.namespace"),
        ("observability: {tracing: {exporter: zipkin}}", "observability.tracing.exporter"),
        ("observability: {logging: {level: debug}}", "observability.logging.level"),
        ("alerts: [{name: a, condition: up, for: soon}]", "alerts[0].for"),
        ("- workers", "Expected `object`"),
        ("workers: [", "line 1"),
        ("workers: !!python/name:os.getpid", "python/name"),
    ],
)
def test_a_mistake_is_named_and_no_store_is_made(saved, tmp_path, text, named):
    with pytest.raises(ConfigError, match=re.escape(named)) as raised:
        Runtime([], store=tmp_path / "store.db", config=saved(text))
    assert "settings.yaml" in str(raised.value)
    assert not (tmp_path / "store.db").exists()


@pytest.mark.parametrize(
    ("typed", "named"),
    [
        (Config(batch_size=0), "batch_size"),
        (Config(claim_time=object()), "claim_time"),
        (
            Config(observability=ObservabilityConfig(metrics=MetricsConfig(port="1"))),
            "metrics.port",
        ),
    ],
)
def test_a_typed_object_is_checked_too(typed, named):
    with pytest.raises(ConfigError, match=named):
        Runtime([], store=":memory:", config=typed)


def test_a_missing_file_or_another_type_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml"):
        load_config(tmp_path / "absent.yaml")
    with pytest.raises(TypeError, match="not dict"):
        load_config({"workers": 2})


def test_the_manual_has_every_setting():
    manual = (Path(__file__).parent.parent / "docs" / "configuration.md").read_text()
    sections = Config, config.LoggingConfig, MetricsConfig, config.TracingConfig, Alert
    names = {each.encode_name for kind in sections for each in msgspec.structs.fields(kind)}
    assert names - {"observability", "alerts"} == set(re.findall(r"^\| `(\w+)` \|", manual, re.M))


def read(tmp_path, text):
    (file := tmp_path / "settings.yaml").write_text(text)
    return load_config(file)


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("batch_time: 1e-2", "batch_time: 0.01"),
        ("batch_size: 0100", "batch_size: 100"),
        ("batch_size: 0099", "batch_size: 99"),
        ("batch_size: 1e3", "batch_size: 1_000"),
        ("observability:\n  metrics:\n    # port: 1\n  tracing:\nalerts:\n  # - name: a", ""),
        ("observability:", ""),
        ("WORKERS: 2", "workers: 2"),
        ("Observability: {Metrics: {Enabled: No}}", "observability: {metrics: {enabled: false}}"),
        ("observability: {tracing: {exporter: OTLP}}", ""),
        ("observability: {logging: {format: JSON}}", "observability: {logging: {format: json}}"),
        ("alerts: [{Name: A, condition: Up}]", "alerts: [{name: A, condition: Up}]"),
        (
            "observability: {logging: {format: json, level: WARNING}}",
            "observability: {logging: {format: json, level: warn}}",
        ),
    ],
)
def test_a_setting_is_read_as_it_was_meant(tmp_path, typed, plain):
    assert read(tmp_path, typed) == read(tmp_path, plain)


def test_a_duration_may_have_several_units_but_a_number_is_no_clock_time(tmp_path):
    assert read(tmp_path, "alerts: [{name: a, condition: b, for: 1h30m}]").alerts[0].for_ == "1h30m"
    with pytest.raises(ConfigError, match="idle_timeout"):
        read(tmp_path, "idle_timeout: 1:30")
