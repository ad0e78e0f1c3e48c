"""Tracking when a batch or a lone command is in user code, so that the watchdog can take the work
away from a stuck thread."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sagacity.engine.lanes.actor import Actor
from sagacity.interrupts import is_from_signal, signal_safe
from sagacity.model import Message

_raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
_deciding = signal_safe(threading.Lock())


class Abandoned(BaseException):
    """Raised in a thread whose user code the watchdog has timed out. The thread's batch or lone
    command has been taken from it, so it must change nothing as it unwinds."""


class _Delivered(BaseException):
    """A harmless exception that `_clear_interrupt` sends to its own thread, and catches."""

    pass


def _clear_interrupt() -> None:
    """Replace any asynchronous exception pending for this thread with one that is caught at once.

    This also clears a flag that Python 3.11 keeps set until some thread receives such an exception.
    While the flag is set, all threads are slower, and a thread under a debugger, a profiler or
    coverage loops forever.
    """
    with suppress(_Delivered):
        while _raise_in_thread(ctypes.c_ulong(threading.get_ident()), ctypes.py_object(_Delivered)):
            pass


class UserCode:
    """Records which user code a thread is running, so that the watchdog can time it out safely.

    A batch or a lone command sets `running` before it enters user code, and calls `leave`
    afterwards. In between, it must not use the store or the dispatcher's state.
    """

    running: Message | Actor | None = None
    """The message being handled, or the actor whose state is being created, loaded or saved."""
    fault: BaseException | None = None
    """The last error that `fault_of` returned."""
    is_challenged = False
    is_abandoned = False

    def leave(self) -> None:
        """Note that user code has ended. Raise `Abandoned` if the watchdog has timed it out."""
        # The order matters: either this thread sees `is_challenged`, or the watchdog sees that no
        # user code is running.
        self.running = None
        if self.is_challenged:
            with _deciding:
                if self.is_abandoned:
                    _clear_interrupt()
                    raise Abandoned

    def fault_of(self, actor: Actor, function: Callable[[], object]) -> BaseException | None:
        """Call an actor's user code outside a turn. Return the exception it raised, or None.

        An exception from a signal's handler is no fault of that code, and is raised instead.
        """
        self.running = actor
        try:
            function()
        except BaseException as error:
            if is_from_signal(error):
                raise
            self.fault = error
            return error
        finally:
            self.leave()
        return None

    @contextmanager
    def challenge(self, running: object, thread: int) -> Iterator[bool]:
        """For the watchdog: yield whether `thread` is still in the user code for `running`.

        If so, the `with` block must take the work away: roll the batch back, or queue the lone
        command. When the block ends, `Abandoned` is raised in the stuck thread.
        """
        with _deciding:
            self.is_challenged = True
            self.is_abandoned = self.running is running
            yield self.is_abandoned
            if self.is_abandoned:
                # The exception interrupts Python code at once, but a thread that is blocked in C
                # gets it only when that call returns.
                _raise_in_thread(ctypes.c_ulong(thread), ctypes.py_object(Abandoned))
                _clear_interrupt()
