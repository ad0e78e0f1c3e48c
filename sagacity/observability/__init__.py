"""Logs, metrics and traces."""

from sagacity.observability.formatter import JsonFormatter

__all__ = ["JsonFormatter"]
