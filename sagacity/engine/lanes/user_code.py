"""Taking a step away from a thread that is stuck in users' code."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sagacity.engine.lanes.actor import Actor
from sagacity.model import Message

_raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
_deciding = threading.Lock()


class Abandoned(BaseException):
    """Unwinds a thread whose step was taken from it. It must touch nothing on its way out."""


class _Delivered(BaseException):
    pass


def _clear_interrupt() -> None:
    """Replace any exception that was sent to this thread with one that is caught at once.

    Python 3.11 also keeps a flag up until some thread has got such an exception. Meanwhile all
    threads are slower, and one under a debugger, a profiler or coverage spins for good.
    """
    with suppress(_Delivered):
        while _raise_in_thread(ctypes.c_ulong(threading.get_ident()), ctypes.py_object(_Delivered)):
            pass


class UserCode:
    """A step sets `running` before it enters users' code, and calls `leave` after.

    Between the two it must not use the store or the dispatcher's state.
    """

    running: Message | Actor | None = None
    """The message being handled, or the actor being replayed or saved."""
    is_challenged = False
    is_abandoned = False

    def leave(self) -> None:
        # Either this sees the challenge, or the challenger sees that nothing is running.
        self.running = None
        if self.is_challenged:
            with _deciding:
                if self.is_abandoned:
                    _clear_interrupt()
                    raise Abandoned

    def fault_of(self, actor: Actor, function: Callable[[], object]) -> BaseException | None:
        """Run an actor's code outside a turn, and give whatever it raised."""
        self.running = actor
        try:
            function()
        except BaseException as error:
            is_signal = threading.current_thread() is threading.main_thread()
            if is_signal and isinstance(error, KeyboardInterrupt):
                raise
            return error
        finally:
            self.leave()
        return None

    @contextmanager
    def challenge(self, running: object, thread: int) -> Iterator[bool]:
        """Give whether the step is still in that code. If so it is now the caller's to end."""
        with _deciding:
            self.is_challenged = True
            self.is_abandoned = self.running is running
            yield self.is_abandoned
            if self.is_abandoned:
                # This ends a loop in Python. A thread that is blocked in C stays until it wakes.
                _raise_in_thread(ctypes.c_ulong(thread), ctypes.py_object(Abandoned))
                _clear_interrupt()
