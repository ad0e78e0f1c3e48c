"""How a scope is undone. A scope is a failed operation, a failed gather, or the whole run.

1. If a gather failed or the run was cancelled, `withdraw` stops the operations still in progress,
   as far as they can be stopped. The body gets `Cancelled` where it awaits them, and cleans up.
2. Once nothing of the scope is in progress, an event lists the operations to undo, in reverse
   order of their ending.
3. `compensate` waits for the scope's lost attempts, which may still be running. It then runs the
   compensations one at a time, over as many turns as that takes.
4. `close_scopes` has the failure raised in the workflow's body. If the scope is the whole run,
   `Progress` ends the run instead.
"""

from sagacity import limits
from sagacity.codec.packing import Packed, readable
from sagacity.components.replies import Refusal
from sagacity.components.turn import Turn
from sagacity.journal.error_sites import StoredError
from sagacity.model import ASYNC, SECOND, Address
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.operations import (
    WHOLE_RUN,
    OperationState,
    gathers_around,
    is_within,
)
from sagacity.workflows.history.state import RunState
from sagacity.workflows.recording.attempt_starter import AttemptStarter
from sagacity.workflows.recording.receiver import Receiver
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.steps.calls import FlowInTurn, Program
from sagacity.workflows.steps.steps import stable_key

UNDONE, NOTHING_TO_UNDO = Packed("", b""), Packed("nothing", b"")
"""The results with which a child answers its parent's request to undo itself."""
_UNWINDING = SECOND
"""The extra time that an async attempt gets to end, as it is cancelled when the wait would end."""


