"""The short path for a lone command: an `ask` that has few others to share a commit with.

A web worker sends one command and waits, so a batch would only add thread switches and round trips.
Such a command is run outside the dispatcher:

1. The mailbox reserves the aggregate, so that this process runs no other turn of it meanwhile.
2. The turn runs, with no lock held, on a copy of the aggregate's remembered state: the last
   committed state that this process knows.
3. The guarded append writes the turn's rows, provided that the stream has not changed. Otherwise it
   is a miss: the store returns the newer events, and the turn runs again.

Anything unusual goes to the dispatcher, which looks the command's id up first. Examples are a
stored message that must run earlier, a repeated id, a failing handler, an outage, a large state,
and ten misses.
"""

import contextvars
import threading
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from sagacity import limits
from sagacity.components.protocols import Behavior
from sagacity.components.registry import Registry
from sagacity.engine.cache.states import Known, States
from sagacity.engine.callers.answers import Receipt
from sagacity.engine.callers.futures import in_turn
from sagacity.engine.lanes.actor import Actor
from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.engine.lanes.lanes import Entry, Lanes
from sagacity.engine.lanes.mailbox import Mailbox
from sagacity.engine.lanes.unit_of_work import UnitOfWork
from sagacity.engine.lanes.user_code import UserCode
from sagacity.engine.turns import take_turn
from sagacity.errors import Rejected, SagacityError, ShapesUnavailable, StoreUnavailable
from sagacity.interrupts import detach_from_callers, signal_behind
from sagacity.journal.appends import Guard, NotAppended, can_append
from sagacity.journal.records import Changes
from sagacity.journal.store import Store
from sagacity.model import ASK, Address, Message, has_generated_tag
from sagacity.observability.reports import BatchReport
from sagacity.observability.telemetry import Telemetry

_MOST_MISSES = 10
_MISS_MEMORY = 16
"""Roughly how many recent commands each of `LoneCommands._miss_rates` is averaged over."""


class LoneCommand:
    """One command that runs outside a batch, from the reservation of its aggregate until it commits
    or is handed to the dispatcher."""

    __slots__ = ("address", "answer", "behavior", "code", "entry", "policy", "thread", "written")

    def __init__(self, entry: Entry, behavior: Behavior, policy: BatchPolicy) -> None:
        self.entry, self.behavior, self.policy = entry, behavior, policy
        self.address = entry.message.address
        self.code, self.thread = UserCode(), 0
        self.answer: Receipt | Rejected | None = None
        """The receipt or the refusal, set once the command's outcome has committed."""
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
        new_id: Callable[[], str],
        appended: Callable[[Changes, int], None],
        snapshot_due: Callable[[Actor, Any], None],
        wake: Callable[[], None],
    ) -> None:
        self._store, self._registry, self._telemetry = store, registry, telemetry
        self._policy, self._states, self._mailbox, self._new_id = policy, states, mailbox, new_id
        self._appended, self._snapshot_due, self._wake = appended, snapshot_due, wake
        self._snapshot_every = registry.setup.config.snapshot_every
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
        if not (behavior and behavior.runs_alone and message.kind == ASK):
            return False
        if message.former_ids or message.hops > limits.HOPS:
            return False
        if not entry.reply.is_new and has_generated_tag(message.id):
            return False  # It may be a repeat, whose outcome only a batch's query can find.
        command, is_submitted = LoneCommand(entry, behavior, self._policy), False
        # A signal's handler may raise between any two lines, so both `_run_and_reply` and the
        # `finally` below release the reservation. A second release does nothing.
        try:
            if not self._mailbox.reserve(command.address, command):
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
        if command.written:
            self._appended(*command.written)
        if isinstance(answer := command.answer, Rejected):
            reply.fail(answer)
        elif answer is not None:
            reply.set(answer)

    def _release(self, command: LoneCommand) -> None:
        """End the aggregate's reservation, and queue the command for a batch unless it is done."""
        if self._mailbox.release(command.address, command, is_done=command.answer is not None):
            self._wake()

    def _commit(self, command: LoneCommand) -> None:
        """Try to commit the command. If this sets no `answer`, the dispatcher takes over."""
        in_turn.set(True)
        states, address, code = self._states, command.address, command.code
        remembered = states.get(address)
        known = first_guess = remembered or states.initial(command.behavior, address.key, code)
        miss_rate = self._miss_rates[remembered is not None]
        if miss_rate > 0.5 and not known.is_large:
            known = states.refresh(address, known, code)
        for _ in range(_MOST_MISSES):
            if known.is_large or known.actor.edition < 0:
                break
            if (newer := self._try(command, known)) is known:
                break
            known = newer
        miss_rate += ((known is not first_guess) - miss_rate) / _MISS_MEMORY
        self._miss_rates[remembered is not None] = miss_rate

    def _try(self, command: LoneCommand, known: Known) -> Known:
        """Run the turn on the state `known`, and try to append its rows.

        If `known` was out of date, return the newer state to try again with. Otherwise return
        `known`: either the command has committed and has its `answer`, or a batch must run it.
        """
        store, address, asked = self._store, command.address, command.entry
        message, reply = asked.message, asked.reply
        began, now = time.perf_counter(), store.now()

        # A handler may change its command object, so only the first try gets the object that the
        # caller supplied. Later tries decode the payload again.
        entry, asked.value = Entry(message, reply, asked.value), None
        lanes = Lanes(self._registry, store.partition, {address: [entry]}, 0)
        lane, work = lanes[address], UnitOfWork(lanes, now, (), self._new_id)
        lane.actor = actor = Actor(command.behavior, address.key)
        actor.state = known.copy(command.code)
        actor.edition, sequence = asked.failed_on = known.actor.edition, known.state.next_sequence
        failure = take_turn(work, lane, actor, entry, command, self._telemetry)
        answer, changes = work.answers.get(reply), work.changes
        try:
            if failure is not None and answer is None:
                detach_from_callers(failure)
                asked.error = failure  # The dispatcher counts the failure as the first attempt.
            if answer is None or not can_append(changes):
                return known
            guard = Guard(*address, sequence, actor.edition, message.id, now, lane.part)
            writing = time.perf_counter()
            if self._policy.turn_ended:
                self._policy.lone_turn_ended(lane, message, work.reports)
            try:
                miss = store.append([guard], changes)
            except StoreUnavailable as error:
                reply.in_doubt = not isinstance(error, NotAppended)
                raise
            if miss is not None:
                return self._states.follow(address, known, miss.news, command.code)
            command.answer = answer
        finally:
            if command.answer is None and self._telemetry.tracing:
                self._telemetry.not_committed(work.reports)

        if isinstance(answer, Receipt):
            command.answer = replace(answer, _state=actor.state)
        command.written = changes, now
        if changes.events:
            self._remember(address, known.actor, actor.state)
        self._telemetry.committed_alone(
            BatchReport(work.reports, now, writing, time.perf_counter(), began)
        )
        return known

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
        been given a state that was out of date.
        """
        with command.code.challenge(running, command.thread) as is_stuck:
            if is_stuck:
                command.entry.error = error
                if not isinstance(running, Message):
                    command.entry.failed_on = None
                self._release(command)
