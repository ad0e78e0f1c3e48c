"""Watching the dispatcher for users' code that is slow, or that never returns."""

import sys
import threading
import traceback
from collections.abc import Callable

from sagacity.config import Config
from sagacity.engine.dispatcher import Dispatcher
from sagacity.errors import HandlerTimeout
from sagacity.model import Message
from sagacity.observability.telemetry import Telemetry


def watch(
    dispatcher: Dispatcher,
    config: Config,
    telemetry: Telemetry,
    stopped: threading.Event,
    take_over: Callable[[int], None],
) -> None:
    """Run until `stopped`. `take_over` is given the thread from which a step has been taken."""
    tick = min(config.slow_handler, config.handler_timeout) / 4
    seen, seconds, is_logged = None, 0.0, False
    while not stopped.wait(tick):
        batch, running = dispatcher.running()
        # A replay that goes from event to event is not stuck.
        sequence = getattr(getattr(running, "state", None), "next_sequence", None)
        is_same = seen and seen[0] is batch and seen[1] is running and seen[2] == sequence
        if batch is None or running is None or not is_same:
            seen, seconds, is_logged = (batch, running, sequence), 0.0, False
            continue
        seconds += tick  # Unlike the clock, this stands still while the whole process is paused.
        if not is_logged and isinstance(running, Message) and seconds >= config.slow_handler * 0.7:
            telemetry.slow(running, seconds, _stack(batch.thread))
            is_logged = True
        if seconds >= config.handler_timeout:
            error = HandlerTimeout(f"it did not return within {config.handler_timeout:g} seconds")
            error.add_note(f"It was at:\n{_stack(batch.thread)}")
            if dispatcher.time_out(batch, running, error):
                take_over(batch.thread)


def _stack(thread: int) -> str:
    return "".join(traceback.format_stack(sys._current_frames().get(thread)))
