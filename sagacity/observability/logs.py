"""Emits structured log records, which hold names and ids but never a payload."""

import logging
import traceback
from collections.abc import Callable, Mapping
from logging import DEBUG, ERROR, INFO, WARNING
from typing import Any

from sagacity.codec.packing import readable
from sagacity.config import LoggingConfig
from sagacity.errors import (
    DefinitionError,
    HandlerTimeout,
    Rejected,
    StoreUnavailable,
    WorkersExhausted,
)
from sagacity.journal.records import EventRow
from sagacity.limits import storable_text
from sagacity.model import COMMANDS, EVENT, REJECTION, Message
from sagacity.observability.formatter import write_json
from sagacity.observability.refusal_texts import code_of, reason_of
from sagacity.observability.reports import BatchReport, TurnReport, awaited

_LEVELS = {"debug": DEBUG, "info": INFO, "warn": WARNING, "error": ERROR, None: INFO}
_COMPONENTS = {"aggregate": "coordinator", "memory projector": "projector", "steps": "workflow"}
_FAILURES = {
    "postponed": (WARNING, "job_postponed"),
    "retried": (WARNING, "retry_scheduled"),
    "waiting": (WARNING, "waiting_for_code"),
    "dead": (ERROR, "dead_lettered"),
}
_RUN_EVENTS = {
    "StepFailed": "step_failed",
    "CompensationStarted": "compensation_started",
    "CompensationFailed": "compensation_failed",
}
# The errors whose text is always logged. The text of any other error may quote a payload.
_OWN_WORDS = StoreUnavailable, HandlerTimeout, DefinitionError, WorkersExhausted

Fields = dict[str, Any]


class _Line:
    """Formats a record's fields for a plain formatter, only when the record is printed.

    Values are quoted, so that a user's text cannot add lines or pass for other fields.
    """

    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def __str__(self) -> str:
        fields = dict(self._fields)
        stack = fields.pop("stack", "")
        line = " ".join(f"{name}={value!r}" for name, value in fields.items() if name != "event")
        return f"{line}\n{stack.rstrip()}" if stack else line


