"""One turn of a run: record what a message means, then advance the run as far as possible.

An operation is one thing that a workflow awaits, such as a step, a command or a sleep. The run's
program, which is its list of steps or its async function, says which operations to start. The rest
is the same for both kinds of program: attempts and retries are handled here, messages and waits by
`Receiver`, and undoing by `Undoer`.
"""

from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from sagacity import limits
from sagacity.codec.packing import Packed
from sagacity.components.attempts import RETURNED, HolderLost, Permit, WorkerFree, lease_of
from sagacity.components.letters import describe, summarize
from sagacity.components.refusals import as_refusal, refusal_of
from sagacity.components.replies import Answer, reply
from sagacity.components.turn import Turn
from sagacity.errors import Cancelled, Rejected, StepFailed, StoreUnavailable, UnknownShape
from sagacity.journal.records import EmissionRow
from sagacity.model import FOR_LIMIT, SECOND, TELL, Address
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.events import STOPPED, TIMED_OUT, SagaState
from sagacity.workflows.history.operations import WHOLE_RUN, OperationState
from sagacity.workflows.history.state import RunState
from sagacity.workflows.recording.admission import DEADLINE_TIMER, Admission
from sagacity.workflows.recording.attempt_starter import AttemptStarter, missing_step
from sagacity.workflows.recording.receiver import Receiver
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.steps.calls import Call, FlowInTurn, Program
from sagacity.workflows.undoing.undoer import NOTHING_TO_UNDO, UNDONE, Undoer

_RECORDED, _ATTEMPTS = attrgetter("recorded"), attrgetter("attempts")
_AT_DEADLINE = "cancelled at its deadline"
_LEFT_AS_IS = (
    signals.LateSuccess,
    signals.LateError,
    signals.StillRunning,
    signals.UndoRun,
    signals.FailedCleanUp,
)
"""The dead letters whose discarding changes nothing in the run."""
_ASK_FOR_UNDOING = signals.LateSuccess, signals.LateError, signals.FailedCompensation


