"""Child processes that start in milliseconds, for tests that kill and restart many of them.

Each child is forked from a server process that has done the imports and has opened nothing. A child
runs no `atexit` function, so use `subprocess` to test how a program ends.
"""

import gc
import multiprocessing
import os
import sys

from tests.logbook import whole_script

FORKS = multiprocessing.get_context("forkserver")
# A process has one fork server, so this list serves every test.
FORKS.set_forkserver_preload(
    [
        "prometheus_client",
        "sagacity.journal.postgres.store",
        "sqlalchemy.dialects.postgresql.psycopg",
        "tests.crash.bank_teller",
        "tests.crash.postgres_clerk",
        "tests.crash.signup_clerk",
        "tests.engine.test_group_kills",
        "tests.host.test_containment",
        "tests.proofs.market",
        "tests.proofs.test_control_kills",
        "tests.workflows.scheduling.test_limits",
    ]
)


class Fork:
    """A child process that calls `function`. `stdin` and `stdout` are pipes, as for `Popen`."""

    def __init__(self, function, *arguments):
        (its_input, to_child), (from_child, its_output) = FORKS.Pipe(False), FORKS.Pipe(False)
        with its_input, to_child, from_child, its_output:
            given = its_input, its_output, dict(os.environ), function, arguments
            self._process = FORKS.Process(target=_call, args=given, daemon=True)
            self._process.start()
            self.stdin = os.fdopen(os.dup(to_child.fileno()), "w")
            self.stdout = os.fdopen(os.dup(from_child.fileno()))
        self.pid, self.kill = self._process.pid, self._process.kill

    def send_signal(self, number):
        os.kill(self.pid, number)

    def poll(self):
        """Return the exit code, or None if the child is running."""
        return self._process.exitcode

    def end(self):
        """Close the child's input, wait for the child to end, and return its exit code."""
        self.stdin.close()
        self._process.join()
        self.stdout.close()
        return self.poll()


def _call(stdin, stdout, environment, function, arguments):
    gc.freeze()  # A collection would touch, and so copy, all of the server's memory.
    os.dup2(stdin.fileno(), 0)
    os.dup2(stdout.fileno(), 1)
    sys.stdin = os.fdopen(0, closefd=False)
    os.environ.clear()
    os.environ.update(environment)
    function(*arguments)


def exit_code_of(source, *arguments):
    """Run `whole_script(source)` in a child."""
    return Fork(_execute, whole_script(source), *arguments).end()


def _execute(source, *arguments):
    sys.argv[1:] = arguments
    exec(source, vars(sys.modules["__main__"]))
