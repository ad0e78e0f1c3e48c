"""The checks that follow each committed turn."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any

from sagacity.codec.sameness import difference
from sagacity.components.protocols import Behavior
from sagacity.components.registry import Registry
from sagacity.components.state import copy_of
from sagacity.errors import DefinitionError, WriteRefused
from sagacity.model import Address
from sagacity.observability.reports import TurnReport


class SimulationFailure(AssertionError):
    """A check of the simulation's failed, or it waits for something that cannot happen."""


class Audit:
    """Keeps a replay of every stream, made from the stored bytes and never from a snapshot."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._replays: dict[Address, Any] = {}
        self.invariants: list[Callable[[], object]] = []

    def states(self, behavior: Behavior) -> dict[str, Any]:
        return {
            key: copy_of(state)
            for (component, key), state in self._replays.items()
            if component == behavior.stored and state.next_sequence
        }

    def replace(self, address: Address, state: Any) -> None:
        """Its stream was changed by something other than a turn."""
        self._replays[address] = state

    def check(self, turn: TurnReport, live: Any) -> None:
        """Take in a committed turn. `live` is a copy of its actor's state as the turn left it."""
        address = turn.message.address
        behavior = self._registry.get(address.component)
        name = f"{behavior.name}/{address.key}"
        # No retry should hide these: a mistake in a component, or rows that break a unique key.
        if isinstance(turn.error, DefinitionError | WriteRefused):
            raise SimulationFailure(f"{name}: {turn.error}") from turn.error
        if behavior.evolver is not None:
            if address not in self._replays:
                self._replays[address] = behavior.evolver.cls(address.key)
            replay = self._replays[address]
            for row in turn.events:
                behavior.evolver.replay(replay, [row.type], row.payload)
            try:
                behavior.audit(replay, len(turn.events))
            except DefinitionError as error:
                raise SimulationFailure(f"{name}: {error}") from error
            if live is not None and (found := difference(vars(live), vars(replay))):
                raise SimulationFailure(
                    f"the live state of {name} is not its replayed state: state{found[0]} is "
                    f"{found[1]!r}, but replays as {found[2]!r}. State may change only in "
                    "@applies, and only by what the event holds"
                )
        for invariant in self.invariants:
            self.require(invariant)

    def require(self, invariant: Callable[[], object]) -> None:
        name = f"the invariant {getattr(invariant, '__name__', invariant)}"
        broken = f"{name} is broken"
        try:
            holds = invariant()
        except AssertionError as error:
            raise SimulationFailure(f"{broken}: {error}" if str(error) else broken) from error
        if isinstance(holds, Coroutine | Generator | AsyncGenerator):
            if isinstance(holds, Coroutine):
                holds.close()  # Or Python would also warn that it was never awaited.
            raise TypeError(
                f"{name} gives a {type(holds).__name__}, and so would never be checked; "
                "use a plain function that asserts, or returns a bool such as all(...)"
            )
        if holds is not None and not holds:
            raise SimulationFailure(broken)
