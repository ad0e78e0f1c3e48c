"""Formats log records as JSON, one object on each line."""

import functools
import logging
import sys
import time
from json import JSONEncoder
from typing import Any

from pythonjsonlogger import json

_encode = JSONEncoder(check_circular=False).encode


class JsonFormatter(json.JsonFormatter):
    """Formats any logger's records as JSON, adding the fields `level` and `timestamp`."""

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]
    ) -> None:
        log_data["level"] = _level_name(record.levelname)
        super().add_fields(log_data, record, message_dict)
        if record.name == "sagacity":
            # The message only repeats the fields, for the sake of plain formatters.
            log_data.pop("message", None)
        log_data["timestamp"] = _timestamp(int(record.created * 1000))


def write_json(level: int, fields: dict[str, Any]) -> None:
    """Write to standard error the line that `JsonFormatter` gives for one of Sagacity's records.

    This is several times quicker than making the record and passing it through `logging`.
    """
    name, timestamp = _level_name(logging.getLevelName(level)), _timestamp(int(time.time() * 1000))
    # One write for each line, so that lines from several threads or processes do not mix.
    sys.stderr.write(_encode({"level": name, **fields, "timestamp": timestamp}) + "\n")
    sys.stderr.flush()


@functools.cache
def _level_name(name: str) -> str:
    return name.lower().replace("warning", "warn")


@functools.lru_cache(maxsize=1)
def _timestamp(milliseconds: int) -> str:
    seconds, rest = divmod(milliseconds, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{rest:03}Z"
