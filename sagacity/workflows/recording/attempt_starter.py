"""Starting the attempts of a run's operations, and deciding whether another attempt may follow.

An attempt that calls a function passes up to three queues before it begins: it waits for its retry
delay, then for a permit, and then for a worker. Its run records each move, and each move gives the
attempt a new ticket. Usually there is nothing to wait for, and a single event records the attempt.
"""

from msgspec.structs import replace

from sagacity import limits
from sagacity.components.attempts import ASKED, RETURNED, FreeWorkers, Permit, exhausted
from sagacity.components.letters import describe
from sagacity.components.turn import Turn
from sagacity.errors import Undeliverable, UnknownShape
from sagacity.journal.error_sites import StoredError
from sagacity.model import (
    ASYNC,
    DELAY,
    FOR_LIMIT,
    NEVER,
    POOLS,
    SECOND,
    THREAD,
    TRANSACTION,
    RunTerms,
)
from sagacity.supervisor import FOR_JOBS, Retry
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.events import DROPPED, STOPPED
from sagacity.workflows.history.operations import OperationState
from sagacity.workflows.history.state import RunState
from sagacity.workflows.recording.turn_output import TurnOutput
from sagacity.workflows.scheduling.limits import KeyedLimit
from sagacity.workflows.steps.calls import Call, FlowInTurn, Program

_PUT_OFF = Retry(delay=0.05, factor=1.5, max_delay=30)
"""The pauses of an attempt that keeps being put off through no fault of its own."""


