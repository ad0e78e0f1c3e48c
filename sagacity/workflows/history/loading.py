"""Loading a run's state in a process that may lack the workflow's code."""

from functools import lru_cache

from sagacity.components.protocols import Behavior, Identity, Setup
from sagacity.components.state import Evolver
from sagacity.workflows.history.state import RunState


@lru_cache(maxsize=256)
def without_code(stored: str) -> Behavior:
    """A behavior that loads a run's state from its events, with no need for the workflow's code."""
    behavior = Behavior(None, Identity(stored), Setup())
    behavior.evolver = Evolver(RunState)
    return behavior
