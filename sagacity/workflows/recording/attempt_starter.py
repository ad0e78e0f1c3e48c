"""Starting an attempt of an action or a compensation, and deciding whether another may follow."""

from sagacity.components.turn import Turn
from sagacity.supervisor import FOR_JOBS, Retry
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.events import STOPPED
from sagacity.workflows.history.state import RunState
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.steps.calls import Call, Program


class AttemptStarter:
    """Starts the attempts of both actions and compensations, during one turn of a run."""

    def __init__(
        self, program: Program, turn: Turn, out: TurnOutput, default_retry: Retry, max_crashes: int
    ) -> None:
        self._program, self._out = program, out
        self._run: RunState = turn.state
        self._default_retry, self._max_crashes = default_retry, max_crashes
        self.retry_reason = ""
        """The error that led to this turn's retry. `status()` shows it while the retry waits."""

    def may_retry(self, key: str, unrecorded_error: str = "") -> bool:
        """Whether the retry policy allows another attempt of a step's action or of a compensation.

        A command is never retried here, nor is an operation that today's code lacks. The built-in
        policy, `FOR_JOBS`, allows many attempts, to outlast a service that is down. Only under that
        policy, retries stop sooner once `max_crashes` attempts were lost with the error `STOPPED`.
        `unrecorded_error` is the latest attempt's error, if no event has recorded it yet.
        """
        call, operation = self._program.call(key), self._run.operations[key]
        if call is None or call.step is None:
            return False
        retry = call.step.retry or self._default_retry
        crashes = operation.crashes + (unrecorded_error == STOPPED)
        keeps_crashing = retry is FOR_JOBS and crashes >= self._max_crashes
        return operation.attempts < retry.attempts and not keeps_crashing

    def start(self, event: events.StepStarted | events.CompensationStarted, call: Call) -> None:
        """Record an attempt's start, and queue its job, send its command or start its child."""
        run, key, ticket = self._run, event.step, self._run.next_sequence
        is_action = isinstance(event, events.StepStarted)
        pauses = event.attempt > 1 or (is_action and key in run.operations)
        self._out.record(event)
        operation = run.operations[key]
        if command := operation.arguments[-1] if is_action and call.target else call.undo_command:
            self._out.ask(key, ticket, call, command)
            return
        undoing = "late compensation" if operation.is_undone_late else "compensation"
        input, results = None, {}
        if not self._program.catches_failures:
            # A list workflow's job carries these values, so that its process need not load the run.
            input = run.input
            results = {name: each.result for name, each in run.operations.items() if each.result}
        attempt = signals.Attempt(
            run_id=run.root,
            step=key,
            ticket=ticket,
            attempt=event.attempt,
            phase="action" if is_action else undoing,
            replays=run.replays,
            input=input,
            results=results,
            result=operation.result or operation.late_result,
            is_transactional=operation.is_transactional,
            voids=operation.voids,
        )
        if pauses:
            retry = (call.step and call.step.retry) or self._default_retry
            self._out.attempt(attempt, call, retry, self.retry_reason)
        else:
            self._out.attempt(attempt, call, None, "")
