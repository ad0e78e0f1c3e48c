"""The watchdog: a thread that logs slow handlers, and times out user code that never returns."""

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
    """Check the dispatcher periodically until `stopped` is set.

    After rolling back a stuck batch, call `take_over` with the id of the stuck thread.
    """
    tick = min(config.slow_handler, config.handler_timeout) / 4
    last_batch, last_running, last_sequence = None, None, None
    seconds, is_logged = 0.0, False
    while not stopped.wait(tick):
        batch, running = dispatcher.running()
        # An actor that is replaying events is not stuck as long as its sequence advances.
        sequence = getattr(getattr(running, "state", None), "next_sequence", None)
        is_same = batch is last_batch and running is last_running and sequence == last_sequence
        if batch is None or running is None or not is_same:
            last_batch, last_running, last_sequence = batch, running, sequence
            seconds, is_logged = 0.0, False
            continue
        # Count checks instead of reading the clock, so that a pause of the whole process does not
        # count against the handler.
        seconds += tick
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
