"""A workflow that is a list of steps, which run in order until one fails."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from sagacity.codec.packing import Packed
from sagacity.components.fingerprints import fingerprint
from sagacity.components.protocols import Components, Identity, Revision, Setup
from sagacity.components.transactions import require_database
from sagacity.errors import DefinitionError, Undeliverable
from sagacity.workflows.history import events, signals
from sagacity.workflows.history.state import RunState
from sagacity.workflows.running.actor import WorkflowBehavior
from sagacity.workflows.steps.calls import Call, Steering
from sagacity.workflows.steps.signatures import Slot, annotations
from sagacity.workflows.steps.steps import Step

_WITH_RESULT = events.StepSucceeded, events.StepEndedLate, signals.AttemptEnded, signals.LateSuccess
"""The events and signals whose step result `read_packed` checks by decoding it."""


class ListProgram:
    """The `Program` of a list workflow: starts each step once the step before it has succeeded."""

    catches_failures = False

    def __init__(self, calls: Mapping[str, Call], run: RunState) -> None:
        self._calls, self._names, self._run = calls, list(calls), run

    def catch_up(self) -> None:
        pass

    def close(self) -> None:
        pass

    def call(self, key: str) -> Call | None:
        return self._calls.get(key)

    def check(self) -> None:
        reached = list(self._run.operations)
        if reached != self._names[: len(reached)]:
            raise Undeliverable(
                f"the run has reached the steps {reached}, which {self._names} does not begin with"
            )

    def clean_up_in(self, scope: str) -> None:
        return None

    def is_unwinding(self, gather: str) -> bool:
        return False

    def idle_losers(self, race: str) -> list[str]:
        return []

    def failed_clean_ups(self, gather: str) -> Sequence[str]:
        return ()

    def go_on(self, run: Steering) -> None:
        if len(self._names) > (done := len(self._run.settled)) == len(self._run.operations):
            run.start(self._names[done], self._calls[self._names[done]])
        if done == len(self._names):
            run.complete(None)


class ListBehavior(WorkflowBehavior):
    """Runs a workflow that is a list of steps, whose annotations give the types to store."""

    def __init__(
        self, flow: object, identity: Identity, steps: Sequence[Step[Any]], setup: Setup
    ) -> None:
        self.calls: dict[str, Call] = {}
        inputs = set()
        for step in steps:
            takes, returns = annotations(step.action, step.name, 1)
            result = Slot(returns, f"the result of {step.name}", setup)
            self.calls[step.name] = Call("step", step.name, step=step, result=result)
            inputs.add(takes)
            if step.compensate is not None:
                compensation_takes, _ = annotations(step.compensate, step.name, 2)
                inputs.add(compensation_takes)
            if step.transactional:
                require_database(setup, f"step {step.name}")
            if step.retry and not (step.idempotent or step.compensate or step.transactional):
                warnings.warn(
                    f"retry= of step {step.name} in {identity.name} does nothing: only an "
                    "idempotent=True action and a compensation are tried again",
                    stacklevel=1,
                )
        if len(declared := inputs - {Any}) > 1:
            raise DefinitionError(f"the steps of {identity.name} disagree on its input: {declared}")
        super().__init__(flow, identity, setup, declared.pop() if declared else Any, None)
        self._results = {name: call.result for name, call in self.calls.items() if call.result}
        self.result_readers = {name: slot.read for name, slot in self._results.items()}
        slots = self.input, *self._results.values()
        self.types, shapes = [slot.types for slot in slots], [slot.codec.shape for slot in slots]
        self.revision = Revision(fingerprint(list(self.calls)))
        upcasters = (each.function for each in setup.upcasters)
        self.fingerprint = fingerprint(list(self.calls), shapes, *upcasters)

    def link(self, registry: Components) -> None:
        super().link(registry)
        for call in self.calls.values():
            if call.step and call.step.limit:
                registry.of(call.step.limit.limit)

    def new_program(self, run: RunState) -> ListProgram:
        return ListProgram(self.calls, run)

    def results_for_step(self, run: RunState) -> Mapping[str, Packed]:
        results = {name: each.result for name, each in run.operations.items() if each.result}
        assert run.input is not None
        self.input.check(run.input)
        for name, result in results.items():
            if name in self._results:
                self._results[name].check(result)
        return results

    def read_packed(self, value: object) -> None:
        super().read_packed(value)
        if isinstance(value, _WITH_RESULT) and value.result and value.step in self._results:
            self._results[value.step].read(value.result)
