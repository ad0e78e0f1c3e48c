"""Tools for testing an application's components.

`Scenario` tests single turns, and `step_context` a step's function. `Simulation` runs the whole
application under the races and faults of production.
"""

from sagacity.testing.audit import SimulationFailure
from sagacity.testing.plan import Plan
from sagacity.testing.scenario import Scenario
from sagacity.testing.simulation import Simulation
from sagacity.testing.steps import step_context
from sagacity.testing.strategies import schedules

__all__ = ["Plan", "Scenario", "Simulation", "SimulationFailure", "schedules", "step_context"]
