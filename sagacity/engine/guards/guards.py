"""The few calls through which the dispatcher and its rounds consult all the guards."""

from collections.abc import Callable, Mapping

from sagacity import limits
from sagacity.components.registry import Registry
from sagacity.engine.guards.poison import PoisonDetector
from sagacity.engine.guards.revisions import Revisions
from sagacity.engine.guards.timekeeper import Timekeeper
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.lanes import Entry, Lane
from sagacity.errors import StoreUnavailable
from sagacity.journal import inbox
from sagacity.journal.records import DAMAGED
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction, TurnId
from sagacity.model import Address


class Guards:
    """Protects a dispatcher from poison messages, clock jumps, and running newer code's workflows.

    On the usual path no guard has anything to do, and each of these calls returns at once.
    """

    def __init__(
        self,
        store: Store,
        registry: Registry,
        time: Timekeeper,
        new_id: Callable[[], str],
        *,
        careful: bool,
        background: bool,
    ) -> None:
        config = registry.setup.config
        self._partition, self._batch_size, self._time = store.partition, config.batch_size, time
        self.revisions = Revisions(store, registry, time, background)
        self.leaves_to_newer_code = self.revisions.defers
        self._poison = PoisonDetector(new_id, config.max_crashes, careful and background)

    # Around a batch

    def awaited_lanes(self) -> list[Address]:
        """The lanes on trial for a crash, which the next batch must run. Polling misses them."""
        return self._poison.on_trial

    def found_no_work(self) -> None:
        self._poison.relax()

    def read_limit(self) -> int:
        """How many stored messages the next batch should read."""
        return self._poison.batch_size(self._batch_size)

    def begin_batch(self, tx: Transaction) -> list[Address]:
        """Write this process's scheduled revision heartbeats, and shift stored waits after a clock
        jump. Return the `awaited_lanes`."""
        if self.revisions:
            self.revisions.beat(tx)
        if self._time.to_move:
            self._time.move_waits(tx)
        return self._poison.begin_batch(lambda address: self._partition(*address) in tx.parts)

    def is_careful(self) -> bool:
        """Whether an event must be stored before a subscriber's `key=` code runs on it, so that a
        crash in that code can be traced to the event."""
        return self._poison.is_careful()

    def is_wary(self) -> bool:
        """Whether the cause of a crash or a failed batch is being looked for. A batch then stops
        after one round, and asks `may_load` before it loads each actor."""
        return self._poison.is_wary()

    def allows_lone_commands(self) -> bool:
        """Whether callers' commands may run outside a batch.

        They may not while one suspect of a crash is on trial alone. If a caller's command killed
        the process then, the suspect would be blamed.
        """
        return not self._poison.has_lone_suspect()

    def end_round(self, now: int) -> None:
        self._poison.end_round(now)

    def committed(self, tx: Transaction, *, is_working: bool) -> None:
        self._poison.committed()
        if self._time.to_move:
            self._time.moved(tx.parts)
        if self.revisions and is_working:
            self.revisions.show_life()

    def batch_failed(self, error: BaseException) -> None:
        """Take note of an error that no single turn is known to have caused."""
        if not isinstance(error, StoreUnavailable):
            self._poison.suspect_all(error)
        self._time.failed()

    def blame(self, turns: Mapping[TurnId, BaseException]) -> bool:
        """Make each of these turns fail with its error when it next comes up, instead of running.

        Return whether any of the turns was not blamed already.
        """
        return self._poison.blame(turns)

    # Around a turn or a job

    def may_load(self, lane: Lane, now: int) -> bool:
        """Whether to load the lane's actor. Loading runs user code, which may be what crashes.

        Do not load it if the lane's next message has to wait, or must fail without running. In the
        second case the lane gets a placeholder actor with no state, which fails that message.
        """
        entry = lane.entries[0]
        if entry.reply is not None:
            return True
        if not self._poison.admit(lane, now):
            return False
        if (error := self._poison.verdict(entry)) is not None:
            lane.actor = Actor(lane.behavior, lane.address.key)
            lane.actor.on_failure(type(error), error, None)
        return error is None

    def may_run(self, lane: Lane, entry: Entry, now: int, *, is_repeat: bool = False) -> bool:
        """Whether the lane's next message may run in this batch. If not, it waits in the inbox.

        A stored message waits if it is not due, or must first be put on trial. A caller's message
        is stored and waits only while `PoisonDetector.stores_callers` is set.
        """
        if entry.reply is None:
            is_usual = entry.row is None and not self._poison.batches_left
            return is_usual or self._poison.admit(lane, now)
        if self._poison.stores_callers and not is_repeat:
            inbox.make_ready(entry.row_to_write(), now)
            return False
        return True

    def screen(self, entry: Entry) -> Entry:
        """Set the entry's `error` if its message must fail instead of reaching its handler."""
        message = entry.message
        if (
            entry.row
            or self._poison.blamed
            or message.hops > limits.HOPS
            or message.type == DAMAGED
        ):
            self._poison.screen(entry)
        return entry

    def waits_for_actor(self, lane: Lane, now: int) -> None:
        """Take note that a lane's next message cannot run until an actor has loaded."""
        self._poison.extend_trial(lane, now)
