"""`Limit`: how many attempts may run at once, and how many may start in a span of time."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from sagacity.components.protocols import Behavior, GrantsPermits, Identity, Setup
from sagacity.engine.callers.futures import Future
from sagacity.engine.jobs.claims import Claim
from sagacity.errors import DefinitionError
from sagacity.limits import checked_id
from sagacity.model import SECOND, Id, Seconds, to_seconds


@dataclass(frozen=True, eq=False)
class Limit:
    """A component that bounds the attempts of the steps which name it with `limit=`.

    Across all processes, at most `concurrency` attempts run at a time, and at most `rate` start in
    any `per` seconds. Attempts of those steps' compensations count too.
    """

    name: str
    _: KW_ONLY
    concurrency: int | None = None
    rate: int | None = None
    per: Seconds = 1

    def __post_init__(self) -> None:
        counts = [count for count in (self.concurrency, self.rate) if count is not None]
        if not counts or not all(type(count) is int and 0 < count <= 10**9 for count in counts):
            raise DefinitionError(
                f"Limit {self.name} needs concurrency=, rate= or both, as whole numbers from 1 up. "
                "For one call in two seconds, write rate=1, per=2"
            )
        if not 0.001 <= to_seconds(self.per) <= 10**9:
            raise DefinitionError(f"per= of Limit {self.name} is at least a millisecond")

    def key(self, key: Id | Callable[[Any], Id]) -> "KeyedLimit":
        """Return a value for `limit=` that applies this limit's numbers to each key separately.

        `key` is an id, such as a tenant's, or a function that gives one from the step's context.
        """
        return KeyedLimit(self, key if callable(key) else checked_id(key, "a limit's key"))

    def _behaviors(self, setup: Setup) -> list[Behavior]:
        behavior = LimitBehavior(self, Identity(self.name), setup)
        behavior.concurrency, behavior.rate = self.concurrency, self.rate
        behavior.per = round(to_seconds(self.per) * SECOND)
        return [behavior]


class LimitBehavior(GrantsPermits):
    """A limit as one process runs it. It knows which of the process's steps hold a permit and are
    blocked: they wait for a run that is queued for the same key of the limit."""

    def __init__(self, limit: Limit, identity: Identity, setup: Setup) -> None:
        super().__init__(limit, identity, setup)
        self._blocked: dict[Future[Any], Claim] = {}
        """The blocked waits, each with its step's claim. Only the dispatcher's checks use this."""

    def note_wait(self, wait: Future[Any], step: Claim, *, is_blocked: bool) -> None:
        self._blocked.pop(wait, None)
        if is_blocked:
            self._blocked[wait] = step

    def blocked_steps(self, key: str) -> int:
        """How many permits of a key are held by blocked steps of this process."""
        self._blocked = {
            wait: step
            for wait, step in self._blocked.items()
            if wait.is_wanted() and not step.has_ended
        }
        return len({s for s in self._blocked.values() if s.permit and s.permit.key == key})


@dataclass(frozen=True)
class KeyedLimit:
    """A limit and a key. Only attempts that have the same key are counted together."""

    limit: Limit
    key: str | Callable[[Any], Id] = ""

    def key_for(self, context: object) -> str:
        return checked_id(self.key(context), "a limit's key") if callable(self.key) else self.key
