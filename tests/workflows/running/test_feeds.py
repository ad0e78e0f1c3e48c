"""Feeds give the values in a run's events, and the manual lists those events."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

from sagacity import Projector, RunContext, StepContext, StoredEvent, handles, step, workflow
from sagacity.codec.packing import OwnRecord
from sagacity.testing import Simulation
from sagacity.workflows.history import events
from tests.logbook import PATIENCE, Write, logbook, running

Log = logbook()


@dataclass(frozen=True)
class Task:
    text: str


@dataclass(frozen=True)
class Plan:
    steps: int


@dataclass(frozen=True)
class Approve:
    by: str


def think(ctx: StepContext, task: Task, limits: list[int]) -> Plan:
    return Plan(2)


@workflow("agent")
async def agent(run: RunContext, task: Task) -> list[Plan]:
    plan = await run.step(think, task, [1, 2])
    await run.receive(Approve)
    await run.ask(Log, "a", Write("done"))
    return [plan]


class Seen(Projector, name="seen", sources=[agent]):
    def __init__(self):
        self.data = []

    @handles
    def see(self, event: StoredEvent) -> None:
        self.data.append(event.data)


def first(runtime, type):
    return next(runtime.events(type=type)).data


def test_feeds_give_values_typed_with_the_code_and_plain_without(store):
    with running(store, agent, Log, Seen) as runtime, running(store) as bare:
        runtime.start(agent, Task("hi")).send(Approve("Cy"))
        runtime.drain(PATIENCE)

        assert first(runtime, "RunStarted").input == Task("hi")
        assert first(runtime, "StepStarted").arguments == [Task("hi"), [1, 2]]
        assert first(runtime, "StepSucceeded").result == Plan(2)
        assert first(runtime, "MessageArrived").message == Approve("Cy")
        assert first(runtime, "RunReturned").value == [Plan(2)]
        data = [event.data for event in runtime.events(domain=agent)]
        assert "Packed" not in repr(data)
        assert runtime.projector(Seen).data == data
        assert first(bare, "StepSucceeded")["result"] == {"steps": 2}


def test_the_results_of_a_list_workflow_are_typed():
    def plans(ctx: StepContext[str]) -> list[Plan]:
        return [Plan(1)]

    flow = workflow("listed", [step("plans", plans)])
    with Simulation([flow]) as sim:
        sim.start(flow, "hi").result()

        assert first(sim, "StepSucceeded").result == [Plan(1)]


def test_the_manual_lists_every_event_of_a_run():
    page = (Path(__file__).parents[3] / "docs/run-events.md").read_text()
    own = [x for x in vars(events).values() if getattr(x, "__module__", "") == events.__name__]
    kinds = [x for x in own if isinstance(x, type)]
    names = {x.__name__ for x in kinds if issubclass(x, OwnRecord) or dataclasses.is_dataclass(x)}

    assert set(re.findall(r"^\| `([A-Z]\w+)` \|", page, re.M)) == names - {"Unread"}
