"""Retention: the jobs that remove a workflow's old runs, and the payloads of old commands.

A sweep is one pass over all the data that may have expired. It is split into jobs, each of which
does one transaction's worth of work and then sets the timer for the next job.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from sagacity import limits
from sagacity.codec.codec import Codec
from sagacity.components.attempts import Worker
from sagacity.components.letters import summarize
from sagacity.components.protocols import (
    Behavior,
    Identity,
    Job,
    Lookups,
    Report,
    RunsJobs,
    Setup,
    Subscribes,
)
from sagacity.components.turn import Effects, Turn
from sagacity.errors import Postponed
from sagacity.journal.maintenance.find_stream_data import commands_to
from sagacity.journal.maintenance.removal import Removal
from sagacity.journal.maintenance.remove_commands import remove_commands
from sagacity.journal.maintenance.retention import EndedRun, Retention
from sagacity.journal.records import EXPIRED, REMOVED, Changes, EditionRow, readable_message
from sagacity.journal.reports import Reports
from sagacity.journal.sql import PAGE_BYTES
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import NEVER, SECOND, SIGNAL, Address, Message

_HOUR = 3_600 * SECOND
_LETTERS = "dead letters"


@dataclass(frozen=True)
class Sweep:
    """The progress of a sweep, carried from each job to the next as its timer's payload."""

    keep: int
    """How long data is kept, in microseconds."""
    after: tuple[str, ...] = ()
    """The sort key of the last item visited. It is empty before a sweep has begun."""
    oldest: int = NEVER
    """The time of the oldest item that this sweep has visited and not removed."""
    began: int = 0
    held_by: tuple[str, ...] = ()
    """The names of what keeps expired runs from being removed: subscribers, or dead letters.
    `status()` reads this field from the stored timer."""


_SWEEP = Codec(Sweep, "Sweep")


class Sweeper(RunsJobs):
    """The base of the retention components, which runs a sweep as a chain of jobs and timers."""

    kind = "retention"

    def __init__(self, name: str, keep: float, setup: Setup) -> None:
        super().__init__(None, Identity(name), setup)
        self._keep, self._size = limits.later(0, keep * SECOND), setup.config.batch_size

    @abstractmethod
    def _sweep(self, store: Store, sweep: Sweep) -> tuple[Sweep, int]:
        """Do the next part of a sweep. Return its progress, and the time for the next job."""

    def opening(self, id: str, now: int) -> list[Message]:
        payload = _SWEEP.encode_trusted(Sweep(self._keep))
        return [Message(self.stored, "", SIGNAL, id, _SWEEP.name, payload, id, now)]

    def decode(self, message: Message) -> Sweep:
        sweep: Sweep = _SWEEP.decode(message.payload)
        return sweep

    def job(self, messages: Sequence[Message], lookups: Lookups) -> Job:
        (message,) = messages

        def call(worker: Worker) -> Effects:
            if message.timer is None and self._is_under_way(worker.store):
                return Effects()
            now, sweep = worker.store.now(), self.decode(message)
            fresh = Sweep(self._keep, began=now)
            sweep, due = self._sweep(
                worker.store, replace(sweep, keep=self._keep) if sweep.after else fresh
            )
            payload = _SWEEP.encode_trusted(sweep)
            timer = Turn(message, now).output(
                "next", Address(self.stored, ""), SIGNAL, "Sweep", payload
            )
            timer.timer, timer.hops, timer.not_before = "next", 0, due
            return Effects(timers=[("next", timer)])

        def report(effects: Effects, error: BaseException | None) -> Report:
            return Report(0, error=Postponed(summarize(error))) if error else Report(1, effects)

        return Job(call, report)

    def _is_under_way(self, store: Store) -> bool:
        """Whether a timer for a sweep with the same retention period is already set."""
        with store.read() as session:
            timers = Reports(session).timers_of(self.stored)
        messages = (readable_message(each.component, each.key, each.body) for each in timers)
        return any(m.type == _SWEEP.name and self.decode(m).keep == self._keep for m in messages)


@dataclass(frozen=True)
class KeepCommands:
    """The component that `Config(keep_commands=)` adds."""

    keep: float

    def _behaviors(self, setup: Setup) -> list[Behavior]:
        return [CommandSweeper("sagacity.commands", self.keep, setup)]


