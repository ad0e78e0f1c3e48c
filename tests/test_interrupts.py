"""A signal's exception never leaves a lock taken, on any version of Python."""

import ast
import dis
import signal
import sys
import threading
from pathlib import Path

import pytest

from sagacity.components.code.outlines import nested_code
from sagacity.interrupts import signal_safe
from tests.engine.test_lone_command_edges import on_signal, raising

PACKAGE = Path(__file__).parents[1] / "sagacity"


@pytest.mark.parametrize("calls", range(1, 5))
def test_a_lock_is_released_wherever_a_signal_raises_as_it_is_taken(calls):
    lock = threading.Lock()
    guarded = signal_safe(lock)

    def profile(frame, event, argument):
        nonlocal calls
        if event in ("call", "c_return") and (calls := calls - 1) == 0:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGUSR1)

    def take_until_interrupted():
        sys.setprofile(profile)
        while True:
            with guarded:
                abs(calls)

    with on_signal(raising(KeyboardInterrupt)), pytest.raises(KeyboardInterrupt):
        take_until_interrupted()

    assert not lock.locked()


def unguarded_jumps(code):
    """Yield the line of each loop's jump that no handler covers, although one covers its target."""
    handlers = dis.Bytecode(code).exception_entries

    def is_covered(offset):
        return any(each.start <= offset < each.end for each in handlers)

    for each in dis.get_instructions(code):
        if each.opname == "JUMP_BACKWARD" and is_covered(each.argval) > is_covered(each.offset):
            yield each.positions.lineno


def test_no_loop_under_a_lock_jumps_where_a_signal_would_skip_the_release():
    found = []
    for path in PACKAGE.rglob("*.py"):
        if "signal_safe(" not in (source := path.read_text()):
            continue
        locked = {
            line
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.With) and "lock" in ast.unparse(node.items[0])
            for line in range(node.lineno, node.end_lineno + 1)
        }
        for code in nested_code(compile(source, path, "exec")):
            if code.co_name != "<genexpr>":  # Its exception reaches the code that iterates over it.
                found += [f"{path.name}:{n}" for n in unguarded_jumps(code) if n in locked]

    assert found == []