class Progress:
    """Carries out one turn of a run: its handling of one message.

    The workflow's code calls back into this object, as its `Steering`, to start work or end the
    run.
    """

    _again: str | None = None
    """The key of the step that is to be attempted again, if any."""
    _is_giving_up = False
    """Whether an operator has discarded this turn's message, so that the turn must not fail."""

    def __init__(self, flow: FlowInTurn, program: Program, turn: Turn, out: TurnOutput) -> None:
        self._flow, self._program, self._turn = flow, program, turn
        self._out, self._record = out, out.record
        self._run: RunState = turn.state
        self._attempts = AttemptStarter(flow, program, turn, out)

    @property
    def _undoer(self) -> Undoer:
        return Undoer(self._flow, self._program, self._turn, self._out, self._attempts)

    @property
    def _receiver(self) -> Receiver:
        return Receiver(self._flow, self._program, self._turn, self._out)

    @property
    def _admission(self) -> Admission:
        return Admission(self._flow, self._turn, self._out, self._attempts)

    def finish(self) -> None:
        """End the turn by beginning the queued attempts for which workers are free."""
        attempts = self._attempts
        while attempts.unrun or self._run.queues:
            unrun, attempts.unrun = attempts.unrun, []
            for ended in unrun:
                self.hear(ended)
            if not attempts.unrun:
                attempts.begin_queued()
            if not attempts.unrun:
                return

    # Signals

    def begin(self, input: Packed) -> None:
        """Handle a request to start the run."""
        if self._admission.start(input):
            self._advance()

    def take_in(self, sent: signals.RunMessage) -> None:
        """Store a message sent to the run, and advance the run if a waiting `receive` takes it.

        The waits in a race that were over before the message was stored end first, even if no
        process has fired their timers.
        """
        run, at = self._run, self._turn.message.at
        if self._is_overdue() and not run.cancelled:
            raise Rejected(f"the run {run.root!r} has ended, at its deadline", "run_ended")
        for _, key in sorted((until, key) for key, until in run.racing.items() if until < at):
            if key in run.racing:
                self._out.cancel_timer(str(run.operations[key].ticket))
                self._receiver.alarm(key, run.operations[key])
                self._advance(key)
        if self._receiver.take_in(sent):
            self._advance()

    def recall(self) -> None:
        """Handle a parent's request to undo this run, which has completed.

        A run with nothing to undo stays COMPLETED.
        """
        run, origin = self._run, self._turn.message.origin
        if origin is None or origin.token is None or run.state is SagaState.PENDING:
            raise Rejected(f"{self._flow.name} has no run {run.root!r}", "no_such_run")
        self._record(events.RunAwaited(*origin.reply_to, origin.token, is_recall=True))
        if run.state is SagaState.COMPLETED and self._undoer.has_work():
            self._undoer.fail_run("its parent run was undone")
        self._advance()

    def hear(self, signal: Any) -> None:
        """Handle any message other than a start or a user's message, and then advance the run.

        The signal is a cancel, news of an attempt, a worker or a permit, the answer of a command or
        a child run, a timer, or an operator's decision on a dead letter. A signal that no longer
        applies, such as the timeout of a `receive` that already has its message, is ignored.
        """
        if self._run.deadline is not None and self._is_overdue():
            self._halt_if_misfit()
        match signal:
            case signals.AttemptEnded():
                self._attempt_ended(signal)
            case WorkerFree():
                self._review_queue(signal.queue)
            case Permit():
                self._granted(signal)
            case signals.GoOn():
                self._advance()
            case signals.Abandon():
                if self._run.input is None:
                    self._cancel("its start was discarded")
                    self._advance()
            case signals.FailedCleanUp():
                pass
            case Answer():
                self._attempt_ended(_as_ending(signal))
            case HolderLost():
                self._holder_lost(signal)
            case signals.CancelRun():
                if signal.parent in (None, self._run.awaiter):
                    self._cancel(is_forced=signal.is_forced)
                    self._advance()
            case _:
                self._hear_of_operation(signal)

    def _halt_if_misfit(self) -> None:
        """Halt a run whose code no longer fits its history, so that no signal needs that code."""
        if self._run.state is SagaState.RUNNING and not self._run.is_halted:
            try:
                self._program.check()
            except Exception as error:
                self._halt_after(error)

    def _granted(self, permit: Permit) -> None:
        """Hand a permit to the attempt that waits for it, or to the run itself."""
        run = self._run
        if key := run.queues.get(FOR_LIMIT + permit.limit, {}).get(permit.ticket):
            self._attempts.move_on(key, permit)
        elif run.state is SagaState.PENDING and run.permit and run.permit.ticket == permit.ticket:
            self._admission.granted(permit)
            self._advance()

    def _attempt_ended(self, ended: signals.AttemptEnded, *, is_alive: bool = True) -> None:
        """Record how an attempt ended. `is_alive` is False if the attempt's process is lost."""
        key, is_running = ended.step, ended.error == TIMED_OUT and is_alive
        if (operation := self._run.operations.get(key)) is None:
            if ended.ticket in self._run.overdue and ended.ending in ("succeeded", "raised"):
                late = signals.LateSuccess(key, ended.result) if ended.result else None
                self._park_outdated(late or signals.LateError(key), f"{key} {ended.ending} late")
            return
        is_delayed = self._turn.now - self._turn.message.at > SECOND
        if is_delayed and ended.ticket == operation.ticket and ended.ending != "lost":
            self._record(events.EndDelayed(key, self._turn.message.at))
        if ended.ticket in operation.unended:
            self._undoer.ended_late(key, operation, ended)
        elif ended.ticket != operation.ticket:
            return
        elif operation.scope is None:
            self._action_ended(key, operation, ended, is_running)
        else:
            self._undoer.compensation_ended(key, operation, ended, is_running=is_running)
        self._advance(key)

    def _park_outdated(self, letter: object, what: str) -> None:
        """File a dead letter about an effect of an earlier generation, which nothing can undo."""
        why = "the run has continued as new since, so undo any effect by hand, and discard this"
        self._out.park(letter, f"{what}; {why}")

    def _holder_lost(self, lost: HolderLost) -> None:
        """End each attempt that was running under a lease which another process has taken over."""
        now, operations, lease = self._turn.now, self._run.operations, lease_of(lost.holder)
        held = ((key, operations[key]) for key in self._run.busy)
        for key, each in [(key, each) for key, each in held if lease_of(each.holder) == lease]:
            # The attempt cannot have more than its whole timeout left, however the clock has moved.
            deadline = limits.later(now, each.times_out - each.began_at)
            if each.ticket not in lost.beating:
                deadline = min(deadline, each.times_out + lost.shift)
            error = TIMED_OUT if now >= deadline else STOPPED
            ended = signals.AttemptEnded(
                key, each.ticket or 0, "lost", error=error, deadline=deadline
            )
            self._attempt_ended(ended, is_alive=False)

    def _review_queue(self, queue: str) -> None:
        """Check whether the attempts that wait for a limit still need it under today's code.

        Attempts that wait for a worker need no check here, as `finish` begins them.
        """
        run = self._run
        for key in [*run.queues.get(queue, {}).values()] if queue.startswith(FOR_LIMIT) else ():
            self._attempts.move_on(key, run.operations[key].permit)

    def _hear_of_operation(self, signal: Any) -> None:
        run = self._run
        # A `WaitOver` stored by version 0.1.0 names no step, because only one step could wait then.
        key = signal.step or next((k for k, each in run.operations.items() if each.is_waiting), "")
        if (operation := run.operations.get(key)) is None:
            if (
                run.first_sequence
                and isinstance(signal, _ASK_FOR_UNDOING)
                and not self._is_giving_up
            ):
                self._park_outdated(signal, f"{key} cannot be undone")
            return
        match signal:
            case signals.AttemptDue() if signal.ticket == operation.ticket:
                self._attempts.queue(key)
            case signals.AttemptPutBack() if _is_current(signal, operation):
                self._attempts.put_back(key, signal)
            case signals.AttemptPutBack(is_recorded=True) if signal.ticket in operation.unended:
                never_began = signals.AttemptEnded(key, signal.ticket, "rejected")
                self._undoer.ended_late(key, operation, never_began)
            case signals.Alarm() if operation.ticket is not None:
                self._receiver.alarm(key, operation)
            case signals.WaitOver() if (operation.scope or WHOLE_RUN) in run.awaited:
                for each in [*run.awaited[operation.scope or WHOLE_RUN]]:
                    self._record(events.WaitEnded(each))
            case signals.FailedStep() if key in run.parked and not run.is_stopped(key):
                self._record(events.StepReplayed(key))
                self._again = key
            case signals.FailedCompensation() | signals.StillRunning() if (
                key in run.compensation_errors
            ):
                self._record(events.CompensationReplayed(key))
            case signals.GivenUp(is_compensation=True) if key in run.compensation_errors:
                self._record(events.CompensationDiscarded(key))
            case signals.GivenUp() if key in run.parked and not run.is_stopped(key):
                self._undoer.fail_step(key, operation, run.parked[key])
            case signals.LateSuccess() | signals.LateError():
                self._record(events.CompensationReplayed(key))
            case _:
                return
        self._advance(key)

    def give_up(self, signal: Any) -> None:
        """React when an operator discards a dead letter of this run. `signal` is its message."""
        self._is_giving_up = True
        if isinstance(signal, signals.FailedStep | signals.FailedCompensation):
            # Resume the workflow in a separate turn. If its body then raises a bug, that turn
            # becomes a new dead letter, and this discard still succeeds.
            is_compensation = isinstance(signal, signals.FailedCompensation)
            if self._run.state is SagaState.RUNNING:
                self._out.tell_itself(signals.GivenUp(signal.step, is_compensation))
        elif isinstance(signal, signals.RunMessage):
            if self._run.state is SagaState.RUNNING:
                self._cancel()
                self._advance()
        elif not isinstance(signal, _LEFT_AS_IS):
            # The run failed to handle this signal, so cancel the run. Still record the signal,
            # which may report an effect that has to be undone.
            self._cancel()
            self.finish()  # This ends the queued attempts, so that the signal begins none.
            self.hear(signal)
            self._advance()

    def _cancel(self, error: str = "cancelled", *, is_forced: bool = False) -> None:
        """Stop the run's operations, so that the body gets `Cancelled` and does its clean-up."""
        run = self._run
        self._out.begin_own_events()
        if run.state is SagaState.PENDING:
            self._record(events.RunCancelled(None, error))
            self._undoer.fail_run(error)
        elif run.state is SagaState.RUNNING and not run.is_halted:
            try:
                self._program.check()
            except StoreUnavailable:
                raise
            except Exception:
                self._halt(error, "" if self._is_giving_up else "its code no longer fits")
                return
            if is_forced or not run.has_begun:
                self._halt(error, "the cancel was forced" if is_forced else "")
            elif not run.cancelled:
                self._record(events.RunCancelled(self._program.clean_up_in(WHOLE_RUN), error))
                self._undoer.withdraw(WHOLE_RUN)

    def _halt(self, error: str = "cancelled", why: str = "") -> None:
        """Cancel the run without resuming its body, and so with no clean-up."""
        if why and self._program.catches_failures:
            error += f", with no clean-up, because {why}"
        self._record(events.RunCancelled(None, error))
        self._undoer.withdraw(WHOLE_RUN)

    def _action_ended(
        self, key: str, operation: OperationState, ended: signals.AttemptEnded, is_running: bool
    ) -> None:
        """Record how an attempt of a step, a command or a child run ended, when going forward.

        A failed attempt is retried if that is allowed. Otherwise a transactional step is first
        checked for a commit (see `void`). Then, unless the run no longer wants the result, the
        failure becomes a dead letter if `on_failure=` says so, or else undoing begins.
        """
        if ended.result is not None:
            self._record(events.StepSucceeded(key, ended.result, self._turn.now))
            return
        if ended.ending == "voided" and operation.is_voiding:
            self._record(events.StepVoided(key))
        else:
            if not operation.is_voiding:
                failed = events.StepFailed(
                    step=key,
                    ending=ended.ending,
                    error=ended.error,
                    attempt=operation.attempts,
                    deadline=ended.deadline,
                    refusal=ended.refusal,
                    is_running=is_running,
                    traceback=ended.traceback,
                    site=ended.site,
                )
                self._record(failed)
                if not self._run.is_stopped(key) and self._is_repeatable(key, ended):
                    self._again = key
                    is_unknown = ended.ending == "unknown step"
                    self._attempts.retry_reason = "" if is_unknown else ended.error
                    return
            if operation.is_transactional:
                self._attempts.void(key, ended)
                return
        if self._run.is_stopped(key):
            self._undoer.give_up_stopped(key, operation)
            return
        step, error = self._call(key).step, f"{key}: {operation.error}"
        if step and step.on_failure == "dead_letter":
            cause = operation.void_cause if ended.ending == "voided" else ended.report
            self._out.park(signals.FailedStep(key), error, cause, of=operation)
            self._record(events.StepParked(key, error))
        else:
            self._undoer.fail_step(key, operation, error)

    def _is_repeatable(self, key: str, ended: signals.AttemptEnded) -> bool:
        """Whether to try a step again, now that an attempt of it has failed."""
        if ended.is_hopeless or ended.ending in ("unknown step", "rejected", "voided"):
            return ended.ending == "unknown step"
        step = self._call(key).step
        is_safe = ended.ending == "lost" and self._run.operations[key].is_transactional
        return bool(step and (step.idempotent or is_safe)) and self._attempts.may_retry(key)

    # Going forward

    def _advance(self, key: str | None = None) -> None:
        """Start the work or the compensations that can start now, and end the run if it is over.

        `key` names the step, command, wait or child run that this turn's signal was about, if any.
        """
        run = self._run
        if run.deadline is not None and self._is_overdue() and not run.cancelled:
            self._cancel(_AT_DEADLINE)
        if not run.has_begun:
            if run.state is SagaState.PENDING:
                return
            if not run.cancelled:
                self._record(events.RunAdmitted(self._turn.now, run.permit))
        if self._flow.revision.number > run.revision:
            self._record(events.RunUpgraded(self._flow.revision.number))
        may_be_undoing = run.failed_gathers or run.to_undo
        if key is not None and (may_be_undoing or run.operations[key].result is None):
            self._undoer.close_scopes(key)
        if run.state is SagaState.RUNNING and not run.is_halted:
            try:
                self._program.check()
                if self._again is not None:
                    again, self._again = self._again, None
                    self._try_again(again)
                self._program.go_on(self)
            except Exception as error:
                self._halt_after(error)
        if run.is_halted and run.state is SagaState.RUNNING and not run.busy:
            self._undoer.fail_run(run.cancelled or "")
        if run.state is not SagaState.RUNNING:
            if run.to_undo:
                self._undoer.compensate(WHOLE_RUN)
            if not run.to_undo:
                self._come_to_rest()

    def _is_overdue(self) -> bool:
        return self._run.deadline is not None and self._run.deadline <= self._turn.now

    def _halt_after(self, bug: Exception) -> None:
        """Raise a bug of the workflow's code, unless the run must end regardless: an operator has
        given up on the run, or its deadline has passed."""
        is_awaiting_code = isinstance(bug, UnknownShape) and not self._is_giving_up
        if isinstance(bug, StoreUnavailable) or is_awaiting_code:
            raise bug
        if self._is_giving_up:
            self._halt()
        elif self._is_overdue():
            self._halt(self._run.cancelled or _AT_DEADLINE, "its body has a bug")
            cause = describe(bug)
            why = "the run was undone at its deadline with no clean-up, after this bug: "
            self._out.park(signals.FailedCleanUp(WHOLE_RUN), why + cause.text, cause)
            self._out.withdraw_letter(signals.FailedCleanUp(DEADLINE_TIMER))
        else:
            raise bug

    def _come_to_rest(self) -> None:
        """End a run that has nothing left to undo, and tell a parent that recalled the run."""
        run = self._run
        if run.state is SagaState.COMPENSATING or run.state is SagaState.COMPENSATION_FAILED:
            self._undoer.report_running()
            end = SagaState.COMPENSATION_FAILED if run.compensation_errors else SagaState.FAILED
            if run.state.can_become(end):
                self._end(end)
            elif run.has_transactions:  # A replayed compensation may have added rows.
                self._out.forget_steps()
        if run.awaiter is not None and run.awaiter.is_recall:
            self._answer(run.awaiter)

    def start(self, key: str, call: Call) -> None:
        self._out.rows += self._flow.slots.new_shapes(call.slots)
        now, arguments = self._turn.now, [*map(_RECORDED, call.arguments)]
        if call.kind == "gather":
            spared = self._program.clean_up_in(key)
            if call.winner is None:
                self._record(events.GatherFailed(key, call.error, spared))
            else:
                idle = self._program.idle_losers(key)
                self._record(events.RaceDecided(key, call.winner, spared, idle))
            self._undoer.withdraw(key)
        elif call.reply is not None:
            ask_id = self._run.operations[call.reply.to].ask_id
            self._record(replace(call.reply, step=key, ask_id=ask_id))
        elif call.kind in ("message", "timer"):
            self._receiver.start(key, call, arguments)
        else:
            started = events.StepStarted(
                step=key,
                attempt=1,
                at=now,
                kind=call.kind,
                arguments=arguments or None,
                has_compensation=call.has_compensation,
                is_transactional=bool(call.step and call.step.transactional),
                origin=call.origin,
                names=call.names,
            )
            self._attempts.start(started, call)

    def patch(self, name: str) -> None:
        self._record(events.RunPatched(name))

    def emit(self, values: list[bytes]) -> None:
        self._out.rows.append(EmissionRow(self._flow.stored, self._run.root, values))

    def undo_gather(self, key: str) -> None:
        self._undoer.close_scopes(key)

    def complete(self, value: Packed | None) -> None:
        if value is not None:
            self._record(events.RunReturned(value))
        self._end(SagaState.COMPLETED)

    def continue_as_new(self, input: Packed) -> None:
        self._admission.continue_as_new(input)
        self._flow.release(self._run)

    def fail(self, error: BaseException, cause: str) -> None:
        rejected = as_refusal(error)
        refusal = None if rejected is None else refusal_of(rejected)
        is_own = isinstance(error, StepFailed | Cancelled)
        text = limits.storable_text(str(error)) if is_own else summarize(rejected or error)
        if isinstance(error, Cancelled):
            text = f"{self._run.cancelled}{text}"
        self._undoer.fail_run(text, refusal, cause)

    def _end(self, state: SagaState) -> None:
        """Record the run's end, and file its unread messages as dead letters.

        A parent run or a cron that awaits the run is answered only once. A run ends a second time
        if its failed compensations are replayed and succeed.
        """
        run, is_first = self._run, not self._run.state.is_terminal
        # The sender of an ask is refused instead.
        for unread in (e.message for e in run.unread() if not e.ask_id) if run.messages else ():
            why = f"the run ended without reading this {unread.packed_type}"
            self._out.park(signals.RunMessage(unread), why, kind=TELL)
        if run.permit is not None:
            self._out.tell_limit(RETURNED, run.permit)
        if run.deadline is not None:
            self._out.cancel_timer(DEADLINE_TIMER)
        self._record(events.RunEnded(state, None if state is SagaState.COMPLETED else run.error))
        if run.has_transactions:
            self._out.forget_steps()
        if run.first_sequence:
            self._out.remove_earlier_generations({})
        if is_first and run.awaiter is not None and not run.awaiter.is_recall:
            self._answer(run.awaiter)
        has_worked = run.first_sequence or any(map(_ATTEMPTS, run.operations.values()))
        if state is SagaState.COMPLETED and has_worked:
            self._turn.message.hops = 0  # Finished work is no loop, so its end begins a new chain.

    def _answer(self, awaiter: events.RunAwaited) -> None:
        run, to = self._run, Address(awaiter.component, awaiter.key)
        if awaiter.is_recall:
            left = "; ".join(run.compensation_errors.values())
            error = left and f"{self._flow.name}/{run.root} is not wholly undone: {left}"
            result = NOTHING_TO_UNDO if run.state is SagaState.COMPLETED else UNDONE
            answer = Answer(
                awaiter.token, None if left else result, error=limits.storable_text(error)
            )
        elif run.state is SagaState.COMPLETED:
            answer = Answer(awaiter.token, run.value or self._flow.output.pack(None))
        else:
            in_doubt = run.is_in_doubt(WHOLE_RUN)
            answer = Answer(
                awaiter.token, refusal=run.refusal, error=run.error or "", in_doubt=in_doubt
            )
        message = reply(self._turn.message, self._turn.now, to, answer)
        message.metadata = run.metadata
        self._out.messages.append(message)

    def _call(self, key: str) -> Call:
        """The deployed code's `Call` for work that the run has recorded. Raise if there is none."""
        if (call := self._program.call(key)) is None:
            self._program.check()
            raise missing_step(self._flow, key)
        return call

    def _try_again(self, key: str) -> None:
        operation, now = self._run.operations[key], self._turn.now
        if operation.late_result is not None:
            # An earlier attempt, which had been given up as lost, has since succeeded. Use its
            # result, because a new attempt would repeat the step's effect.
            self._record(events.StepSucceeded(key, operation.late_result, now))
        else:
            self._attempts.start(
                events.StepStarted(key, operation.attempts + 1, now), self._call(key)
            )


def _is_current(signal: signals.AttemptPutBack, operation: OperationState) -> bool:
    """Whether a signal is about the attempt that the operation has recorded as begun."""
    is_same = signal.ticket == operation.ticket and signal.holder == operation.holder
    return is_same and not operation.queue


def _as_ending(answer: Answer) -> signals.AttemptEnded:
    """Convert the `Answer` of a command or a child run to the signal that ends an attempt."""
    ticket, _, key = answer.token.partition(" ")
    refusal = answer.refusal
    error = answer.error or (f"Rejected ({refusal.code}): {refusal.reason}" if refusal else "")
    ending: events.Ending = "raised" if answer.in_doubt else "rejected"
    ending = ending if answer.result is None else "succeeded"
    return signals.AttemptEnded(key, int(ticket), ending, answer.result, error, refusal=refusal)
