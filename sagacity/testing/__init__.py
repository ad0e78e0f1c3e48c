"""Testing a domain: one turn at a time, or whole, under the races and faults of production."""

from sagacity.testing.audit import SimulationFailure
from sagacity.testing.plan import Plan
from sagacity.testing.scenario import Scenario
from sagacity.testing.simulation import Simulation
from sagacity.testing.strategies import schedules

__all__ = ["Plan", "Scenario", "Simulation", "SimulationFailure", "schedules"]
