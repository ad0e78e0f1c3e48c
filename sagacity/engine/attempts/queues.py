"""The queues of runs whose attempts wait for a worker, and the sharing of workers among them.

A run that finds no free worker joins its workflow's stored queue for that pool. Any process that
has a free worker takes the run that has waited longest, and gives it a turn. So processes share a
backlog, and the backlog need not be in memory. Within a process, a free worker goes to the
component that holds the fewest. A process gives the runs that it queued itself a short head start,
since it has them in memory and would have to replay another's.

A run whose attempts wait for a permit is listed under that limit's name. A process looks there only
if its own code lacks the limit: the run then asks this code whether it still needs a permit.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence, Set
from itertools import islice

from sagacity.components.attempts import Queued, WorkerFree, signal_to
from sagacity.components.protocols import GrantsPermits, MakesAttempts
from sagacity.components.registry import Registry
from sagacity.engine.guards.revisions import Revisions
from sagacity.engine.jobs.slots import WorkerSlots
from sagacity.engine.lanes.lanes import Lane, Lanes
from sagacity.journal import run_queues
from sagacity.journal.queries import Session
from sagacity.journal.records import Queue, QueuedRunRow
from sagacity.journal.store import Store
from sagacity.journal.writes import Transaction
from sagacity.model import ASYNC, FOR_LIMIT, NEVER, POOLS, SECOND, THREAD, TRANSACTION, Address

_NONE = frozenset[int]()
_SAMPLE = 64
"""How many runs of a queue are read to learn which partitions to lock."""
_SHARING = (THREAD, TRANSACTION), (ASYNC,)
"""The pools, grouped by the workers that their queues compete for."""
_HEAD_START = SECOND
_MOST_OWN = 10_000


class _OwnRuns:
    """The runs that this process has put in one queue, oldest first, as far as it knows.

    Another process may have taken such a run since. Taking it again only gives it an idle turn.
    """

    def __init__(self) -> None:
        self._rows: OrderedDict[str, QueuedRunRow] | None = OrderedDict()
        """None if there were too many to keep. No run has a head start until the queue is empty."""

    def add(self, row: QueuedRunRow) -> None:
        if self._rows is not None and len(self._rows) < _MOST_OWN:
            self._rows.setdefault(row.key, row)
        else:
            self._rows = None

    def discard(self, key: str) -> None:
        if self._rows:
            self._rows.pop(key, None)

    def merged(self, front: list[QueuedRunRow], most: int, highest: int) -> list[QueuedRunRow]:
        """Return as many runs as the stored `front` of the queue has, in order of taking.

        `front` was read with a limit of `most` runs, of revisions up to `highest`.
        """
        own = self._rows
        if not own or all(run.key in own for run in front):
            return front
        runs, last = {run.key: run for run in front}, front[-1].place
        for run in [*islice(own.values(), 2 * most)] if len(front) == most else ():
            if run.place < last and run.key not in runs:
                del own[run.key]  # The run would be in `front` if it were still queued.
            elif run.place < last + _HEAD_START and run.revision <= highest:
                runs.setdefault(run.key, run)
        merged = sorted(runs.values(), key=lambda run: run.place - _HEAD_START * (run.key in own))
        return merged[: len(front)]


class RunQueues:
    """Writes runs' places in queues, and takes runs out of the queues as workers come free."""

    def __init__(
        self, store: Store, registry: Registry, slots: WorkerSlots, revisions: Revisions
    ) -> None:
        self._highest = revisions.highest_to_take
        self._slots, self._registry, self._partitions = slots, registry, store.partitions
        self._config, self._opened_at = registry.setup.config, store.now()
        self.all_workflows = [b.stored for b in registry.durable if isinstance(b, MakesAttempts)]
        self.workflows = [name for name in self.all_workflows if name in registry.running_names]
        """The workflows whose attempts this process may run."""
        self.waiting: dict[str, dict[str, set[int]]] = {pool: {} for pool in POOLS}
        """For each pool, the workflows that are known to have runs in its queue, each with the
        partitions of its first runs."""
        self.promised: dict[Address, list[str]] = {}
        """The pools in which a slot is kept for each run that the current round has taken."""
        self._kept: dict[Address, str] = {}
        """The pool in which a slot is kept, until the batch ends, for each run that has just asked
        for a permit. A limit that is not full grants the permit two rounds later."""
        self._taken: list[QueuedRunRow] = []
        """The rows that the current round has taken out of the pools' queues."""
        self._has_put_off = False
        """Whether the last round took a run and gave it no turn, so its `WorkerFree` was stored."""
        self._stranded: list[QueuedRunRow] = []
        """Runs that wait for a permit from a limit that may no longer exist."""
        self._rows: dict[tuple[str, str, str], QueuedRunRow] = {}
        """The changes to the queues that the current batch has yet to write."""
        self._is_for_workers = False
        self._place = 0
        self._own: defaultdict[tuple[str, str], _OwnRuns] = defaultdict(_OwnRuns)

    # Finding the queues that have runs

    def look(self, session: Session) -> None:
        """Find out which queues have runs."""
        queues = [(name, pool, self._highest(name)) for name in self.workflows for pool in POOLS]
        self.waiting = {pool: {} for pool in POOLS}
        most = 1 if self._partitions == 1 else _SAMPLE
        for run in run_queues.first_runs(session, queues, most):
            self.waiting[run.queue].setdefault(run.component, set()).add(run.part)

    def look_for_stranded(self, session: Session, now: int) -> bool:
        """Find runs that wait for a limit which this code lacks. Return whether there are any.

        A run is taken at once if it began to wait before this process opened the store. Otherwise
        newer code has probably added the limit, so it is taken only once nobody attends to it.
        """
        runs = self.for_unknown_limits(session, self._config.batch_size)
        self._stranded = []
        if not runs:
            return False
        overdue, parts = now - self._config.claim_time * SECOND, range(self._partitions)
        limits = sorted({run.queue.removeprefix(FOR_LIMIT) for run in runs})
        dues: dict[str, int] = {}
        for first in session.earliest([Queue(name, part) for name in limits for part in parts]):
            queue = FOR_LIMIT + first.component
            dues[queue] = min(dues.get(queue, NEVER), first.message or NEVER, first.timer or NEVER)
        # A limit for which attempts wait has a message or a timer. Otherwise it grants no more.
        attended = {queue for queue, due in dues.items() if overdue < due < NEVER}
        self._stranded = [r for r in runs if r.queue not in attended or r.place <= self._opened_at]
        return True

    def for_unknown_limits(self, session: Session, most: int) -> list[QueuedRunRow]:
        """Return up to `most` runs from each queue for a limit which this code lacks."""
        limits = {row.stored_name for row in session.components() if row.kind == GrantsPermits.kind}
        unknown = sorted(limits - self._registry.by_stored.keys())
        queues = [(name, FOR_LIMIT + each, NEVER) for name in self.workflows for each in unknown]
        return run_queues.first_runs(session, queues, most)

    def has_stranded(self) -> bool:
        return bool(self._stranded)

    def parts(self, *, only_with_room: bool) -> Set[int]:
        """The partitions of the runs that are next in line."""
        if not (self._stranded or any(self.waiting.values())):
            return _NONE
        found = {run.part for run in self._stranded}
        for pool, workflows in self.waiting.items():
            for name, parts in workflows.items():
                if not only_with_room or self._has_room(name, pool):
                    found |= parts
        return found

    # Sharing workers among the queued runs

    def _has_room(self, name: str, pool: str) -> bool:
        """Whether the workflow's next run can get a slot. A slot is left for each refused job whose
        component holds fewer slots."""
        slots = self._slots
        room = slots.room(name, pool)
        if slots.rivals:
            held = slots.held[shared := ASYNC if pool == ASYNC else THREAD]
            room -= sum(held[other] < held[name] for other in slots.rivals_for(shared))
        return room > 0

    def room(self, name: str, pool: str, *, is_in_line: bool) -> int:
        """How many slots of a pool a turn of one of a workflow's runs may take.

        While the workflow has runs in the pool's queue, only a run that `is_in_line` gets any.
        While other components wait, the workflow takes no more than an equal share.
        """
        slots, waiting = self._slots, self.waiting[pool]
        room = slots.room(name, pool)
        if room == 1 and pool == THREAD and (others := self.waiting[TRANSACTION]):
            # The transactional steps that lack only a thread are in line for the last thread too.
            waiting = waiting | {
                n: parts for n, parts in others.items() if slots.room(n, TRANSACTION)
            }
        if not (waiting or slots.rivals):
            return room
        if name in waiting and not is_in_line:
            return 0
        rivals = len(waiting) - (name in waiting) + len(slots.rivals_for(pool))
        if not rivals:
            return room
        share = -(-slots.sizes[pool] // (rivals + 1))
        return min(room, max(share - slots.held[pool].get(name, 0), 0))

    def take_runs(self, tx: Transaction, lanes: Lanes) -> None:
        """Take as many runs out of their queues as there are free slots, and add them to a round.

        Each run's slot is kept for it until its turn. If the last round put such a turn off, no run
        is taken now. Otherwise two runs could take the one free slot from each other for ever.
        """
        if self._has_put_off:
            self._has_put_off = False
            return
        if not (self._stranded or any(self.waiting.values())):
            return
        taken = [run for run in self._stranded if run.part in tx.parts]
        if taken:
            self._stranded = [run for run in self._stranded if run.part not in tx.parts]
        for pools in _SHARING:
            if queues := [(n, p) for p in pools for n in self.waiting[p] if self._has_room(n, p)]:
                self._taken += self._take_from(tx, queues, pools[0])
        taken += self._taken
        for run in taken:
            signal, address = WorkerFree(run.queue), Address(run.component, run.key)
            lanes.add_arrival(signal_to(address, signal, tx.now), signal)
        if taken:
            run_queues.write(tx, [(run.component, run.key, run.queue) for run in taken], ())

    def _take_from(
        self, tx: Transaction, queues: list[tuple[str, str]], shared: str
    ) -> list[QueuedRunRow]:
        """Take runs from queues, each a (workflow, pool), that all need slots of the pool `shared`.

        The workflow that holds the fewest slots goes first, with its run that has waited longest.
        """
        slots, held = self._slots, self._slots.held[shared]
        # Read more than can be taken, to learn whether any run is left. A power of two keeps the
        # number of distinct statements small.
        most = 1 << min(max(slots.free[shared], 1), self._config.batch_size).bit_length()
        most = most if len(tx.parts) == self._partitions else max(most, _SAMPLE)
        fronts: dict[tuple[str, str], list[QueuedRunRow]] = {queue: [] for queue in queues}
        wanted = [(name, pool, self._highest(name)) for name, pool in queues]
        for run in run_queues.first_runs(tx.session, wanted, most):
            fronts[run.component, run.queue].append(run)
        for name, pool, highest in wanted:
            own, front = self._own[name, pool], fronts[name, pool]
            fronts[name, pool] = own.merged(front, most, highest)[::-1]
        left = {q: {r.part for r in runs if r.part not in tx.parts} for q, runs in fronts.items()}
        lines = {q: [r for r in runs if r.part in tx.parts] for q, runs in fronts.items()}
        taken, contenders = [], [queue for queue in queues if lines[queue]]
        while contenders:
            name, pool = queue = min(contenders, key=lambda q: (held[q[0]], lines[q][-1].place))
            if has_room := self._has_room(name, pool):
                taken.append(run := lines[queue].pop())
                self._own[queue].discard(run.key)
                slots.take(name, pool)
                self.promised.setdefault(Address(name, run.key), []).append(pool)
            if not (has_room and lines[queue]):
                contenders.remove(queue)
        for queue, runs in fronts.items():
            (name, pool), may_have_more = queue, len(runs) == most
            if parts := left[queue] | {r.part for r in (runs if may_have_more else lines[queue])}:
                self.waiting[pool][name] = parts
            else:
                del self.waiting[pool][name], self._own[queue]
        return taken

    def keep_slot(self, run: Address, pool: str) -> None:
        if run not in self._kept and self._slots.room(run.component, pool):
            self._kept[run] = pool
            self._slots.take(run.component, pool)

    def free_promised(self, run: Address) -> Sequence[str]:
        """Free the slots that were kept for a run, and return their pools."""
        if not (self.promised or self._kept):
            return ()
        pools = self.promised.pop(run, [])
        pools += [self._kept.pop(run)] if run in self._kept else []
        for pool in pools:
            self._slots.give(run.component, pool)
        return pools

    # Storing runs' places in the queues

    def note(self, lane: Lane, queues: Sequence[Queued], now: int) -> None:
        """Take note of the queues in which a turn has left its run."""
        component, key = lane.address
        for each in queues:
            self._place = max(self._place + 1, now)
            place, name = min(each.since, self._place), (component, key, each.queue)
            if (earlier := self._rows.get(name)) is not None:
                place = min(place, earlier.place)
            self._rows[name] = row = QueuedRunRow(
                *name, lane.part, place, each.attempts, each.note, each.revision
            )
            if each.queue in self.waiting:
                self._is_for_workers = True
                if each.attempts and component in self._registry.running_names:
                    self.waiting[each.queue].setdefault(component, set()).add(lane.part)
                    self._own[component, each.queue].add(row)
                else:
                    self._own[component, each.queue].discard(key)

    def end_round(self, tx: Transaction) -> None:
        """Free the slots of the runs that got no turn. If the round has changed a pool's queue,
        write the changes now, since the next round reads that queue."""
        while self.promised:
            self._has_put_off = True
            self.free_promised(next(iter(self.promised)))
        if self._taken:
            self._put_back_newer()
        if self._is_for_workers:
            self._write(tx)

    def _put_back_newer(self) -> None:
        """Give the runs that were taken, and then left to newer code, their old places back.

        Otherwise they would go to the back of the queue if the newer code has no worker free.
        """
        for run in self._taken:
            if run.revision > self._highest(run.component):
                self._rows.setdefault((run.component, run.key, run.queue), run)
                self._is_for_workers = True
        self._taken = []

    def end_batch(self, tx: Transaction) -> None:
        if self._kept:
            self._free_all()
        if self._rows:
            self._write(tx)

    def _write(self, tx: Transaction) -> None:
        rows, self._rows, self._is_for_workers = self._rows, {}, False
        gone = [name for name, row in rows.items() if not row.attempts]
        run_queues.write(tx, gone, [row for row in rows.values() if row.attempts])

    def _free_all(self) -> None:
        for run in [*self.promised, *self._kept]:
            self.free_promised(run)

    def abort(self) -> None:
        self._free_all()
        self._own.clear()
        self._rows, self._taken, self._is_for_workers = {}, [], False
