"""The short path for a lone command: a command that has few others to share a commit with.

A web worker sends one command and waits, so a batch would only add thread switches and round trips.
Such a command is run outside the dispatcher:

1. The mailbox reserves the aggregate, so that this process runs no other turn of it meanwhile.
2. The turn runs, with no lock held, on a copy of the aggregate's remembered state: the last
   committed state that this process knows.
3. The guarded append writes the turn's rows, provided that the stream has not changed. Otherwise it
   is a miss: the store returns the newer events, and the turn runs again.

A small group of commands takes the same path, with one guard for each command. A `tell` skips the
turn: its append stores the command in the inbox, and a later batch runs it.

Anything unusual goes to the dispatcher, which looks the command's id up first. Examples are a
stored message that must run earlier, a repeated id, a failing handler, an outage, a large state,
and ten misses.
"""

import contextvars
import threading
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from msgspec.structs import force_setattr

from sagacity import limits
from sagacity.components.protocols import Behavior
from sagacity.components.registry import Registry
from sagacity.engine.cache.states import Known, States
from sagacity.engine.callers.answers import Receipt
from sagacity.engine.callers.futures import in_turn
from sagacity.engine.drafts import Draft, Drafter
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.groups import Answer, Group
from sagacity.engine.lanes.lanes import Entry
from sagacity.engine.lanes.mailbox import Mailbox
from sagacity.engine.lanes.user_code import UserCode
from sagacity.errors import SagacityError, ShapesUnavailable, StoreUnavailable
from sagacity.interrupts import detach_from_callers, signal_behind
from sagacity.journal.appends import ANY_SEQUENCE, Guard, Miss, NotAppended, can_append
from sagacity.journal.records import Changes, InboxRow
from sagacity.journal.store import Store
from sagacity.model import ASK, TELL, Address, Message, has_generated_tag
from sagacity.observability.reports import BatchReport
from sagacity.observability.telemetry import Telemetry

_MOST_MISSES = 10
_LARGEST_GROUP = 8
_MISS_MEMORY = 16
"""Roughly how many recent commands each of `LoneCommands._miss_rates` is averaged over."""


class LoneCommand:
    """A command, or a small group, that runs outside a batch: from the reservation of its
    aggregates until it commits or is handed to the dispatcher."""

    __slots__ = ("answer", "code", "entry", "members", "policy", "targets", "thread", "written")

    def __init__(self, entry: Entry, policy: BatchPolicy) -> None:
        self.entry, self.policy, self.targets = entry, policy, entry.addresses
        self.members = entry.members if type(entry) is Group else [entry]
        self.code, self.thread = UserCode(), 0
        self.answer: Receipt | Answer | None = None
        """The receipt or the refusal of an `ask`, set together with `written`."""
        self.written: tuple[Changes, int] | None = None
        """The rows that the command has committed, and its time."""

    def copy_of_state(self, address: Address) -> Any:
        raise LookupError("an aggregate's handler cannot read other aggregates")

    def interrupt_in(self, error: BaseException) -> BaseException | None:
        """The exception behind `error` that is meant for the calling program, if there is one."""
        return error if self.policy.is_interrupt(error) else signal_behind(error)

    def leave_after(self, error: BaseException) -> None:
        self.code.leave()
        if isinstance(error, ShapesUnavailable) or self.interrupt_in(error):
            raise error


