"""Callers that wait for something to appear in the store, which any process may write."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass
from typing import Any

from sagacity.components.registry import Registry
from sagacity.engine.callers.answers import conflict, failure, stored_receipt
from sagacity.engine.callers.futures import Future
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.event_waits import AwaitedEvent, EventWaits
from sagacity.engine.lanes.lanes import Entry
from sagacity.errors import StoreUnavailable
from sagacity.journal.queries import Session
from sagacity.journal.records import ACCEPTED, DEAD, EventRow, Outcome
from sagacity.model import ASK, SECOND, Address

NOT_YET: Any = object()
_FINISHED_BYTES, _FINISHED_FOR = 32 * 1024 * 1024, 5 * SECOND


@dataclass(frozen=True)
class Watch:
    """A caller's wait for a condition in the store, such as the end of a workflow run."""

    future: Future[Any]
    check: Callable[[Session], Any]
    """Returns the future's value, or `NOT_YET`. The dispatcher calls it between batches."""
    address: Address | None = None
    """The actor that the caller waits to see finish, or None for any other condition."""
    from_state: Callable[[Any], Any] | None = None
    """Does what `check` does, given the state in which that actor has finished."""
    event: AwaitedEvent | None = None
    """The event that a follower waits for. If this is set, `check` is not called, and the future
    gets None once such an event may have been committed."""


