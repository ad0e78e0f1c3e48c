"""The checks that a simulation makes after each committed turn."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any

from sagacity.codec.sameness import difference
from sagacity.components.copies import copy_of
from sagacity.components.protocols import Behavior
from sagacity.components.registry import Registry
from sagacity.errors import DefinitionError, WriteRefused
from sagacity.model import Address
from sagacity.observability.reports import TurnReport


class SimulationFailure(AssertionError):
    """A simulation's check has failed, or the test waits for something that cannot happen."""


class Audit:
    """Checks each committed turn against an independent replay, and runs the user's invariants.

    The replayed states are built only from the stored bytes of events, never from a snapshot.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._replays: dict[Address, Any] = {}
        self.invariants: list[Callable[[], object]] = []

    def states(self, behavior: Behavior) -> dict[str, Any]:
        """Return a copy of the replayed state of each of a component's roots that has events."""
        return {
            key: copy_of(state)
            for (component, key), state in self._replays.items()
            if component == behavior.stored and state.next_sequence
        }

    def replace(self, address: Address, state: Any) -> None:
        """Set the replayed state of a stream that was edited outside a turn, as by an erasure."""
        self._replays[address] = state

    def check(self, turn: TurnReport, live: Any) -> None:
        """Apply a committed turn's events to the replayed state, and run every check.

        `live` is a copy of the actor's state just after the turn, or None if no copy was kept.
        """
        address = turn.message.address
        behavior = self._registry.get(address.component)
        name = f"{behavior.name}/{address.key}"
        # Fail at once on a mistake in a component, or on rows that break a unique key. A successful
        # retry would hide either.
        if isinstance(turn.error, DefinitionError | WriteRefused):
            raise SimulationFailure(f"{name}: {turn.error}") from turn.error
        if behavior.evolver is not None:
            # A stream begins again if its id is used after a cron has deleted its tombstone.
            if address not in self._replays or (turn.events and turn.events[0].sequence == 0):
                self._replays[address] = behavior.evolver.cls(address.key)
            replay = self._replays[address]
            for row in turn.events:
                behavior.evolver.replay(replay, [row.type], row.payload)
            try:
                behavior.audit(replay, len(turn.events))
            except DefinitionError as error:
                raise SimulationFailure(f"{name}: {error}") from error
            if live is not None and (found := difference(vars(live), vars(replay))):
                path, live_value, replayed_value = found
                raise SimulationFailure(
                    f"the live state of {name} is not its replayed state: state{path} is "
                    f"{live_value!r}, but replays as {replayed_value!r}. State may change only "
                    "in @applies, and only by what the event holds"
                )
        for invariant in () if turn.is_partial else self.invariants:
            self.require(invariant)

    def require(self, invariant: Callable[[], object]) -> None:
        """Call an invariant, and raise `SimulationFailure` if it does not hold."""
        name = f"the invariant {getattr(invariant, '__name__', invariant)}"
        broken = f"{name} is broken"
        try:
            holds = invariant()
        except AssertionError as error:
            raise SimulationFailure(f"{broken}: {error}" if str(error) else broken) from error
        if isinstance(holds, Coroutine | Generator | AsyncGenerator):
            if isinstance(holds, Coroutine):
                holds.close()  # Avoids Python's "never awaited" warning.
            raise TypeError(
                f"{name} gives a {type(holds).__name__}, and so would never be checked; "
                "use a plain function that asserts, or returns a bool such as all(...)"
            )
        if holds is not None and not holds:
            raise SimulationFailure(broken)