class LoneCommands:
    """Runs lone commands, on any thread, and hands the unusual ones to the mailbox.

    `appended` is called after each commit, `snapshot_due` with an actor and the state to save, and
    `wake` when the dispatcher has messages to run.
    """

    def __init__(
        self,
        store: Store,
        registry: Registry,
        telemetry: Telemetry,
        policy: BatchPolicy,
        *,
        states: States,
        mailbox: Mailbox,
        drafter: Drafter,
        appended: Callable[[Changes, int], None],
        snapshot_due: Callable[[Actor, Any], None],
        wake: Callable[[], None],
    ) -> None:
        self._store, self._registry, self._telemetry = store, registry, telemetry
        self._policy, self._states, self._mailbox, self._drafter = policy, states, mailbox, drafter
        self._appended, self._snapshot_due, self._wake = appended, snapshot_due, wake
        self._snapshot_every = registry.setup.config.snapshot_every
        self._told_ids: deque[str] = deque(maxlen=256)
        """The ids that callers gave to the latest tells. A guard does not see the id of a tell that
        has yet to run, so a repeat goes to a batch, which runs the first tell before it."""
        self._miss_rates = {True: 0.0, False: 1.0}
        """The share of recent commands whose starting state was out of date. The key is True for a
        remembered state, and False for a new, empty state. Above one half, it is cheaper to read
        the stream's new events before running the turn."""

    def run(self, entry: Entry, submit: Callable[[Callable[[], None]], None] | None) -> bool:
        """Run a caller's message as a lone command, or return False if it does not qualify.

        The command runs on this thread, or is given to `submit` to run on another. After True, the
        message will be answered or queued for a batch. After False, the host must queue it.
        """
        message = entry.message
        behavior = self._registry.by_stored.get(message.component)
        if not (behavior and behavior.runs_alone and message.kind in (ASK, TELL)):
            return False
        command, is_submitted = LoneCommand(entry, self._policy), False
        if (
            message.former_ids
            or message.hops > limits.HOPS
            or len(command.members) > _LARGEST_GROUP
        ):
            return False
        for member in () if entry.reply.is_new else command.members:
            if has_generated_tag(member.message.id):
                return False  # It may be a repeat, whose outcome only a batch's query can find.
        # A signal's handler may raise between any two lines, so both `_run_and_reply` and the
        # `finally` below release the reservation. A second release does nothing.
        try:
            if not self._mailbox.reserve(command.targets, command):
                return False
            if submit is None:
                self._run_and_reply(command)
            else:
                submit(lambda: self._run_apart(command))
            is_submitted = True
        finally:
            if not is_submitted:
                self._release(command)
        return True

    def _run_apart(self, command: LoneCommand) -> None:
        """Run a command on another thread than its caller's, where no exception can reach that."""
        try:
            self._run_and_reply(command)
        except Exception as error:
            self._telemetry.trouble("batch_failed", error)

    def _run_and_reply(self, command: LoneCommand) -> None:
        reply, command.thread = command.entry.reply, threading.get_ident()
        try:
            if command.entry.message.kind == TELL:
                self._store_tell(command)
            else:
                # In an empty context, a turn cannot see its caller's variables or change them.
                contextvars.Context().run(self._commit, command)
        except BaseException as error:
            if command.code.is_abandoned:
                return  # The watchdog has timed the command out, and queued it for a batch.
            if interrupt := command.interrupt_in(error):
                raise interrupt  # noqa: B904
            # A batch deals with the errors of the store and of user code. Any other exception was
            # thrown into this thread for the program, as by a timeout of gevent.
            if not (isinstance(error, SagacityError) or error is command.code.fault):
                raise
        finally:
            self._release(command)
        if command.written is None:
            return
        self._appended(*command.written)
        if isinstance(answer := command.answer, BaseException):
            reply.fail(answer)
        else:
            reply.set(answer)

    def _release(self, command: LoneCommand) -> None:
        """End the aggregate's reservation, and queue the command for a batch unless it is done."""
        if self._mailbox.release(command.targets, command, is_done=command.written is not None):
            self._wake()

    def _store_tell(self, command: LoneCommand) -> None:
        """Try to add a `tell` to the inbox. Unless this sets `written`, a batch takes over."""
        message, now = command.entry.message, self._store.now()
        if not command.entry.reply.is_new:
            if message.id in self._told_ids:
                return
            self._told_ids.append(message.id)
        part = self._store.partition(message.component, message.key)
        guard = Guard(message.component, message.key, ANY_SEQUENCE, 0, message.id, now, part)
        changes = Changes(queued=[InboxRow.of(message, part, now)])
        if self._append(command, [guard], changes) is None:
            command.written = changes, now

    def _commit(self, command: LoneCommand) -> None:
        """Try to run an `ask` and commit it. Unless this sets `written`, a batch takes over."""
        in_turn.set(True)
        states, code, rates = self._states, command.code, self._miss_rates
        known: dict[Address, Known] = {}
        guesses = []
        for address in command.targets:
            if address not in known:
                remembered = states.get(address)
                guess = remembered or states.initial(self._behavior(address), address.key, code)
                guesses.append((address, guess, remembered is not None))
                reads_first = rates[remembered is not None] > 0.5 and not guess.is_large
                known[address] = states.refresh(address, guess, code) if reads_first else guess
        for _ in range(_MOST_MISSES):
            if not self._try(command, known):
                break
        for address, guess, was_remembered in guesses:
            has_missed = known[address] is not guess
            rates[was_remembered] += (has_missed - rates[was_remembered]) / _MISS_MEMORY

    def _behavior(self, address: Address) -> Behavior:
        return self._registry.by_stored[address.component]

    def _try(self, command: LoneCommand, known: dict[Address, Known]) -> bool:
        """Run the turns on the states `known`, and try to append their rows.

        If a state was out of date, replace it in `known`, and return True to try again. Otherwise
        either the command has committed and has its `answer`, or a batch must run it.
        """
        asked, targets = command.entry, command.targets
        began, now = perf_counter(), self._store.now()
        actors = {}
        for address, each in known.items():
            if each.is_large or each.actor.edition < 0:
                return False
            actors[address] = actor = Actor(each.actor.behavior, address.key)
            actor.state, actor.edition = each.copy(command.code), each.actor.edition
            asked.failed_on = actor.edition, actor.state.next_sequence
        entries = [*map(Entry.for_one_try, command.members)]
        draft = self._drafter.draft(entries, targets, actors, command, now)
        work, writing = draft.work, perf_counter()
        try:
            if draft.has_failed and draft.error is not None:
                detach_from_callers(draft.error)
                asked.error = draft.error  # The dispatcher counts it as the first attempt.
            if draft.has_failed or not can_append(work.changes):
                return False
            if self._policy.turn_ended:
                self._policy.lone_turns_ended(draft.lanes, work.reports)
            guards = _guards(command, draft, known)
            if (miss := self._append(command, guards, work.changes)) is not None:
                stale = known[address := targets[miss.guard]]
                known[address] = self._states.follow(address, stale, miss.news, command.code)
                return known[address] is not stale
            command.answer, command.written = _answer(command, draft, actors), (work.changes, now)
        finally:
            if command.written is None:
                self._telemetry.not_committed(work.reports)
        if draft.error is None:
            for address, actor in actors.items():
                self._remember(address, known[address].actor, actor.state)
        self._telemetry.committed(BatchReport(work.reports, now, writing, perf_counter(), began))
        return False

    def _append(self, command: LoneCommand, guards: list[Guard], changes: Changes) -> Miss | None:
        try:
            return self._store.append(guards, changes)
        except StoreUnavailable as error:
            command.entry.reply.in_doubt = not isinstance(error, NotAppended)
            raise

    def _remember(self, address: Address, actor: Actor, state: Any) -> None:
        self._states.remember(address, actor, state)
        sequence = state.next_sequence
        if sequence - actor.saved >= self._snapshot_every and sequence >= actor.next_snapshot:
            self._snapshot_due(actor, state)

    def running(self) -> list[LoneCommand]:
        """The commands under way. Any thread may call this."""
        return self._mailbox.reservations()

    def time_out(self, command: LoneCommand, running: object, error: Exception) -> None:
        """From another thread, queue a command for a batch if it is still stuck in the user code
        for `running`, a message or an actor.

        The dispatcher then counts `error` as the command's first attempt, unless the handler had
        been given a state that was out of date. A group has only one attempt, and so fails at once.
        """
        with command.code.challenge(running, command.thread) as is_stuck:
            if is_stuck:
                command.entry.error = error
                if type(command.entry) is Group:
                    command.entry.reply.fail(error)
                if not isinstance(running, Message):
                    command.entry.failed_on = None
                self._release(command)


def _guards(command: LoneCommand, draft: Draft, known: dict[Address, Known]) -> list[Guard]:
    """What each command's turn has assumed of its stream."""
    guards = []
    for index, address in enumerate(command.targets):
        seen, message = known[address], command.members[index].message
        guard = Guard(
            message.component,
            message.key,
            seen.state.next_sequence,
            seen.actor.edition,
            message.id,
            draft.work.now,
            draft.lanes[address].part,
        )
        guards.append(guard)
    return guards


def _answer(command: LoneCommand, draft: Draft, actors: dict[Address, Actor]) -> Receipt | Answer:
    """The caller's answer. The receipt of an aggregate's last command gets the state at hand."""
    group, targets = command.entry, command.targets
    if draft.error is not None:
        if type(group) is Group:
            group.name_command(draft.error, draft.index, actors[targets[draft.index]].behavior.name)
        return draft.error
    receipts = draft.receipts()
    for index, receipt in enumerate(receipts):
        if receipt.next_sequence == (state := actors[targets[index]].state).next_sequence:
            force_setattr(receipt, "_state", state)  # The caller has not seen the receipt yet.
    return receipts if type(group) is Group else receipts[0]
