"""One simulated process's view of the shared store, which injects the plan's store faults."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sagacity.journal.appends import Guard, Miss, News
from sagacity.journal.queries import Session
from sagacity.journal.records import Changes
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import Address
from sagacity.observability.reports import TurnReport
from sagacity.testing.world import Killed, SimulatedOutage, StrayError, World


class FaultyStore(Store):
    """Wraps the simulation's store for one process, and injects errors, crashes and races."""

    def __init__(self, world: World, process: int) -> None:
        self._world, self._process, self._store = world, process, world.store
        self.partitions, self.location = world.store.partitions, world.store.location
        self.now, self.ticks = world.store.now, world.store.ticks
        self._turns: list[tuple[TurnReport, Any]] = []
        """The turns of the open transaction, each with the actor's state after the turn."""
        self._lone_turns: list[tuple[TurnReport, Any]] = []

    def read(self) -> AbstractContextManager[Session]:
        self._world.check_store()
        if self._world.choices.strikes("read_error"):
            raise SimulatedOutage(self._tell("store error on a read"))
        return self._store.read()

    snapshot = read

    def news(self, address: Address, first: int, stop: int) -> News:
        with self.read():
            return self._store.news(address, first, stop)

    def append(self, guards: Sequence[Guard], changes: Changes) -> Miss | None:
        turns, self._lone_turns = self._lone_turns, []
        with self.transaction(parts := {guard.part for guard in guards}, parts) as transaction:
            self._turns = turns
            return self._store.append_in(transaction, guards, changes)

    def lone_turns_ended(self, turns: list[tuple[TurnReport, Any]]) -> None:
        """Take in the turns that the next `append` is for, with the states that they left."""
        self._lone_turns = turns

    @contextmanager
    def transaction(
        self, wanted: Collection[int] | None = None, needed: Collection[int] = (), spare: int = 0
    ) -> Iterator[Transaction]:
        strikes = self._world.choices.strikes
        self._world.disturb()
        for rival in self._world.rivals(self._process):
            rival.run_once()
        self._world.check_store()
        with self._store.transaction(wanted and self._share(wanted, needed)) as transaction:
            self._turns = []
            self._overlap()
            yield transaction
            if not transaction.wrote:
                return
            for turn, _ in self._turns:
                self._world.story.add(turn, self._process)
            turns = "turn" if len(self._turns) == 1 else f"{len(self._turns)} turns"
            undone = f", which undoes the last {turns}" if self._turns else ""
            if strikes("crash_before_commit"):
                raise Killed(f"crash before commit{undone}")
            if strikes("write_error"):
                raise SimulatedOutage(self._tell(f"store error before commit{undone}"))
        self._world.committed(self._process, self._turns)
        if strikes("crash_after_commit"):
            raise Killed("crash after commit")
        if strikes("unknown_commit"):
            raise SimulatedOutage(self._tell("the commit succeeds, but reports an error"))

    def round_ended(self, turns: list[tuple[TurnReport, Any]]) -> None:
        """Remember a round's turns and their resulting states, to audit them after the commit."""
        if turns and self._world.choices.strikes("stray_error"):
            raise StrayError(self._tell("an error outside any handler undoes a batch"))
        self._turns += turns
        self._overlap()

    def _share(self, wanted: Collection[int], needed: Collection[int]) -> list[int]:
        """Choose which of the wanted partitions get locked, as if other processes held the rest."""
        pick = self._world.choices.pick
        some = [part for part in sorted(wanted) if pick(4, "lock", self._process, part) != 3]
        return sorted({*some, *needed}) or sorted(wanted)

    def _overlap(self) -> None:
        """Let other processes run transactions in the middle of this process's transaction."""
        if self.partitions > 1 and len(self._world.processes) > 1:
            for rival in self._world.rivals(self._process):
                with self._store.overlap():
                    rival.run_once()

    def _tell(self, line: str) -> str:
        """Add a line to the story, and return the line for use as an error's message."""
        self._world.story.add(line, self._process)
        return line

    def close(self) -> None:
        """Do nothing, because the shared store outlives each process."""
