"""A workflow as its user defines it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sagacity.actors.protocols import Behavior, Identity, Setup
from sagacity.errors import DefinitionError
from sagacity.model import Startable
from sagacity.supervisor import Retry
from sagacity.workflows.actor import WorkflowBehavior
from sagacity.workflows.attempts import StepBehavior
from sagacity.workflows.steps import Input, Step


@dataclass(frozen=True, eq=False, repr=False)
class Workflow(Startable[Input]):
    name: str
    steps: Sequence[Step[Input]]
    retry: Retry | None
    previous_names: Sequence[str]

    def __repr__(self) -> str:
        return f"workflow {self.name}"

    def _behaviors(self, setup: Setup) -> list[Behavior]:
        identity = Identity(self.name, self.previous_names, self.retry)
        runs = WorkflowBehavior(self, identity, self.steps, setup)
        runs.jobs = StepBehavior(runs, self.retry)
        return [runs, runs.jobs]


def workflow(
    name: str,
    steps: Sequence[Step[Input]],
    *,
    retry: Retry | None = None,
    previous_names: Sequence[str] = (),
) -> Workflow[Input]:
    """A component that runs `steps` in order, and undoes them in reverse if one fails."""
    names = [step.name for step in steps]
    if not names or len(set(names)) < len(names):
        raise DefinitionError(f"workflow {name} needs steps with distinct names, not {names}")
    return Workflow(name, tuple(steps), retry, previous_names)