class CommandSweeper(Sweeper):
    """Removes the payloads of old commands, and keeps the rest of their outcomes."""

    def _sweep(self, store: Store, sweep: Sweep) -> tuple[Sweep, int]:
        with store.read() as session:
            page = Retention(session).commands(sweep.after, self._size)
        sizes = enumerate(accumulate(each.size for each in page), 1)
        cut = next((count for count, size in sizes if size > PAGE_BYTES), self._size)
        page = page[:cut]
        until = (now := store.now()) - self._keep
        if due := [(c.id, c.component, c.key) for c in page if 0 < c.at <= until]:
            with store.transaction() as tx:
                outcomes = tx.session.final_outcomes(due)
                for each in outcomes:
                    each.payload = REMOVED
                Removal(tx).replace_outcomes(outcomes)
        oldest = min([sweep.oldest, *(each.at for each in page if each.at > until)])
        if len(page) == cut:
            return replace(sweep, after=page[-1].page_key(), oldest=oldest), now
        # A sweep reads every outcome, so rest for 50 times as long as it took, though not for
        # longer than the retention period.
        rest = max(self._keep // 20, 50 * (now - sweep.began), SECOND)
        next_due = limits.later(min(oldest, sweep.began), self._keep)
        return Sweep(self._keep), max(next_due, now + min(rest, max(self._keep, SECOND)))


class RunSweeper(Sweeper):
    """Removes the runs of one workflow that ended longer ago than its retention period."""

    def __init__(self, flow: Behavior, keep: float) -> None:
        super().__init__(f"{flow.name}/expiry", keep, flow.setup)
        self.previous_names = [f"{name}/expiry" for name in flow.previous_names]
        self._flow = flow

    def _ended(self, retention: Retention, sweep: Sweep, until: int, limit: int) -> list[EndedRun]:
        after = (int(sweep.after[0]), sweep.after[1]) if sweep.after else (-1, "")
        return retention.ended_runs(self._flow.stored, after, until, limit)

    def _sweep(self, store: Store, sweep: Sweep) -> tuple[Sweep, int]:
        with store.read() as session:
            first = self._ended(Retention(session), sweep, NEVER, 1)
        now = store.now()
        due = limits.later(first[0].since if first else now, self._keep)
        if first and due <= now:
            with store.transaction() as tx:
                sweep, goes_on = self._expire(tx, store, sweep)
            if goes_on:
                return sweep, now
            due = NEVER
        # Come back for expired runs that could not be removed, less often as they grow older.
        if sweep.oldest < NEVER:
            due = min(due, now + min((now - self._keep - sweep.oldest) // 2, _HOUR))
        return Sweep(self._keep, held_by=sweep.held_by), max(due, now + SECOND)

    def _expire(self, tx: Transaction, store: Store, sweep: Sweep) -> tuple[Sweep, bool]:
        """Remove up to one batch of expired runs' events.

        Return the sweep's progress, and whether the sweep should continue.
        """
        name, room, whole, tombstones = self._flow.stored, self._size, [], []
        spans: list[tuple[str, str, int, int]] = []
        runs = self._ended(Retention(tx.session), sweep, tx.now - self._keep, self._size // 8 + 1)
        behind = self._behind(tx, store, runs)
        held = {**self._in_hand(tx, runs), **behind}
        for run in runs:
            if run.key in held:
                held_by = tuple(sorted({*sweep.held_by, held[run.key]} - {""}))
                sweep = replace(sweep, oldest=min(sweep.oldest, run.since), held_by=held_by)
            else:
                # A run with too many events for one batch loses its last events first. The next
                # job then finds the remainder as a shorter run.
                first = max((stop := run.last_sequence + 1) - room, 0)
                if first and spans:
                    break
                room -= stop - first
                spans.append((name, run.key, first, stop))
                tombstones.append(EditionRow(run.key, name, EXPIRED, run.status))
                if first:
                    break
                whole.append(Address(name, run.key))
            sweep = replace(sweep, after=(str(run.since), run.key))
        if spans:
            removal = Removal(tx)
            removal.delete_events(spans)
            remove_commands(tx, {*whole}, commands_to(tx.session, whole), deletes=True)
            removal.delete_snapshots(expired := [Address(name, key) for _, key, _, _ in spans])
            removal.delete_run_data(expired)
            removal.delete_statuses(whole)
            tx.write(Changes(rows=[*tombstones]))
        # If subscribers have yet to read every one of these runs, stop: later runs are unread too.
        return sweep, not runs or len(behind) < len(runs)

    def _subscribers(self, tx: Transaction) -> dict[str, list[int] | None]:
        """Return the cursors, by stored name, of the subscribers that may follow the workflow.

        A subscriber whose code this runtime lacks is assumed to follow it.
        """
        return {
            name: cursor
            for name, cursor in tx.session.cursors().items()
            if not isinstance(known := self.registry.get(name), Subscribes)
            or self._flow.stored in known.sources
        }

    def _behind(self, tx: Transaction, store: Store, runs: list[EndedRun]) -> dict[str, str]:
        """Map each run whose events some subscriber has not yet read to that subscriber's name."""
        return {
            run.key: self.registry.public_name(name)
            for name, cursor in self._subscribers(tx).items()
            for run in runs
            if not cursor or cursor[store.partition(self._flow.stored, run.key)] < run.last_position
        }

    def _in_hand(self, tx: Transaction, runs: list[EndedRun]) -> dict[str, str]:
        """Map each run that is still in use to the name of what uses it.

        That is a subscriber with one of the run's events queued, or "dead letters". The name is
        empty if the run only has messages, attempts or timers of its own left, or if a parent
        run may still have it undone.
        """
        retention, name = Retention(tx.session), self._flow.stored
        held = {run.key: "" for run in runs if run.is_busy}
        held |= dict.fromkeys(retention.with_letters(name, [run.key for run in runs]), _LETTERS)
        completed = [run.key for run in runs if run.status == "completed"]
        held |= dict.fromkeys(self._flow.awaited_by_parents(tx.session, completed), "")
        queued = retention.in_hand(name, [*self._subscribers(tx)]) if tx.heads.backlog else []
        return held | {run: self.registry.public_name(holder) for holder, run in queued}
