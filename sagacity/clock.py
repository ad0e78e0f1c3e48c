"""The time that has really passed, whatever is done to the wall clock."""

import time

if hasattr(time, "clock_gettime_ns"):

    def ticks() -> int:
        """Microseconds from some fixed moment. Unlike `time.monotonic`, freezegun leaves it be."""
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC) // 1000

else:

    def ticks() -> int:
        return time.monotonic_ns() // 1000


def seconds() -> float:
    return ticks() / 1e6
