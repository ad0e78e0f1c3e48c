"""Retiring a removed component drops its cursor and its unfinished work."""

from datetime import datetime

import freezegun
import pytest

from sagacity import (
    Cron,
    Limit,
    Projector,
    Rejected,
    Retry,
    RunContext,
    Runtime,
    StepFailed,
    UsageError,
    handles,
    step,
    workflow,
)
from tests.cli.conftest import new_shell  # noqa: F401
from tests.logbook import (
    PATIENCE,
    Fault,
    Gate,
    Write,
    Written,
    copier,
    eventually,
    logbook,
    running,
)
from tests.workflows.scripted import ROME, Script, trip

Log, Copy, seen = logbook(), logbook("copy"), []
REMAINING = [Log, Copy]


class Lines(Projector, name="lines", sources=[Log]):
    """A projector that collects the lines of a logbook in `seen`."""

    @handles
    def written(self, event: Written) -> None:
        seen.append(event.text)


def write(store, text, *components):
    with running(store, *REMAINING, *components) as runtime:
        runtime.ref(Log, "a").ask(Write(text))
        runtime.drain(PATIENCE)
        return runtime.status()


def test_the_lag_of_a_retired_projector_stops_growing_and_it_can_come_back(store, new_shell):  # noqa: F811
    seen.clear()
    write(store, "1", Lines)
    assert write(store, "2").components["lines"].lag == 1

    new_shell(store)("retire", "lines", f"--app={__name__}:REMAINING")

    assert getattr(write(store, "3").components.get("lines"), "lag", 0) == 0
    write(store, "4", Lines)
    assert seen == ["1", "1", "2", "3", "4"]


def test_unfinished_work_is_dropped_only_by_force(store):
    write(store, "bad", copier(Log, Copy, bad=Fault()))
    with running(store, *REMAINING) as runtime:
        with pytest.raises(UsageError, match="1 dead letters"):
            runtime.retire("copier")
        assert len(runtime.dead_letters.list()) == 1

        assert runtime.retire("copier", force=True).dead_letters == 1
        assert runtime.dead_letters.list() == []


def test_a_retired_saga_that_comes_back_repeats_nothing(store):
    write(store, "1", copier(Log, Copy))
    with running(store, *REMAINING) as runtime:
        runtime.retire("copier")
    write(store, "2", copier(Log, Copy))

    with running(store, *REMAINING) as runtime:
        assert runtime.ref(Copy, "a").state().lines == ["1", "2"]


def test_a_component_that_is_in_use_or_unknown_is_refused(sqlite_store, new_shell):  # noqa: F811
    write(sqlite_store, "1")
    for name, cause in ("log", "still has log"), ("lgo", "'lgo'"):
        refused = new_shell(sqlite_store)("retire", name, f"--app={__name__}:REMAINING", status=1)
        assert cause in refused.stderr


def test_a_retired_workflow_gives_back_its_permits(store):
    api, script = Limit("api", concurrency=1), Script(a=[gate := Gate()])
    new = workflow("new", [step("call", lambda ctx: None, limit=api)])
    with Runtime(
        [api, old := trip("a", a={"limit": api})], store=store, services=[script]
    ) as runtime:
        runtime.start(old, ROME)
        gate.wait_until_reached()
        with running(store, api, new) as other:
            waiting = other.start(new, None)
            eventually(lambda: other.status().limits["api"].waiting)
            with pytest.raises(UsageError, match="1 open runs"):
                other.retire("trip")
            other.retire("trip", force=True)

            assert waiting.result(PATIENCE).state == "completed"
        gate.open()


@workflow("child")
async def child(run: RunContext, _: datetime | None) -> None:
    await run.receive(str)


@workflow("successor")
async def successor(run: RunContext, _: datetime) -> None: ...


def parent_of(request):
    @workflow("parent")
    async def parent(run: RunContext, _: None) -> str:
        try:
            await request(run)
        except Rejected as refusal:
            return f"{refusal.code}: {refusal.reason}"
        except StepFailed as failure:
            return f"in doubt is {failure.in_doubt}: {failure.error}"
        return "done"

    return parent


def test_a_cron_goes_on_once_the_workflow_of_its_open_run_is_retired(sqlite_store):
    for day, flow in enumerate([child, child, successor], 1):
        with (
            freezegun.freeze_time(f"2030-01-0{day} 12:00", tick=True),
            running(sqlite_store, flow, Cron("c", "@daily", flow)) as runtime,
        ):
            if flow is successor:
                assert runtime.retire("child", force=True).open_runs == 1
            runtime.drain(PATIENCE)
            ends = [each.data.has_failed for each in runtime.events(domain="c", type="TickEnded")]

    assert ends == [True, False]


def test_a_parent_hears_once_that_its_childs_workflow_is_retired(store):
    parent = parent_of(lambda run: run.child(child, None))
    with running(store, parent, child) as runtime:
        runtime.start(parent, None, id="p")
        runtime.drain(PATIENCE)
    with running(store) as runtime:
        for _ in range(2):
            runtime.retire("child", force=True)

    with running(store, parent, child) as runtime:
        assert runtime.run("p").result(PATIENCE).value == "in doubt is True: child was retired"
        runtime.drain(PATIENCE)
        assert runtime.dead_letters.list() == []


@pytest.mark.parametrize("retry", [Retry(attempts=1), Retry(delay=3600, max_delay=3600)])
def test_a_run_whose_dead_or_queued_command_is_dropped_is_refused(store, retry):
    Broken = logbook("broken", x=(fault := Fault()))
    parent = parent_of(lambda run: run.ask(Broken, "a", Write("x")))
    with Runtime([parent, Broken], store=store, retry=retry) as runtime:
        runtime.start(parent, None, id="p")
        eventually(lambda: fault.calls)
    with running(store) as runtime:
        runtime.retire("broken", force=True)

    with running(store, parent, Broken) as runtime:
        assert runtime.run("p").result(PATIENCE).value == "retired: broken was retired"
