"""The Hypothesis strategy for schedules."""

import functools
from typing import TYPE_CHECKING

from sagacity.extras import needs_extra
from sagacity.testing.plan import Fault, Plan

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

# The opportunities at which a fault may strike. A test's length is unknown, so they are spaced
# logarithmically: 4 to 8 gets about as many faults as 64 to 128.
_CHANCES = [int(2 ** (n / 8)) - 1 for n in range(62)]


@functools.cache
def schedules(
    *,
    reordering: bool = True,
    processes: int = 2,
    partitions: int = 4,
    evictions: bool = True,
    crashes: bool = True,
    store_errors: bool = True,
    unknown_commits: bool = True,
    stray_errors: bool = True,
    slow_steps: bool = True,
    outages: bool = True,
    clock_steps: bool = True,
    old_code: bool = True,
    max_faults: int = 12,
) -> "SearchStrategy[Plan]":
    """Return a Hypothesis strategy that generates a `Plan` for a `Simulation`.

    Plans shrink towards one process, the order of arrival and no faults.
    """
    with needs_extra("testing", "schedules()"):
        from hypothesis import strategies as st

    if min(processes, partitions) < 1 or max_faults < 0:
        raise ValueError("processes= and partitions= take 1 or more, and max_faults= 0 or more")
    switches: list[tuple[bool, list[Fault]]] = [
        (evictions, ["eviction"]),
        (crashes, ["crash_before_commit", "crash_after_commit"]),
        (crashes, ["crash_before_job", "crash_after_job"]),
        (store_errors, ["read_error", "write_error"]),
        (unknown_commits, ["unknown_commit"]),
        (stray_errors, ["stray_error"]),
        (slow_steps, ["slow_step", "very_slow_step", "late_start"]),
        (outages, ["outage"]),
        (clock_steps, ["clock_forward", "clock_back"]),
        (old_code, ["old_code"]),
    ]
    kinds = [kind for is_on, group in switches if is_on for kind in group]
    fault = st.tuples(st.sampled_from(kinds), st.sampled_from(_CHANCES)) if kinds else st.nothing()
    return st.builds(
        Plan,
        order=st.integers(0, 2**24 if reordering else 0),
        processes=st.integers(1, processes),
        faults=st.lists(fault, max_size=max_faults if kinds else 0),
        partitions=st.integers(1, partitions),
    )
