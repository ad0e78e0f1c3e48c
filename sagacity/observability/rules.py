"""Turns the configured alerts into a Prometheus rule file."""

import re
from typing import Any

from prometheus_client import Histogram

from sagacity.config import Alert, Config
from sagacity.observability.metrics import Instruments

_NOT_NAMES = re.compile(r'"(?:\\.|[^"\\])*"|\{[^}]*\}')


def _names(alert: Alert) -> list[str]:
    """Return the identifiers in an alert's condition, ignoring strings and label selectors."""
    return re.findall(r"[a-zA-Z_:][\w:]*", _NOT_NAMES.sub(" ", alert.condition))


def _histograms(instruments: Instruments) -> list[str]:
    return [name for name, metric in instruments.all.items() if isinstance(metric, Histogram)]


def rule_file(config: Config) -> dict[str, Any]:
    """Return the contents of the rule file, with each alert's condition as the user wrote it.

    A histogram has no series under its bare name. If a condition uses such a name, a recording rule
    defines it as the upper bound of the highest bucket that was hit in the last five minutes.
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
    """Return an (alert, name) pair for each name that looks like a Sagacity metric but is not."""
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
