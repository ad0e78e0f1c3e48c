"""How a scope is undone. A scope is a failed operation, a failed gather, or the whole run.

1. If a gather failed or the run was cancelled, `withdraw` stops the operations still in progress,
   as far as they can be stopped.
2. Once no operation of the scope is in progress, an event lists the operations to undo, in reverse
   order of their ending.
3. `compensate` runs their compensations one at a time, over as many turns as that takes.
4. `close_scopes` has the failure raised in the workflow's body. If the scope is the whole run,
   `Progress` ends the run instead.
"""

from sagacity import limits
from sagacity.codec.packing import readable
from sagacity.components.replies import Refusal
from sagacity.components.turn import Turn
from sagacity.model import SECOND, Address
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.state import WHOLE_RUN, OperationState, RunState, gathers_around
from sagacity.workflows.recording.attempt_starter import AttemptStarter
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.steps.calls import FlowInTurn, Program
from sagacity.workflows.steps.steps import stable_key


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

        Sleeps and receives end at once, and `FailedStep` dead letters are deleted. Children are
        asked to cancel, and actions that have not begun are dropped; both report back in a later
        turn. Running actions, sent commands, voiding jobs and all compensations are left to finish.
        """
        for key in self._run.within(scope):
            operation = self._run.operations[key]
            if key in self._run.parked:
                self._out.withdraw_letter(key)
            if operation.ticket is None or operation.scope is not None or operation.is_voiding:
                continue
            if operation.kind == "step":
                self._out.withdraw(operation.ticket)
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
        """The keys of the scope's operations that need compensating, most recently ended first.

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
                if is_undoable and (operation.kind == "step" or operation.result):
                    found.append(key)
        return found

    # Running compensations

    def compensate(self, scope: str) -> None:
        """Start the next compensation in the scope's queue, unless one is already in progress.

        Operations that need no compensation, or that today's code lacks, are taken off the queue on
        the way. If a lost attempt of the next operation may still be running, wait for it first.
        """
        run = self._run
        while keys := run.to_undo.get(scope):
            key = keys[-1]
            operation, call = run.operations[key], self._program.call(key)
            if operation.ticket is not None or operation.is_waiting:
                return
            if not operation.needs_undoing() or (call and not call.has_compensation):
                self._out.record(events.CompensationSkipped(key))
            elif call is None:
                self._cannot_undo(key, f"{self._flow.name} no longer has this step")
            elif operation.unended and not operation.has_waited:
                self._wait_for_late_result(key, operation)
            else:
                started = events.CompensationStarted(key, operation.attempts + 1, self._now)
                self._attempts.start(started, call)

    def compensation_ended(
        self, key: str, operation: OperationState, ended: signals.AttemptEnded
    ) -> None:
        """Record how an attempt of a compensation ended. `compensate` starts any retry."""
        if ended.ending == "succeeded":
            self._out.record(events.CompensationSucceeded(key))
        elif ended.ending == "rejected" or not self._attempts.may_retry(key, ended.error):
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

    def _wait_for_late_result(self, key: str, operation: OperationState) -> None:
        """Set a timer that delays a compensation, since a lost attempt may still be running.

        The timer fires at the attempt's deadline or `late_result_wait` from now, whichever is
        later. `ended_late` ends the wait sooner if every lost attempt reports.
        """
        self._out.record(events.WaitStarted(key))
        earliest = limits.later(self._now, self._flow.setup.config.late_result_wait * SECOND)
        due, why = max(earliest, operation.deadline), "an attempt may still be running"
        self._out.set_timer(_wait_name(operation), signals.WaitOver(key), due, why)

    def ended_late(self, key: str, operation: OperationState, ended: signals.AttemptEnded) -> None:
        """Record how an attempt that was given up as lost really ended.

        A success is filed as a dead letter if the step's compensation has already begun or been
        skipped. A waiting compensation stops waiting once no lost attempt is left to report.
        """
        if ended.ending == "lost":
            return
        self._out.record(events.StepEndedLate(key, ended.ticket, ended.ending, ended.result))
        if ended.result is not None and operation.is_passed:
            error = f"{key} succeeded after the run had moved on to undo it"
            self._out.park(signals.LateSuccess(key, ended.result), error, of=operation)
        if operation.is_waiting and not operation.unended:
            self._out.record(events.WaitEnded(key))
            self._out.cancel_timer(_wait_name(operation))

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
        run = self._run
        failed = (
            run.compensation_errors.keys() & run.within(scope) if run.compensation_errors else ()
        )
        return not all(run.operations[key].is_given_up for key in failed)


def _wait_name(operation: OperationState) -> str:
    """The name of the timer that ends the wait for an operation's lost attempt.

    Only one operation of a scope waits at a time, so the timer is named for the scope. The whole
    run's timer keeps the name that version 0.1.0 gave it.
    """
    return f"late result {stable_key(operation.scope)}" if operation.scope else "late result"
