"""A signal that arrives during an `ask` reaches the program."""

import signal
import threading
from dataclasses import dataclass

import pytest

from sagacity import Aggregate, Runtime, applies, handles


@dataclass(frozen=True)
class Count:
    pass


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt])
def test_a_signal_during_an_ask_reaches_the_program_and_the_command_runs_once(kind, sqlite_store):
    sent, handled = threading.Event(), threading.Event()

    class Counter(Aggregate, domain="counter"):
        @handles
        def count(self, command: Count) -> Count:
            if not sent.is_set():  # Signal only once, or a retry would hide a swallowed signal.
                sent.set()
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
                handled.wait(30)
            return command

        @applies
        def counted(self, event: Count) -> None:
            pass

    def stop(*_):
        raise kind

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("signals need the main thread")
    before = signal.signal(signal.SIGUSR1, stop)
    try:
        with Runtime([Counter], store=sqlite_store) as runtime:
            counter = runtime.ref(Counter, "a")
            with pytest.raises(kind):
                counter.ask(Count(), command_id="1")
            handled.set()

            assert counter.ask(Count(), command_id="1").next_sequence == 1
    finally:
        signal.signal(signal.SIGUSR1, before)
