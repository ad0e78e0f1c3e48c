"""Abandoning a thread that is stuck in the user's code."""

import subprocess
import sys

PROGRAM = """
import sys, threading
from sagacity.engine.lanes.user_code import Abandoned, UserCode

code, wake, ended = UserCode(), threading.Event(), []

def stuck():
    try:
        wake.wait()
        while True:
            pass
    except Abandoned:
        ended.append("abandoned")

(thread := threading.Thread(target=stuck, daemon=True)).start()
while sys._current_frames()[thread.ident].f_back.f_back.f_code.co_name != "stuck":
    pass
code.running = "a handler"
with code.challenge("a handler", thread.ident):
    pass
sys.setprofile(lambda *_: None)
(lambda: None)()
sys.setprofile(None)
wake.set()
thread.join()
print(*ended)
"""


def test_a_thread_that_stays_stuck_does_not_hang_a_profiler_and_ends_once_it_wakes():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, timeout=30)
    assert done.stdout.split() == [b"abandoned"]