class AttemptStarter:
    """Starts the attempts of both actions and compensations, during one turn of a run."""

    retry_reason = ""
    """The error that led to this turn's retry. `status()` shows it while the retry waits."""
    _threads = _transactions = _tasks = 0
    """How many slots of each pool this turn has taken."""

    def __init__(self, flow: FlowInTurn, program: Program, turn: Turn, out: TurnOutput) -> None:
        self._flow, self._program, self._turn, self._out = flow, program, turn, out
        self._run: RunState = turn.state
        self._workers: FreeWorkers = turn.workers  # type: ignore[assignment]
        self.unrun: list[signals.AttemptEnded] = []
        """The endings of attempts that will never begin, which the turn has yet to hear."""

    def may_retry(self, key: str, unrecorded_error: str = "") -> bool:
        """Whether the retry policy allows another attempt of a step's action or of a compensation.

        A command is never retried here, nor is an operation that today's code lacks. The built-in
        policy, `FOR_JOBS`, allows many attempts, to outlast a service that is down. Only under that
        policy, retries stop sooner once `max_crashes` attempts were lost with the error `STOPPED`.
        `unrecorded_error` is the latest attempt's error, if no event has recorded it yet.
        """
        call, operation = self._program.call(key), self._run.operations[key]
        if call is None or call.step is None or call.undo_command is not None:
            return False
        retry = call.step.retry or self._flow.job_retry
        crashes = operation.crashes + (unrecorded_error == STOPPED)
        keeps_crashing = retry is FOR_JOBS and crashes >= self._flow.setup.config.max_crashes
        return operation.attempts < retry.attempts and not keeps_crashing

    # New attempts

    def start(self, event: events.StepStarted | events.CompensationStarted, call: Call) -> None:
        """Record a new attempt. Send its command, start its child, or begin or queue its call."""
        run, key, ticket = self._run, event.step, self._run.next_sequence
        is_action = type(event) is events.StepStarted
        if call.target is not None if is_action else call.undo_command is not None:
            self._out.record(event)
            command = run.operations[key].arguments[-1] if is_action else call.undo_command
            assert command is not None
            terms = call.terms if is_action else None
            if terms is None or not self._refuses_own_limit(key, terms.limit, terms.key):
                self._out.ask(key, ticket, call, command)
            return
        step = call.step
        assert step is not None
        if event.attempt > 1 or (is_action and key in run.operations):
            self._out.record(event)
            what = key if is_action else f"undoing {key}"
            why = self.retry_reason and f"attempt {event.attempt - 1} at {what} failed: "
            retry = step.retry or self._flow.job_retry
            delay = retry.delay_after(max(event.attempt - 1, 1), self._out.id_of(ticket))
            self.queue(key, self._after(delay), why + self.retry_reason)
            return
        name, pool = step.name, step.pool
        if not is_action:
            name = step.undo_name
            pool = TRANSACTION if run.operations[key].is_transactional else step.undo_pool
        if step.limit or self._workers.stuck(name):
            self._out.record(event)
            self.queue(key)
        elif self._has_room(pool) and pool not in run.queues:
            deadline = limits.later(event.at, step.timeout * SECOND)
            self._out.record(replace(event, holder=self._workers.holder, deadline=deadline))
            self._hand_over(key, call, pool)
        else:
            self._out.record(replace(event, queue=pool))

    def void(self, key: str, ended: signals.AttemptEnded) -> None:
        """Start the attempt that finds out whether a transactional function has committed.

        Whatever error was reported, that attempt or an earlier one may have committed. Voiding
        finds the committed result, or else makes sure that none of those attempts can commit later.
        """
        is_repeated = self._run.operations[key].is_voiding
        self._out.record(events.VoidStarted(key, ended.error, ended.traceback, ended.site))
        self.queue(key, self._after(FOR_JOBS.delay_after(1)) if is_repeated else 0)

    def _after(self, seconds: float) -> int:
        return limits.later(self._turn.now, seconds * SECOND)

    # Attempts that have not begun

    def put_back(self, key: str, signal: signals.AttemptPutBack) -> None:
        """Queue an attempt again that was recorded as begun, but whose function was not called."""
        operation, until = self._run.operations[key], signal.until
        self._give_back(operation.permit)
        if signal.why and not until:
            until = self._after(_PUT_OFF.delay_after(operation.delays + 1))
        self.queue(key, until, signal.why, keeps_permit=False)

    def queue(self, key: str, until: int = 0, note: str = "", *, keeps_permit: bool = True) -> None:
        """Have an attempt wait until a time, if that is still to come, and then move it on."""
        operation = self._run.operations[key]
        if operation.phase == "action" and self._run.is_stopped(key):
            self._end_unrun(key, StoredError(DROPPED))
        elif until > self._turn.now:
            self._out.record(events.AttemptQueued(key, DELAY, until=until, note=note))
            due = signals.AttemptDue(key, operation.ticket or 0)
            self._out.set_timer(_timer_of(operation), due, until, note or "it waits to be retried")
        else:
            self.move_on(key, operation.permit if keeps_permit else None)

    def move_on(self, key: str, permit: Permit | None) -> None:
        """Begin an attempt if it can begin, and otherwise put it in the queue for what it lacks.

        `permit` is what the attempt has of a permit. Today's code decides what the attempt needs.
        """
        operation, call = self._run.operations[key], self._call_to_run(key)
        if operation.is_voiding:
            self._begin_or_queue(key, call, TRANSACTION, None)
            return
        step, is_action = call.step if call else None, operation.phase == "action"
        if call is None or step is None or not (is_action or step.compensate):
            self._give_back(permit)
            self._end_unrun(key, StoredError(f"{self._flow.name} no longer has this step"))
            return
        limit = self._flow.registry.of(step.limit.limit).stored if step.limit else None
        was_granted = permit is not None and permit.limit == limit
        if permit is not None and not (permit.limit == limit and self.is_fresh(permit)):
            self._give_back(permit)
            permit = None
        name = step.name if is_action else step.undo_name
        if step.limit and limit and permit is None:
            self._ask_for_permit(key, step.limit, limit, is_repeat=was_granted)
        elif permit is not None and not permit.granted_at:
            return
        elif threads := self._workers.stuck(name):
            self._give_back(permit)
            pause = self._after(self._flow.setup.config.claim_time / 2)
            self.queue(key, pause, exhausted(name, threads))
        else:
            pool = step.pool if is_action else step.undo_pool
            pool = TRANSACTION if operation.is_transactional else pool
            self._begin_or_queue(key, call, pool, permit)

    def _call_to_run(self, key: str) -> Call | None:
        """Today's `Call` for an operation. Raise if an action cannot go forward under this code."""
        if self._run.operations[key].phase != "action":
            return self._program.call(key)
        self._program.check()
        if (call := self._program.call(key)) is None:
            raise missing_step(self._flow, key)
        return call

    def is_fresh(self, permit: Permit) -> bool:
        """Whether a permit is still awaited, or was granted too recently to have lapsed."""
        oldest = self._turn.now - self._flow.setup.config.claim_time * SECOND
        return not permit.granted_at or permit.granted_at > oldest

    def _give_back(self, permit: Permit | None) -> None:
        if permit is not None:
            self._out.tell_limit(RETURNED, permit)

    def _ask_for_permit(self, key: str, keyed: KeyedLimit, limit: str, *, is_repeat: bool) -> None:
        context = self._flow.new_context(self._turn, key)
        try:
            limit_key = keyed.key_for(context)
        except UnknownShape:
            raise
        except Exception as error:
            self._end_unrun(key, describe(error))
            return
        if self._refuses_own_limit(key, limit, limit_key):
            return
        permit = Permit(limit, limit_key, self._run.next_sequence)
        self._out.record(events.AttemptQueued(key, FOR_LIMIT + limit, permit=permit))
        self._out.tell_limit(ASKED, permit, RunTerms(is_repeat=True) if is_repeat else None)

    def _refuses_own_limit(self, key: str, limit: str, limit_key: str) -> bool:
        """Fail a step or a child that needs the kind of permit which its run holds, since runs that
        hold every permit would wait for ever. Return whether it has failed."""
        if (own := self._run.permit) is None or (own.limit, own.key) != (limit, limit_key):
            return False
        name = self._flow.registry.public_name(limit)
        self._end_unrun(key, StoredError(f"its run holds a permit of {name}; use two limits"))
        return True

    def _begin_or_queue(
        self, key: str, call: Call | None, pool: str, permit: Permit | None
    ) -> None:
        operation, waiting = self._run.operations[key], self._run.queues.get(pool)
        is_next = not waiting or permit is not None or operation.queue == pool
        if is_next and self._has_room(pool):
            deadline = NEVER
            if call is not None and call.step is not None and not operation.is_voiding:
                deadline = self._after(call.step.timeout)
                self._out.rows += self._flow.slots.new_shapes(call.slots)
            holder, now = self._workers.holder, self._turn.now
            self._out.record(events.AttemptBegan(key, now, holder, deadline, permit))
            self._hand_over(key, call, pool)
        elif operation.queue != pool or operation.permit != permit:
            self._out.record(events.AttemptQueued(key, pool, permit=permit))

    def _has_room(self, pool: str) -> bool:
        room = self._workers.room
        if pool == THREAD:
            return room(pool) > self._threads
        if pool == ASYNC:
            return room(pool) > self._tasks
        return room(pool) > self._transactions and room(THREAD) > self._threads

    def _hand_over(self, key: str, call: Call | None, pool: str) -> None:
        if pool == ASYNC:
            self._tasks += 1
        else:
            self._threads += 1
            self._transactions += pool == TRANSACTION
        self._out.attempts.append(self._flow.new_attempt(self._turn, key, call, pool))

    def begin_queued(self) -> None:
        """Begin the attempts that wait for a worker, as far as workers are free.

        Stop early if that adds to `unrun`, which must be heard first.
        """
        run = self._run
        for pool in POOLS:
            while (waiting := run.queues.get(pool)) and not self.unrun and self._has_room(pool):
                key = next(iter(waiting.values()))
                self.move_on(key, run.operations[key].permit)

    def withdraw(self, key: str) -> None:
        """Drop a queued attempt of an action, because its run no longer wants the result."""
        operation = self._run.operations[key]
        if operation.queue == DELAY:
            self._out.cancel_timer(_timer_of(operation))
        self._give_back(operation.permit)
        self._end_unrun(key, StoredError(DROPPED))

    def _end_unrun(self, key: str, cause: StoredError) -> None:
        ticket = self._run.operations[key].ticket or 0
        ended = signals.AttemptEnded(key, ticket, "rejected", None, *cause)
        self.unrun.append(ended)


def missing_step(flow: FlowInTurn, key: str) -> Undeliverable:
    """The error for a run that has reached a step which the deployed code lacks."""
    return Undeliverable(f"the run has reached the step {key!r}, which {flow.name} lacks")


def _timer_of(operation: OperationState) -> str:
    return f"retry {operation.ticket}"
