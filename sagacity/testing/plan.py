"""A schedule as a plain value, and the choices that follow from it."""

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
    """One schedule. The same test with the same plan does the same things, in any process."""

    order: int = 0
    """Names one interleaving of lanes, batches, jobs and processes. 0 is first come, first run;
    1 puts each consequence off for as long as it can; the others are arbitrary."""
    processes: int = 1
    faults: Sequence[tuple[Fault, int]] = ()
    """Each is a kind of fault, and at which of its chances it strikes, counted from 0."""
    partitions: int = 1
    """With more than one, the store locks and numbers events as PostgreSQL's does."""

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
    """Each subject has its own series of choices. So when Hypothesis takes a command out of a
    test, the others keep their order, and the failure survives the shrinking."""

    def __init__(self, plan: Plan) -> None:
        self.is_lazy = plan.order == 1
        self._order = 0 if self.is_lazy else plan.order
        self._faults = frozenset(plan.faults)
        self._counts: Counter[object] = Counter()

    def strikes(self, fault: Fault) -> bool:
        self._counts[fault] += 1
        return (fault, self._counts[fault] - 1) in self._faults

    def pick(self, options: int, *subject: object) -> int:
        """The next choice about a subject, below `options`. It is 0 in the plain order."""
        if not self._order or options == 1:
            return 0
        self._counts[subject] += 1
        return self.trait(options, *subject, self._counts[subject])

    def trait(self, options: int, *subject: object) -> int:
        """A choice that is the same each time that it is asked for."""
        if not self._order:
            return 0
        digest = hashlib.blake2b(repr((self._order, subject)).encode(), digest_size=4).digest()
        return int.from_bytes(digest) % options
