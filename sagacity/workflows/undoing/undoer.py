"""How a scope is undone. A scope is a failed operation, a failed gather, or the whole run.

1. If a gather failed or the run was cancelled, `withdraw` stops the operations still in progress,
   as far as they can be stopped.
2. Once no operation of the scope is in progress, an event lists the operations to undo, in reverse
   order of their ending.
3. `compensate` waits for the scope's lost attempts, which may still be running. It then runs the
   compensations one at a time, over as many turns as that takes.
4. `close_scopes` has the failure raised in the workflow's body. If the scope is the whole run,
   `Progress` ends the run instead.
"""

from sagacity import limits
from sagacity.codec.packing import readable
from sagacity.components.replies import Refusal
from sagacity.components.turn import Turn
from sagacity.model import ASYNC, SECOND, Address
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.state import (
    WHOLE_RUN,
    OperationState,
    RunState,
    gathers_around,
    is_within,
)
from sagacity.workflows.recording.attempt_starter import AttemptStarter
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.steps.calls import FlowInTurn, Program
from sagacity.workflows.steps.steps import stable_key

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
        self._out, self._now = out, turn.now
        self._run: RunState = turn.state

    # Beginning to undo

    def withdraw(self, scope: str) -> None:
        """Stop what is in progress in a failed gather or a cancelled run, as far as possible.

        Sleeps and receives end at once, `FailedStep` dead letters are deleted, and actions that
        have not begun are dropped. Children are asked to cancel, and report back in a later turn.
        Running actions, sent commands, voiding and all compensations are left to finish.
        """
        for key in self._run.within(scope):
            operation = self._run.operations[key]
            if key in self._run.parked:
                self._out.withdraw_letter(key)
            if operation.ticket is None or operation.scope is not None or operation.is_voiding:
                continue
            if operation.kind == "step":
                if operation.queue:
                    self._attempts.withdraw(key)
                else:
                    self._out.withdrawn.append(operation.ticket)
            elif operation.kind == "child":
                flow, id = (readable(each.packed) for each in operation.arguments[:2])
                self._out.cancel_child(key, operation.ticket, Address(flow, id))
            elif operation.kind != "command":
                if operation.until is not None:
                    self._out.cancel_timer(str(operation.ticket))
                self._out.record(events.Withdrawn(key))

    def fail_step(self, key: str, operation: OperationState, error: str) -> None:
        """Begin the undoing that follows when an operation has failed for good.

        A function workflow undoes only that operation, because its body may catch the failure. A
        list workflow undoes the whole run.
        """
        if self._program.catches_failures:
            self._out.record(events.Undoing(key, self._to_undo(key) or []))
        else:
            self.fail_run(error, operation.refusal)

    def fail_run(self, error: str, refusal: Refusal | None = None) -> None:
        """Begin to undo the whole run."""
        self._out.record(events.RunCompensating(error, self._to_undo(WHOLE_RUN), refusal))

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
            if operation.ended_by and operation.needs_undoing() and not operation.is_passed:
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
                self._cannot_undo(key, f"{self._flow.name} no longer has this step")
            else:
                started = events.CompensationStarted(key, operation.attempts + 1, self._now)
                self._attempts.start(started, call)

    def _may_have_compensation(self, key: str) -> bool:
        """Whether an operation has a compensation. If today's code lacks the operation, the history
        tells, though in a list workflow it may not."""
        if (call := self._program.call(key)) is not None:
            return call.has_compensation
        return self._run.operations[key].has_compensation or not self._program.catches_failures

    def compensation_ended(
        self, key: str, operation: OperationState, ended: signals.AttemptEnded
    ) -> None:
        """Record how an attempt of a compensation ended. `compensate` starts any retry.

        A transactional compensation is voided before the run gives up on it, as it may have
        committed after all.
        """
        is_final = ended.ending == "rejected" or ended.is_hopeless or operation.is_voiding
        if ended.ending == "succeeded":
            self._out.record(events.CompensationSucceeded(key))
        elif ended.ending == "voided":
            self._out.record(events.StepVoided(key))
            self._cannot_undo(key, *operation.void_cause)
        elif is_final or not self._attempts.may_retry(key, ended.error):
            if operation.is_transactional:
                self._attempts.void(key, ended.error, ended.traceback)
            else:
                self._cannot_undo(key, ended.error, ended.traceback)
        else:
            self._attempts.retry_reason = ended.error
            self._out.record(
                events.CompensationFailed(
                    key, ended.error, exhausted=False, attempt=operation.attempts
                )
            )

    def _cannot_undo(self, key: str, error: str, traceback: str = "") -> None:
        """Give up on a compensation, and file a dead letter with which an operator can retry it."""
        operation = self._run.operations[key]
        letter = signals.FailedCompensation(key)
        self._out.park(letter, f"undoing {key}: {error}", traceback, of=operation)
        self._out.record(
            events.CompensationFailed(key, error, exhausted=True, attempt=operation.attempts)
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
        call = self._program.call(key)
        return call is not None and call.step is not None and call.step.pool == ASYNC

    def ended_late(self, key: str, operation: OperationState, ended: signals.AttemptEnded) -> None:
        """Record how an attempt that was given up as lost really ended.

        The attempt is filed as a dead letter if it may have left an effect that is not going to be
        undone. A scope stops waiting once no lost attempt is left to report.
        """
        if ended.ending == "lost":
            return
        is_undoable, scope = self._may_have_compensation(key), operation.scope or WHOLE_RUN
        is_overtaking = ended.ending == "raised" and operation.is_passed and is_undoable
        late = events.StepEndedLate(key, ended.ticket, ended.ending, ended.result, is_overtaking)
        self._out.record(late)
        is_left = operation.is_waiting and not is_undoable and operation.result is None
        if ended.result is not None and (operation.is_passed or is_left):
            error = f"{key} succeeded after the run had moved on to undo it"
            self._out.park(signals.LateSuccess(key, ended.result), error, of=operation)
        elif is_overtaking:
            error = f"{key} failed after the run had moved on to undo it: {ended.error}"
            self._out.park(signals.LateError(key), error, ended.traceback, of=operation)
        if operation.is_waiting and not operation.unended:
            self._out.record(events.WaitEnded(key))
            if scope not in self._run.awaited:
                self._out.cancel_timer(_wait_name(scope))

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
                self._out.record(events.Undoing(scope, self._to_undo(scope) or []))
                self.compensate(scope)
            if operation.has_failed and not (run.is_busy(scope) or self._awaits_letter(scope)):
                self._out.record(events.FailureRaised(scope, self._now))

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