class Undoer:
    """Undoes a run's scopes during one turn. What is left to undo is kept in the run's state."""

    def __init__(
        self,
        flow: FlowInTurn,
        program: Program,
        turn: Turn,
        out: TurnOutput,
        attempts: AttemptStarter,
    ) -> None:
        self._flow, self._program, self._attempts = flow, program, attempts
        self._out, self._turn, self._now = out, turn, turn.now
        self._run: RunState = turn.state

    # Beginning to undo

    def withdraw(self, scope: str) -> None:
        """Stop what is in progress in a failed gather or a cancelled run, as far as possible.

        Sleeps and receives end at once, `FailedStep` dead letters are deleted, and actions that
        have not begun are dropped. Children are asked to cancel, and report back in a later turn.
        Running actions, sent commands, voiding and all compensations are left to finish.
        """
        run = self._run
        for key in run.within(scope):
            operation = run.operations[key]
            if not operation.is_stopped or operation.settled_at is not None:
                continue
            if key in run.parked:
                self._out.withdraw_letter(signals.FailedStep(key))
                self.give_up_stopped(key, operation)
            if operation.has_failed:
                self.close_scopes(key)
            elif operation.ticket is None or operation.scope is not None or operation.is_voiding:
                continue
            elif operation.kind == "step":
                if operation.queue:
                    self._attempts.withdraw(key)
                else:
                    self._out.withdrawn.append(operation.ticket)
            elif operation.kind == "child":
                flow, id = (readable(each.packed) for each in operation.arguments[:2])
                self._out.cancel_child(key, operation.ticket, Address(flow, id))
            elif operation.kind != "command":
                if operation.until is not None or run.unknown_types:
                    self._out.cancel_timer(str(operation.ticket))
                self._out.record(events.Withdrawn(key, self._now))

    def give_up_stopped(self, key: str, operation: OperationState) -> None:
        """Have `Cancelled` raised in the body, for a stopped operation that has no result.

        If an attempt may still be running, it is waited for and undone first, so that the body's
        clean-up does not run beside it.
        """
        if self._run.is_abandoned(key):
            return
        if operation.unended:
            self.fail_step(key, operation, "")
        else:
            self._out.record(events.FailureRaised(key, self._now))

    def fail_step(self, key: str, operation: OperationState, error: str) -> None:
        """Begin the undoing that follows when an operation has failed for good.

        A function workflow undoes only that operation, because its body may catch the failure. A
        list workflow undoes the whole run.
        """
        if self._program.catches_failures:
            self._out.record(events.Undoing(key, self._to_undo(key) or []))
        else:
            self.fail_run(error, operation.refusal)

    def fail_run(self, error: str, refusal: Refusal | None = None, cause: str = "") -> None:
        """Begin to undo the whole run."""
        self._out.record(events.RunCompensating(error, self._to_undo(WHOLE_RUN), refusal, cause))

    def has_work(self) -> bool:
        """Whether undoing the whole run would do or report anything."""
        run = self._run
        if run.compensation_errors or any(each.running for each in run.operations.values()):
            return True
        if (keys := self._to_undo(WHOLE_RUN)) is None:
            return any(map(self._may_have_compensation, self._run.operations))
        return bool(keys)

    def _to_undo(self, scope: str) -> list[str] | None:
        """The keys of the scope's operations that need compensating, or that may still be running,
        most recently ended first.

        A list workflow gives None, which means all of its started steps, in reverse.
        """
        run, found = self._run, []
        if not self._program.catches_failures:
            return None
        for key in sorted(run.within(scope), key=lambda key: -run.operations[key].ended_by):
            operation = run.operations[key]
            is_left = operation.is_passed or scope in operation.idle_in
            if operation.ended_by and operation.needs_undoing() and not is_left:
                is_undoable = (self._program.call(key) or operation).has_compensation
                # A command or a child run is compensated only if it succeeded. A child that failed
                # has already undone what it could.
                is_undoable &= operation.kind == "step" or operation.result is not None
                if is_undoable or operation.unended:
                    found.append(key)
        return found

    # Running compensations

    def compensate(self, scope: str) -> None:
        """Start the next compensation in the scope's queue, unless one is already in progress.

        Operations that need no compensation, or that today's code lacks, are taken off the queue on
        the way. First wait for every lost attempt of the scope that may still be running.
        """
        run = self._run
        while keys := run.to_undo.get(scope):
            key = keys[-1]
            operation, call = run.operations[key], self._program.call(key)
            if operation.ticket is not None:
                return
            if scope in run.to_await:
                self._wait_for_late_results(scope)
            if scope in run.awaited:
                return
            if not (operation.needs_undoing() and self._may_have_compensation(key)):
                self._out.record(events.CompensationSkipped(key))
            elif call is None:
                self._cannot_undo(key, StoredError(f"{self._flow.name} no longer has this step"))
            elif operation.attempts and not self._attempts.may_retry(key):
                # The last attempt was lost.
                self._cannot_undo(key, StoredError(operation.undo_error))
            else:
                self._attempts.retry_reason = operation.undo_error if operation.attempts else ""
                started = events.CompensationStarted(key, operation.attempts + 1, self._now)
                self._attempts.start(started, call)

    def _may_have_compensation(self, key: str) -> bool:
        """Whether an operation has a compensation. If today's code lacks the operation, the history
        tells, though in a list workflow it may not."""
        if (call := self._program.call(key)) is not None:
            return call.has_compensation
        return self._run.operations[key].has_compensation or not self._program.catches_failures

    def compensation_ended(
        self, key: str, operation: OperationState, ended: signals.AttemptEnded, *, is_running: bool
    ) -> None:
        """Record how an attempt of a compensation ended. `compensate` starts any retry.

        A lost attempt is waited for before the run retries or gives up. A transactional
        compensation is voided instead before the run gives up, as it may have committed after all.
        """
        is_final = ended.ending == "rejected" or ended.is_hopeless or operation.is_voiding
        if ended.result == NOTHING_TO_UNDO:
            self._out.record(events.CompensationSkipped(key))
        elif ended.ending == "succeeded":
            self._out.record(events.CompensationSucceeded(key))
        elif ended.ending == "voided":
            self._out.record(events.StepVoided(key))
            self._cannot_undo(key, operation.void_cause)
        elif ended.ending == "lost" and not operation.is_transactional:
            lost = events.CompensationFailed(
                key,
                ended.error,
                exhausted=False,
                attempt=operation.attempts,
                deadline=ended.deadline,
                is_running=is_running,
            )
            self._out.record(lost)
        elif is_final or not self._attempts.may_retry(key, ended.error):
            if operation.is_transactional:
                self._attempts.void(key, ended)
            else:
                self._cannot_undo(key, ended.report)
        else:
            self._out.record(
                events.CompensationFailed(
                    key,
                    ended.error,
                    exhausted=False,
                    attempt=operation.attempts,
                    traceback=ended.traceback,
                    site=ended.site,
                )
            )

    def _cannot_undo(self, key: str, cause: StoredError) -> None:
        """Give up on a compensation, and file a dead letter with which an operator can retry it."""
        operation = self._run.operations[key]
        letter = signals.FailedCompensation(key)
        self._out.park(letter, f"undoing {key}: {cause.text}", cause, of=operation)
        self._out.record(
            events.CompensationFailed(
                key,
                cause.text,
                exhausted=True,
                attempt=operation.attempts,
                traceback=cause.traceback,
                site=cause.site,
            )
        )

    # Lost attempts, which may still be running

    def _wait_for_late_results(self, scope: str) -> None:
        """Set a timer that delays the undoing of a scope, since lost attempts may still be running.

        The timer fires at the attempts' last deadline or `late_result_wait` from now, whichever is
        later. `ended_late` ends the wait sooner if every lost attempt reports.
        """
        run = self._run
        for key in [*run.to_await[scope]]:
            self._out.record(events.WaitStarted(key))
        wait, keys = self._flow.setup.config.late_result_wait * SECOND, [*run.awaited[scope]]
        if any(self._is_async(key) for key in keys):
            wait += _UNWINDING
        due = max(limits.later(self._now, wait), *(run.operations[key].deadline for key in keys))
        why = "an attempt may still be running"
        self._out.set_timer(_wait_name(scope), signals.WaitOver(keys[0]), due, why)

    def _is_async(self, key: str) -> bool:
        step = call.step if (call := self._program.call(key)) else None
        is_undo = bool(self._run.operations[key].lost_undos)
        return step is not None and ASYNC in (step.pool, is_undo and step.undo_pool)

    def ended_late(self, key: str, operation: OperationState, ended: signals.AttemptEnded) -> None:
        """Record how an attempt that was given up as lost really ended.

        A scope stops waiting once no lost attempt is left to report.
        """
        if ended.ending == "lost":
            return
        scope, was_waiting = operation.scope or WHOLE_RUN, operation.is_waiting
        if is_undo := ended.ticket in operation.lost_undos:
            left = None
            self._out.record(
                events.StepEndedLate(key, ended.ticket, ended.ending, None, is_undo=True)
            )
        else:
            left = self._action_ended_late(key, operation, ended)
        if was_waiting and not operation.unended:
            self._out.record(events.WaitEnded(key))
        is_latest = is_undo and operation.attempts and ended.ticket == operation.lost_undos[-1]
        if is_latest and was_waiting and ended.ending == "succeeded":
            self._out.record(events.CompensationSucceeded(key))
        if was_waiting and scope not in self._run.awaited:
            self._out.cancel_timer(_wait_name(scope))
        if operation.is_left_running and not operation.running:
            self._out.withdraw_letter(signals.StillRunning(key))
            self._out.record(events.LeftRunning(key, left))

    def _action_ended_late(
        self, key: str, operation: OperationState, ended: signals.AttemptEnded
    ) -> str | None:
        """Record the end of an action's lost attempt.

        If the attempt may have left an effect that is not going to be undone, file a dead letter
        and return its error.
        """
        is_undoable, error = self._may_have_compensation(key), None
        is_overtaking = ended.ending == "raised" and operation.is_passed and is_undoable
        late = events.StepEndedLate(key, ended.ticket, ended.ending, ended.result, is_overtaking)
        self._out.record(late)
        is_left = operation.is_waiting and not is_undoable and operation.result is None
        if ended.result is not None and (operation.is_passed or is_left):
            error = f"{key} succeeded after the run had moved on to undo it"
            self._out.park(signals.LateSuccess(key, ended.result), error, of=operation)
        elif is_overtaking:
            error = f"{key} failed after the run had moved on to undo it: {ended.error}"
            self._out.park(signals.LateError(key), error, ended.report, of=operation)
        return error if is_undoable else None

    def report_running(self) -> None:
        """File a dead letter for each operation with an attempt that has outlasted the undoing."""
        run = self._run
        for key, operation in run.operations.items() if run.has_lost_attempts else ():
            if operation.running and key not in run.compensation_errors:
                is_undo = set(operation.running) <= set(operation.lost_undos)
                what = f"undoing {key}" if is_undo else key
                error = f"{what}: an attempt timed out, and is still running"
                self._out.park(signals.StillRunning(key), error, of=operation)
                self._out.record(events.LeftRunning(key, error))

    # Finishing

    def close_scopes(self, key: str) -> None:
        """Go on undoing the operation `key` and the gathers around it, where they have failed.

        They are taken from the innermost out. Once a failed operation or gather is undone, and no
        failed compensation in it waits for an operator, `FailureRaised` hands its failure to the
        body. This method does not undo the whole run: `Progress` calls `compensate` for that.
        """
        run = self._run
        if (own := run.operations[key].scope) is not None and own != WHOLE_RUN:
            self.compensate(own)
        for scope in (key, *gathers_around(key)) if self._program.catches_failures else ():
            operation = run.operations.get(scope)
            if operation is None or operation.settled_at is not None or run.is_abandoned(scope):
                continue
            if operation.kind == "gather" and not (operation.has_failed or run.is_busy(scope)):
                if self._program.is_unwinding(scope):
                    continue
                self._out.record(events.Undoing(scope, self._to_undo(scope) or []))
                self.compensate(scope)
            if not operation.has_failed or run.is_busy(scope):
                continue
            if operation.is_stopped or not self._awaits_letter(scope):
                self._raise_failure(scope)

    def _raise_failure(self, scope: str) -> None:
        """Hand an undone scope's failure to the body, and make its messages unread again.

        A race has no failure to hand over, as its body has gone on.
        """
        taken = [key for key in self._run.within(scope) if self._run.operations[key].taken]
        for key in taken:
            self._out.record(events.MessageReturned(key))
        if taken:
            Receiver(self._flow, self._program, self._turn, self._out).offer()
        if scope not in self._run.races:
            self._out.record(events.FailureRaised(scope, self._now))
            return
        if failed := self._program.failed_clean_ups(scope):
            error = f"{scope}: the clean-up of a losing branch failed: {'; '.join(failed)}"
            self._out.park(signals.FailedCleanUp(scope), error)
        self._out.record(events.RaceEnded(scope))

    def _awaits_letter(self, scope: str) -> bool:
        """Whether a failed compensation in the scope still waits for an operator's decision."""
        operations = self._run.operations
        return any(
            is_within(key, scope) and not operations[key].is_given_up
            for key in reversed(self._run.compensation_errors)
        )


def _wait_name(scope: str) -> str:
    """The name of the timer that ends the wait for a scope's lost attempts.

    The whole run's timer keeps the name that version 0.1.0 gave it.
    """
    return f"late result {stable_key(scope)}" if scope else "late result"
