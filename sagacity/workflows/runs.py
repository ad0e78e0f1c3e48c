"""Workflow runs, as callers see them."""

import contextlib
from dataclasses import dataclass
from typing import Any, Literal, overload

from sagacity.actors.protocols import Behavior, Identity, RunsJobs, Setup
from sagacity.actors.state import Evolver
from sagacity.client.reader import Reader
from sagacity.codec.packing import Packed, readable
from sagacity.engine.futures import Future
from sagacity.engine.host import Host
from sagacity.engine.watches import NOT_YET
from sagacity.errors import StoreUnavailable, UnknownShape
from sagacity.journal.queries import Session
from sagacity.journal.reports import EventFilter
from sagacity.limits import checked_id
from sagacity.model import NEVER, TELL, Address, Seconds
from sagacity.workflows.actor import WorkflowBehavior
from sagacity.workflows.signals import CancelRun, encode_signal
from sagacity.workflows.state import RunState, SagaState

_ENDED = frozenset(state.value for state in SagaState if state.is_terminal)


def without_code(stored: str) -> Behavior:
    """Enough of a workflow to replay its runs."""
    behavior = Behavior(None, Identity(stored), Setup())
    behavior.evolver = Evolver(RunState)
    return behavior


@dataclass(frozen=True)
class RunResult:
    state: SagaState
    results: dict[str, Any]
    error: str | None
    compensation_errors: dict[str, str]


class Run:
    """A handle on one run. It works without the workflow's code, with results as plain data."""

    def __init__(self, host: Host, reader: Reader, stored: str, id: str) -> None:
        self._host, self._reader, self._stored = host, reader, stored
        self.workflow = reader.registry.public_name(stored)
        self.id = id

    def __repr__(self) -> str:
        return f"Run({self.workflow!r}, {self.id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Run) and (other.workflow, other.id) == (self.workflow, self.id)

    def __hash__(self) -> int:
        return hash((self.workflow, self.id))

    @property
    def state(self) -> SagaState:
        with self._reader.reports() as reports:
            rows = reports.statuses(self.id, self._stored, None, 1)
        return SagaState(rows[0].status) if rows else SagaState.PENDING

    def progress(self) -> RunResult:
        """Where the run stands now."""
        with self._reader.reports() as reports:
            run = self._load(reports.session)
        return self._result(run)

    @overload
    def result(
        self, timeout: Seconds | None = None, *, block: Literal[True] = True
    ) -> RunResult: ...
    @overload
    def result(
        self, timeout: Seconds | None = None, *, block: Literal[False]
    ) -> Future[RunResult]: ...
    def result(self, timeout: Seconds | None = None, *, block: bool = True) -> Any:
        """Wait until the run has ended, and any replay of its dead letters has too."""
        address = self._stored, self.id

        def ended(session: Session) -> RunState | None:
            run = self._load(session) if session.has_settled(address, _ENDED) else None
            return None if run is None or run.to_undo else run

        def check(session: Session) -> Any:
            return self._result(run) if (run := ended(session)) else NOT_YET

        def is_ours(job: Address) -> bool:
            behavior = self._reader.registry.get(job[0])
            return isinstance(behavior, RunsJobs) and behavior.parent(job[1]) == address

        def look() -> Any:
            with contextlib.suppress(StoreUnavailable):
                with self._reader.reports() as reports:
                    run = ended(reports.session)
                return self._result(run) if run else NOT_YET
            return NOT_YET

        # A run that has ended already needs no place among the dispatcher's watches.
        if block and timeout is None:
            result = self._host.perform(look, True, None)
            if result is not NOT_YET:
                return result
        return self._host.until(check, f"{self!r} has not ended", block, timeout, is_ours, address)

    @overload
    def cancel(self, *, block: Literal[True] = True, timeout: Seconds | None = None) -> None: ...
    @overload
    def cancel(self, *, block: Literal[False], timeout: Seconds | None = None) -> Future[None]: ...
    def cancel(self, *, block: bool = True, timeout: Seconds | None = None) -> Any:
        """Store a request to start no more attempts, and undo. An ended run ignores it."""
        host, reader = self._host, self._reader
        behavior, signal = reader.registry.get(self._stored), encode_signal(CancelRun())

        def send() -> Any:
            with reader.reports() as reports:
                (started,) = reports.stream(EventFilter(self._stored, self.id))
            ids = None, started.correlation_id
            return host.submit(behavior, self.id, TELL, signal, False, timeout, *ids)

        stored = host.future(timeout, f"the request to cancel {self!r} may not be stored")
        stored.follow(host.perform(send, False, None), Future.get)
        return stored.get() if block else stored

    def _load(self, session: Session) -> RunState:
        registry = self._reader.registry
        behavior = registry.by_stored.get(self._stored) or without_code(self._stored)
        run: RunState = self._reader.state(behavior, self.id, session=session)
        return run

    def _result(self, run: RunState) -> RunResult:
        results = {step: self._read(step, value) for step, value in run.results.items()}
        return RunResult(run.state, results, run.error, run.compensation_errors)

    def _read(self, step: str, value: Packed) -> Any:
        flow = self._reader.registry.get(self._stored)
        try:
            if isinstance(flow, WorkflowBehavior) and step in flow.results:
                return flow.results[step].read(value)
        except UnknownShape:
            pass
        return readable(value.packed)


def find_runs(
    host: Host,
    reader: Reader,
    id: str | None,
    state: SagaState | None,
    workflow: str | None,
    limit: int | None,
) -> list[Run]:
    if state is not None and state not in list(SagaState):
        raise ValueError(f"{state!r} is not a SagaState; there are {', '.join(SagaState)}")
    stored = workflow and reader.registry.stored_name(checked_id(workflow, "workflow"))
    with reader.reports() as reports:
        status, most = state and SagaState(state).value, NEVER if limit is None else limit
        rows = reports.statuses(id, stored, status, most)
    return [Run(host, reader, row.component, row.key) for row in rows]
