"""Formats log records as JSON, one object on each line."""

import logging
from datetime import UTC, datetime
from typing import Any

from pythonjsonlogger import json


class JsonFormatter(json.JsonFormatter):
    """Formats any logger's records as JSON, adding the fields `level` and `timestamp`."""

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]
    ) -> None:
        log_data["level"] = record.levelname.lower().replace("warning", "warn")
        super().add_fields(log_data, record, message_dict)
        if record.name == "sagacity":
            # The message only repeats the fields, for the sake of plain formatters.
            log_data.pop("message", None)
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        log_data["timestamp"] = moment.replace("+00:00", "Z")
