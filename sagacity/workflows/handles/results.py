"""What a caller learns of a run's outcome: its state, value, step results and errors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, cast

from sagacity.codec.packing import Packed, readable
from sagacity.components.refusals import rejected_of
from sagacity.components.replies import Refusal
from sagacity.errors import Rejected, RunFailed, UnknownShape, UsageError
from sagacity.model import Value
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.state import RunState


@dataclass(frozen=True)
class RunResult(Generic[Value]):
    """A run's state, errors and value at one moment, with the results of its steps by key."""

    state: SagaState
    results: dict[str, Any]
    error: str | None
    compensation_errors: dict[str, str]
    value: Value | None = None
    """What the workflow's function returned, once the run has completed. None for a step list."""
    is_cancelled: bool = False
    """Whether the run was cancelled: by a caller, by its parent, or at its deadline."""
    _refusal: Refusal | None = field(default=None, repr=False)
    """The refusal in its stored form, which can be compared and copied as an exception cannot."""
    _name: str = field(default="the run", repr=False, compare=False)

    @cached_property
    def refusal(self) -> Rejected | None:
        """The `Rejected` that made the run fail, or None if no uncaught refusal did."""
        return None if self._refusal is None else rejected_of(self._refusal)

    def raise_for_failure(self) -> Value:
        """Return a completed run's value. Otherwise raise its `refusal`, or else `RunFailed`.

        For a run that has neither ended nor been refused, this raises `UsageError`.
        """
        if self.state is SagaState.COMPLETED:
            return cast(Value, self.value)
        if self.refusal is not None:
            raise self.refusal.with_traceback(None)
        if not self.state.is_terminal:
            raise UsageError(f"{self._name} is still {self.state}; wait for its end with result()")
        left = "".join(
            f"; undoing {key} failed too: {error}"
            for key, error in self.compensation_errors.items()
        )
        why = f"{self._name} did not complete: {self.error}{left}"
        raise RunFailed(why, self.state, self.error or "")


def result_of(run: RunState, flow: Any, name: str) -> RunResult[Any]:
    """Read a run's results with its workflow's types, or as plain data without the code."""
    readers = flow.result_readers if flow.revision else {}
    results = {
        key.removeprefix(run.key_prefix): _read(readers.get(key), each.result)
        for key, each in run.operations.items()
        if each.result is not None and each.kind == "step"
    }
    value: Any = run.value and _read(flow.output.read if flow.revision else None, run.value)
    return RunResult(
        state=run.state,
        results=results,
        error=run.error,
        compensation_errors=run.compensation_errors,
        value=value,
        is_cancelled=run.cancelled is not None,
        _refusal=run.refusal,
        _name=name,
    )


def _read(read: Callable[[Packed], Any] | None, value: Packed) -> Any:
    if read is not None:
        try:
            return read(value)
        except UnknownShape:
            pass
    return readable(value.packed)
