"""The watchdog: a thread that logs slow handlers, and times out user code that never returns."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from sagacity.config import Config
from sagacity.engine.lanes.user_code import UserCode
from sagacity.errors import HandlerTimeout
from sagacity.model import Message
from sagacity.observability.telemetry import Telemetry


class Watched(NamedTuple):
    """A batch or a lone command, which may be running user code."""

    code: UserCode
    thread: int
    time_out: Callable[[Any, Exception], None]
    """Takes the work away from the thread, if the thread is still stuck. Its arguments are the
    message or actor that `code` was seen running, and the timeout's error."""


@dataclass
class _Sighting:
    """The user code in which the watchdog last found a thread, and how long it has been there."""

    running: object
    sequence: int | None
    seconds: float = 0.0
    is_logged: bool = False


def watch(
    find: Callable[[], Iterable[Watched]],
    config: Config,
    telemetry: Telemetry,
    stopped: threading.Event,
) -> None:
    """Until `stopped` is set, periodically check the batch and the lone commands that `find` gives.

    Log each slow handler once, and time out user code that has run for `handler_timeout`.
    """
    tick = min(config.slow_handler, config.handler_timeout) / 4
    sightings: dict[UserCode, _Sighting] = {}
    while not stopped.wait(tick):
        earlier, sightings = sightings, {}
        for code, thread, time_out in find():
            if (running := code.running) is None:
                continue
            # An actor that is replaying events is not stuck as long as its sequence advances.
            sequence = getattr(getattr(running, "state", None), "next_sequence", None)
            seen = earlier.get(code)
            if seen is None or seen.running is not running or seen.sequence != sequence:
                sightings[code] = _Sighting(running, sequence)
                continue
            # Count checks instead of reading the clock, so that a pause of the whole process does
            # not count against the handler.
            sightings[code], seen.seconds = seen, seen.seconds + tick
            is_slow = seen.seconds >= config.slow_handler * 0.7
            if is_slow and isinstance(running, Message) and not seen.is_logged:
                telemetry.slow(running, seen.seconds, _stack(thread))
                seen.is_logged = True
            if seen.seconds >= (limit := config.handler_timeout):
                error = HandlerTimeout(f"it did not return within {limit:g} seconds")
                error.add_note(f"It was at:\n{_stack(thread)}")
                time_out(running, error)


def _stack(thread: int) -> str:
    return "".join(traceback.format_stack(sys._current_frames().get(thread)))
