"""`Limit`: how many attempts may run at once, and how many may start in a span of time."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from sagacity.components.protocols import Behavior, GrantsPermits, Identity, Setup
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
        behavior = GrantsPermits(self, Identity(self.name), setup)
        behavior.concurrency, behavior.rate = self.concurrency, self.rate
        behavior.per = round(to_seconds(self.per) * SECOND)
        return [behavior]


@dataclass(frozen=True)
class KeyedLimit:
    """A limit and a key. Only attempts that have the same key are counted together."""

    limit: Limit
    key: str | Callable[[Any], Id] = ""

    def key_for(self, context: object) -> str:
        return checked_id(self.key(context), "a limit's key") if callable(self.key) else self.key