class Watches:
    """Completes callers' futures from the store: watches, and commands awaiting their outcomes."""

    def __init__(self, registry: Registry, ticks: Callable[[], int]) -> None:
        self._registry, self._ticks = registry, ticks
        self._finished: dict[Address, Any] = {}
        """The last states of the actors that have just finished in this process, which answer their
        callers with no query. All are forgotten once anything else has written to the store."""
        self._finishes: deque[tuple[int, int, Collection[Address]]] = deque()
        """For each batch that added to `_finished`: its tick, the states' size, and the actors."""
        self._finished_bytes = 0
        self._new: deque[Watch] = deque()
        self._watches: dict[Address | None, dict[Watch, None]] = {}
        self._for_events = EventWaits()
        self.asks: dict[Address, list[Entry]] = {}
        """The commands whose callers wait for an outcome from the store. Each command was queued in
        the inbox, became a dead letter, or repeats the id of an earlier command."""
        self._changed: dict[Address | None, None] = {}
        """The addresses to check again. The set is ordered so that simulations are repeatable."""

    def add(self, watch: Watch) -> None:
        """Have the next `check` test a watch. Any thread may call this.

        A watch is added again whenever a caller stops or resumes waiting, since `check` is also
        what drops the watches that nobody waits for.
        """
        self._new.append(watch)

    def add_ask(self, entry: Entry) -> None:
        self.asks.setdefault(entry.message.address, []).append(entry)

    def touch(self) -> None:
        """Have every watch and waiting command checked again, as any actor may have changed."""
        self._finished.clear()
        self._changed.update(dict.fromkeys([*self.asks, *self._watches]))

    def touch_after_turns(self, addresses: Collection[Address], live: Container[Address]) -> None:
        """Note which of a batch's addresses need their waiting commands or watches checked.

        A watch with an address waits for that actor to finish, and finished actors leave the actor
        cache. So the watch needs no check while its actor is in `live`, which is that cache.
        """
        if self.asks:
            self._changed.update(dict.fromkeys(filter(self.asks.__contains__, addresses)))
        for address in filter(self._watches.__contains__, addresses) if self._watches else ():
            if address not in live:
                self._changed[address] = None

    def note_finished(self, actors: Mapping[Address, Actor | None]) -> None:
        """Remember the states of the actors that a committed batch has left finished."""
        finished, size = self._finished, 0
        for address, actor in actors.items():
            if actor is None:
                finished.pop(address, None)
            else:
                finished[address], size = actor.state, size + actor.size
        if size:
            self._finishes.append((self._ticks(), size, [*actors]))
            self._finished_bytes += size

    def take_finished(self, address: Address) -> Any:
        """Return and forget an actor's last state, if it is known. Any thread may call this."""
        return self._finished.pop(address, None)

    def forget_finished(self) -> None:
        """Forget the states that no caller has asked for, once they are old or large."""
        finishes = self._finishes
        while finishes and (
            not self._finished
            or self._finished_bytes > _FINISHED_BYTES
            or self._ticks() > finishes[0][0] + _FINISHED_FOR
        ):
            _, size, addresses = finishes.popleft()
            self._finished_bytes -= size
            for address in addresses:
                self.take_finished(address)

    def awaits_background(self) -> bool:
        """Whether any watch waits for something other than one actor's end or an event, such as a
        projector catching up or the runtime becoming idle."""
        return None in self._watches or (
            bool(self._new) and any(not (w.address or w.event) for w in self._new.copy())
        )

    def awaits_events(self) -> bool:
        """Whether any follower waits for an event. Any thread may call this."""
        return bool(self._new and any(w.event for w in self._new.copy())) or bool(self._for_events)

    def needs_check(self) -> bool:
        return bool(self._new or self._changed or None in self._watches or self._for_events)

    def check(self, session: Session, is_unfinished: Callable[[Address], bool]) -> None:
        """Complete the futures whose conditions now hold, and drop the watches nobody waits for.

        A watch for an actor that `is_unfinished` needs no query.
        """
        # Check each new watch once even if nobody waits for it: a caller that polls with a short
        # timeout has already stopped waiting, but will ask again.
        fresh = set()
        for _ in range(len(self._new)):
            if (event := self._new[0].event) is not None:
                # The watch leaves `_new` last, so that `awaits_events` never overlooks it.
                self._for_events.update(self._new[0].future, event)
                self._new.popleft()
            else:
                fresh.add(watch := self._new.popleft())
                self._watches.setdefault(watch.address, {})[watch] = None
                self._changed[watch.address] = None
        self._answer(session, [at for at in self._changed if at and at in self.asks])
        for address in [at for at in {None: None, **self._changed} if at in self._watches]:
            watches, state = self._watches[address], address and self.take_finished(address)
            may_be_over = address is None or state is not None or not is_unfinished(address)
            for watch in list(watches):
                is_wanted = watch.future.is_wanted() or (watch in fresh and not watch.future.done)
                if is_wanted and may_be_over:
                    _check(watch, session, state)
                if not watch.future.is_wanted():
                    del watches[watch]
            if not watches:
                del self._watches[address]
        self._changed.clear()
        if self._for_events:
            self._for_events.check(session)

    def _answer(self, session: Session, addresses: list[Address]) -> None:
        """Answer the waiting commands at these addresses whose outcomes are now stored.

        A command with no outcome fails with `OutcomeUnknown` if its stream was erased or has
        expired, or if its lane is held until other code is deployed.
        """
        if not addresses:
            return
        entries = [entry for at in addresses for entry in self.asks[at]]
        wanted = dict.fromkeys(name for entry in entries for name in _names(entry))
        outcomes = {(o.id, o.component, o.key): o for o in session.outcomes(list(wanted))}
        events = defaultdict(list)
        for row in session.events_of([o for o in outcomes.values() if o.status == ACCEPTED]):
            events[row.causation_id, row.component, row.key].append(row)
        for address in addresses:
            for entry in self.asks[address]:
                if name := next(filter(outcomes.__contains__, _names(entry)), None):
                    self._reply(entry, outcomes[name], events[name])
            left = [e for e in self.asks[address] if not (e.reply.done or e.reply.is_overdue())]
            if left:
                self.asks[address] = left
            else:
                del self.asks[address]
        waiting = [at for at in addresses if at in self.asks]
        heads = session.lanes(waiting, 1)
        for gone in session.editions(
            [*{*waiting} - {(each.component, each.key) for each in heads}]
        ):
            for entry in (
                self.asks.pop(Address(gone.component, gone.key)) if gone.edition < 0 else ()
            ):
                entry.reply.fail(entry.reply.unknown("its stream is gone, and its answer with it"))
        for head in heads:
            if head.hold not in (None, DEAD) and head.due is None:
                for entry in self.asks.pop(Address(head.component, head.key)):
                    why = f"it is stored, and waits for other code: {head.note}"
                    entry.reply.fail(entry.reply.unknown(why))

    def _reply(self, entry: Entry, outcome: Outcome, rows: list[EventRow]) -> None:
        message, behavior = entry.message, self._registry.get(entry.message.component)
        error = conflict(behavior, message, outcome)
        if refusal := error or (failure(outcome) if message.kind == ASK else None):
            entry.reply.fail(refusal)
        elif message.kind == ASK:
            entry.reply.set(stored_receipt(behavior, outcome, rows))
        else:
            entry.reply.set(None)

    def give_up(self, error: Exception, spares: Callable[[Future[Any]], bool]) -> None:
        """Fail every waiting future, except the futures for which `spares` returns True."""
        entries = [entry for some in self.asks.copy().values() for entry in some]
        watches = [watch for some in (self._new.copy(), *self._watches.values()) for watch in some]
        self.asks.clear()
        self._new.clear()
        self._watches = {}
        for entry in entries:
            if spares(entry.reply):
                self.add_ask(entry)
            else:
                entry.reply.fail(entry.reply.unknown(str(error)))
        for watch in watches:
            if spares(watch.future):
                self.add(watch)
            else:
                watch.future.fail(error)
        for future in self._for_events:
            if not spares(future):
                future.fail(error)
        self.touch()


def _names(entry: Entry) -> list[tuple[str, str, str]]:
    """The keys under which a command's outcome may be stored: by its id, or by an id that it would
    have had under another name of its class."""
    message = entry.message
    return [(id, message.component, message.key) for id in (message.id, *message.former_ids)]


def _check(watch: Watch, session: Session, state: Any) -> None:
    try:
        from_state = watch.from_state if state is not None else None
        value = from_state(state) if from_state else watch.check(session)
    except StoreUnavailable:
        raise
    except Exception as error:
        watch.future.fail(error)
    else:
        if value is not NOT_YET:
            watch.future.set(value)
