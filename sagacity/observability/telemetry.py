"""The one object through which a runtime reports on itself."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sagacity.model import Message
from sagacity.observability.reports import BatchReport

log = logging.getLogger("sagacity")


class Telemetry:
    tracing = False

    def __init__(self, public_name: Callable[[str], str]) -> None:
        self._public_name = public_name

    def caller_trace(self) -> str | None:
        """The calling code's span, as a W3C traceparent. Called only while `tracing`."""
        return None

    def start_turn(self, message: Message) -> Any:
        """Open a turn's span, whose `trace` its outputs carry. Called only while `tracing`."""

    def end_turn(self, span: Any) -> None:
        """The handler has returned or raised. The span comes back in the turn's report."""

    def job(self, message: Message, step: str | None = None) -> AbstractContextManager[object]:
        """Surround a step, or a projector's handler, on its worker."""
        return nullcontext()

    def committed(self, batch: BatchReport) -> None:
        for turn in batch.turns:
            if turn.result == "dead":
                log.error("dead letter in %s", self._public_name(turn.message.component))

    def replayed(self, component: str, key: str, events: int, seconds: float) -> None:
        """An actor's state was rebuilt from the journal."""

    def slow(self, message: Message, seconds: float, stack: str) -> None:
        name = self._public_name(message.component)
        log.warning("%s has run %s for %.1f s:\n%s", name, message.type, seconds, stack)

    def trouble(self, event: str, error: BaseException, component: str | None = None) -> None:
        """Something failed outside any turn: the store, a snapshot, a projector in memory."""
        log.error("%s: %s", event, error, exc_info=error)

    def close(self) -> None:
        """Release what was opened for this runtime."""
