"""Alerts as a Prometheus rule file."""

import re
from typing import Any

from prometheus_client import Histogram

from sagacity.config import Alert, Config
from sagacity.observability.metrics import Instruments

_NOT_NAMES = re.compile(r'"(?:\\.|[^"\\])*"|\{[^}]*\}')


def _names(alert: Alert) -> list[str]:
    return re.findall(r"[a-zA-Z_:][\w:]*", _NOT_NAMES.sub(" ", alert.condition))


def _histograms(instruments: Instruments) -> list[str]:
    return [name for name, metric in instruments.all.items() if isinstance(metric, Histogram)]


def rule_file(config: Config) -> dict[str, Any]:
    """Conditions are kept as written.

    A histogram has no series under its bare name, so a recording rule supplies one where a
    condition uses it: the top of the highest bucket that was hit in the last five minutes.
    """
    namespace = config.observability.metrics.namespace
    used = {name for alert in config.alerts for name in _names(alert)}
    rules: list[dict[str, Any]] = [
        {"record": name, "expr": f"histogram_quantile(1, rate({name}_bucket[5m])) >= 0"}
        for name in _histograms(Instruments(namespace))
        if name in used
    ]
    for alert in config.alerts:
        rule: dict[str, Any] = {"alert": alert.name, "expr": alert.condition}
        if alert.for_:
            rule["for"] = alert.for_
        rule["labels"] = {"severity": alert.severity}
        if alert.summary:
            rule["annotations"] = {"summary": alert.summary}
        rules.append(rule)
    return {"groups": [{"name": namespace, "rules": rules}]}


def unknown_metrics(config: Config) -> list[tuple[str, str]]:
    """Each alert and name in it that looks like one of Sagacity's metrics, but is none."""
    namespace = config.observability.metrics.namespace
    instruments = Instruments(namespace)
    known = set(instruments.all)
    for name in _histograms(instruments):
        known |= {f"{name}_bucket", f"{name}_sum", f"{name}_count"}
    return [
        (alert.name, name)
        for alert in config.alerts
        for name in _names(alert)
        if name.startswith((f"{namespace}_", "sagacity_")) and name not in known
    ]
