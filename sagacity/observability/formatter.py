"""Log records as JSON, one object a line."""

import logging
from datetime import UTC, datetime
from typing import Any

from pythonjsonlogger import json


class JsonFormatter(json.JsonFormatter):
    """Adds `level` and `timestamp` to a record's fields. It suits any logger's records."""

    def add_fields(
        self, log_data: dict[str, Any], record: logging.LogRecord, message_dict: dict[str, Any]
    ) -> None:
        log_data["level"] = record.levelname.lower().replace("warning", "warn")
        super().add_fields(log_data, record, message_dict)
        if record.name == "sagacity":
            log_data.pop("message", None)  # It only repeats the fields, for plain formatters.
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        log_data["timestamp"] = moment.replace("+00:00", "Z")