class Logs:
    """Turns a runtime's reports into log records."""

    def __init__(
        self, public_name: Callable[[str], str], kinds: Mapping[str, str], config: LoggingConfig
    ) -> None:
        self._public_name = public_name
        self._kinds = kinds
        self._shows_text = config.error_text
        self._log = logging.getLogger("sagacity")
        self._write: Callable[[int, Fields], None] = self._log_record
        if config.format == "json":
            # This logger only holds the level. It is outside `logging`'s hierarchy, so that the
            # level affects no other runtime.
            self._log, self._write = logging.Logger("sagacity", _LEVELS[config.level]), write_json
            self._log.addHandler(logging.NullHandler())

    def _emit(self, level: int, event: str, about: Fields, **details: Any) -> None:
        if self._log.isEnabledFor(level):
            self._write(level, {**about, "event": event, **details})

    def _log_record(self, level: int, fields: Fields) -> None:
        self._log.log(level, f"{fields['event']} %s", _Line(fields), extra=fields)

    def _wants(self, level: int) -> bool:
        # If no handler is set up, Python prints warnings to stderr. Warnings such as rejected
        # commands are too routine for that, so they are logged only if there is a handler.
        return self._log.isEnabledFor(level) and (level >= ERROR or self._log.hasHandlers())

    def _actor(self, component: str, key: str) -> Fields:
        kind = self._kinds.get(component, "aggregate")
        return {
            "component": _COMPONENTS.get(kind, kind.replace(" ", "_")),
            "domain": self._public_name(component),
            "aggregate_id": key,
        }

    def _about(self, message: Message) -> Fields:
        noun = "command" if message.kind in COMMANDS else "message"
        # A refused `tell` is replayed under a new id, and its cause is the id that it had before.
        has_cause = noun == "command" and message.cause is not None
        return {
            **self._actor(message.component, message.key),
            "correlation_id": message.correlation_id,
            f"{noun}_type": message.type,
            f"{noun}_id": message.id,
            **({"causation_id": message.cause} if has_cause else {}),
        }

    def _failure(self, error: BaseException | None) -> Fields:
        fields: Fields = {"error": type(error).__name__}
        if error is None:
            return fields
        if self._shows_text or type(error) in _OWN_WORDS:
            summary = traceback.TracebackException.from_exception(error, limit=0)
            fields["error_text"] = storable_text(str(summary))
        if error.__traceback__ is not None:
            fields["stack"] = "".join(traceback.format_tb(error.__traceback__, -20))
        return fields

    def committed(self, batch: BatchReport) -> None:
        if self._log.isEnabledFor(INFO):
            for turn in batch.turns:
                self._log_progress(turn)
                self._log_problem(turn)
            return
        for turn in batch.turns:
            if turn.result != "accepted" or turn.message.kind not in COMMANDS:
                self._log_problem(turn)

    def _log_progress(self, turn: TurnReport) -> None:
        """Log a turn's ordinary work, at the INFO and DEBUG levels."""
        message = turn.message
        about = self._about(message)
        if turn.ends_command():
            self._emit(INFO, "command_received", about)
        elif message.kind == EVENT and message.source and turn.result == "accepted":
            domain, root, sequence, _ = message.source
            is_projector = self._kinds.get(message.component) == "projector"
            self._emit(
                DEBUG,
                "event_projected" if is_projector else "saga_routed",
                about,
                source=f"{self._public_name(domain)}/{root}/{sequence}",
            )
        for row in turn.events:
            self._emit(INFO, "event_persisted", about, event_type=row.type, sequence=row.sequence)
            if self._kinds.get(message.component) == "workflow" and (wait := awaited(row)):
                kind, step = wait
                self._emit(INFO, "run_waiting", about, kind=kind, step=step)

    def _log_problem(self, turn: TurnReport) -> None:
        """Log a turn's failure, rejection or compensation, if it had any."""
        message, error = turn.message, turn.error
        if turn.result in _FAILURES:
            level, event = _FAILURES[turn.result]
            if self._wants(level):
                details = {"attempts": turn.attempts, **self._failure(error)}
                self._emit(level, event, self._about(message), **details)
        elif isinstance(error, Rejected):
            if self._wants(WARNING):
                details = {"reason": reason_of(error), "code": code_of(error)}
                self._emit(WARNING, "command_rejected", self._about(message), **details)
        elif message.kind == REJECTION:
            if self._wants(WARNING):
                self._emit(WARNING, "rejection_compensated", self._about(message))
        elif turn.events and self._kinds.get(message.component) == "workflow":
            for row in turn.events:
                if row.type in _RUN_EVENTS and self._wants(WARNING):
                    self._emit(
                        WARNING, _RUN_EVENTS[row.type], self._about(message), **self._step(row)
                    )

    def _step(self, row: EventRow) -> Fields:
        data = readable(row.payload)
        fields = {"step": data["step"], "attempt": data["attempt"]}
        if error := data.get("error"):
            # The stored error is either "Type: text" or a message that Sagacity wrote.
            fields["error"], _, text = error.partition(": ")
            fields |= {"error_text": text} if self._shows_text and text else {}
        return fields

    def replayed(self, component: str, key: str, events: int, seconds: float) -> None:
        if self._log.isEnabledFor(DEBUG):
            about = self._actor(component, key)
            self._emit(DEBUG, "state_reconstructed", about, events=events, seconds=seconds)

    def slow(self, message: Message, seconds: float, stack: str) -> None:
        about = self._about(message)
        self._emit(WARNING, "slow_handler", about, seconds=round(seconds, 3), stack=stack)

    def trouble(self, event: str, error: BaseException, component: str | None) -> None:
        about = {"component": "runtime"}
        if component is not None:
            about["domain"] = self._public_name(component)
        self._emit(ERROR, event, about, **self._failure(error))

    def lifecycle(self, event: str) -> None:
        self._emit(INFO, event, {"component": "runtime"})
