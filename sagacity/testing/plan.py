"""`Plan`, which describes one simulated schedule, and the repeatable choices derived from it."""

import hashlib
import typing
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Fault = Literal[
    "eviction",
    "crash_before_commit",
    "crash_after_commit",
    "crash_before_job",
    "crash_after_job",
    "read_error",
    "write_error",
    "unknown_commit",
    "stray_error",
    "slow_step",
    "very_slow_step",
    "late_start",
    "outage",
    "clock_forward",
    "clock_back",
    "old_code",
]
FAULTS: tuple[Fault, ...] = typing.get_args(Fault)


@dataclass(frozen=True)
class Plan:
    """One schedule of a simulation: its interleaving and its faults.

    The same test with the same plan does the same things, in any process.
    """

    order: int = 0
    """Selects one interleaving of lanes, batches, jobs and processes.

    0 runs work in order of arrival, 1 delays each consequence for as long as possible, and other
    numbers seed an arbitrary order.
    """
    processes: int = 1
    faults: Sequence[tuple[Fault, int]] = ()
    """The faults to inject, as pairs of a kind and a number.

    `("write_error", 2)` strikes at the third opportunity for a write error, as opportunities are
    counted from 0.
    """
    partitions: int = 1
    """The number of partitions in the store.

    With more than one, the store takes locks and numbers events as PostgreSQL does.
    """

    def __post_init__(self) -> None:
        if self.processes < 1 or self.partitions < 1:
            raise ValueError("a simulation needs at least one process and one partition")
        for kind, chance in self.faults:
            if kind not in FAULTS:
                raise ValueError(f"{kind!r} is not a fault; there are {', '.join(FAULTS)}")
            if chance < 0:
                raise ValueError(f"the chances of {kind} are counted from 0, not from {chance}")
        object.__setattr__(self, "faults", tuple(sorted({(k, n) for k, n in self.faults})))


class Choices:
    """The source of every pseudo-random choice in a simulation, determined by the plan.

    Each subject, such as one lane, has its own series of choices. So when Hypothesis removes a
    command from a test, the other commands keep their order, and the failure survives shrinking.
    """

    def __init__(self, plan: Plan) -> None:
        self.is_lazy = plan.order == 1
        self._order = 0 if self.is_lazy else plan.order
        self._faults = frozenset(plan.faults)
        self._counts: Counter[object] = Counter()

    def strikes(self, fault: Fault) -> bool:
        """Count one opportunity for a fault, and return whether the plan injects the fault here."""
        self._counts[fault] += 1
        return (fault, self._counts[fault] - 1) in self._faults

    def pick(self, options: int, *subject: object) -> int:
        """Return the next choice in a subject's series, a number in `range(options)`.

        The choice is always 0 if the plan's `order` is 0 or 1.
        """
        if not self._order or options == 1:
            return 0
        self._counts[subject] += 1
        return self.trait(options, *subject, self._counts[subject])

    def trait(self, options: int, *subject: object) -> int:
        """Return a number in `range(options)` that is the same on every call for this subject."""
        if not self._order:
            return 0
        digest = hashlib.blake2b(repr((self._order, subject)).encode(), digest_size=4).digest()
        return int.from_bytes(digest) % options
