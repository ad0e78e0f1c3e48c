"""A monotonic clock, which measures elapsed time even if the wall clock is changed or frozen."""

import time

if hasattr(time, "clock_gettime_ns"):

    def ticks() -> int:
        """Return the microseconds since an arbitrary fixed moment.

        This avoids `time.monotonic`, which freezegun replaces in users' tests.
        """
        return time.clock_gettime_ns(time.CLOCK_MONOTONIC) // 1000

else:

    def ticks() -> int:
        return time.monotonic_ns() // 1000


def seconds() -> float:
    return ticks() / 1e6
