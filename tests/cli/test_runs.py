"""Function workflows and crons, from the command line."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest

from sagacity import Cron, Limit, Retry, RunContext, StepContext, workflow
from tests.cli.conftest import on_sqlite
from tests.logbook import PATIENCE, eventually, running


@dataclass(frozen=True)
class Approved:
    up_to: Decimal = Decimal(0)


class Postponed(pydantic.BaseModel):
    until: datetime


def prepare(ctx: StepContext, text: str) -> None:
    if text == "down":
        raise OSError("the service is down")


@workflow("order")
async def order(run: RunContext, input: None) -> str:
    await run.step(prepare, "a")
    return repr(await run.receive(Approved | Postponed, timeout=86_400))


@workflow("order")
async def changed(run: RunContext, input: None) -> str:
    await run.step(prepare, "b")
    return ""


hourly = Limit("hourly", rate=1, per=3600)


@workflow("busy")
async def busy(run: RunContext, tick: datetime) -> None:
    await run.step(prepare, "", limit=hourly, name="first")
    await run.gather(
        run.step(prepare, "", limit=hourly, name="limited"),
        run.step(prepare, "down", idempotent=True, retry=Retry(9, 3600, max_delay=3600)),
        run.sleep(3600),
        run.child(order, None, id="o"),
    )


COMPONENTS, CHANGED = [order], [changed]
APP = f"--app={__name__}:COMPONENTS"


@pytest.fixture
def waiting(store):
    with running(store, order) as runtime:
        runtime.start(order, None, id="o")
        runtime.drain(PATIENCE)


def value(store):
    with running(store, order) as runtime:
        result = runtime.run("o").result(PATIENCE)
        assert runtime.dead_letters.list() == []
        return result.value


def test_show_status_and_trace_tell_what_a_run_waits_for(sagacity, store):
    with running(store, order, busy, hourly, Cron("yearly", "0 0 1 1 *", busy)) as runtime:
        run = runtime.start(busy, datetime.now(UTC), id="b", correlation_id="c")
        kinds = ["limit", "retry", "timer", "child"]
        eventually(lambda: [wait.kind for wait in run.waits()] == kinds)
        eventually(lambda: runtime.status().waiting.get("order", {}).get("message"))

    (shown,) = sagacity.json("runs", "show", "b")
    details = [wait["detail"] for wait in shown["waits"]]
    assert (details[0], details[3]) == ("hourly", "order/o")
    assert "the service is down" in details[1]
    assert [wait["until"] is not None for wait in shown["waits"]] == [False, True, True, False]
    assert "Approved | Postponed" in sagacity("runs", "show", "o").stdout
    status, trace = sagacity("status").stdout, sagacity("trace", "c").stdout
    assert "order waits for message" in status
    assert f"last -, next {datetime.now(UTC).year + 1}-01-01" in status
    assert "waiting for the limit hourly" in trace
    assert "the service is down" in trace


def test_a_message_is_sent_once_for_its_id(sagacity, store, waiting):
    for _ in range(2):
        sagacity("runs", "send", "o", "Approved", '{"up_to": 0.10}', APP, "--command-id=1")

    assert value(store) == "Approved(up_to=Decimal('0.10'))"
    assert "takes no more" in sagacity("runs", "send", "o", "Approved", APP, status=1).stderr
    (shown,) = sagacity.json("runs", "show", "o")
    assert [each["result"] for each in shown["steps"]] == [None, {"up_to": "0.10"}]


@on_sqlite
def test_a_message_can_be_a_pydantic_model(sagacity, store, waiting):
    sagacity("runs", "send", "o", "Postponed", '{"until": "2031-01-01T00:00:00Z"}', APP)

    assert value(store).startswith("Postponed(until=datetime.datetime(2031, 1, 1")


@on_sqlite
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["o", "Aproved", APP], "no class 'Aproved'"),
        (["o", "Approved", '{"upto": 1}', APP], "no field 'upto'"),
        (["o", "Approved", '{"up_to": []}', APP], "up_to"),
        (["o", "Approved", "{", APP], "JSON"),
        (["o", "Postponed", APP], "until"),
        (["o", "Approved"], "--app"),
        (["x", "Approved", APP], "'x'"),
    ],
)
def test_a_bad_message_is_refused_with_its_cause(sagacity, waiting, arguments, cause):
    assert cause in sagacity("runs", "send", *arguments, status=1).stderr
    assert sagacity.json("status")[0]["components"]["order"]["backlog"] == 0


def test_check_lists_the_open_runs_that_code_would_not_fit(sagacity, store, waiting):
    before = Path(store).read_bytes() if "://" not in store else None
    assert sagacity.json("runs", "check", APP) == [{"open": 1, "misfits": 0}]
    misfit, totals = sagacity.json("runs", "check", f"--app={__name__}:CHANGED", status=1)

    assert (misfit["id"], totals["misfits"]) == ("o", 1)
    assert "prepare('a'), where its code now asks for prepare('b')" in misfit["problem"]
    assert before is None or Path(store).read_bytes() == before


def test_the_general_check_finds_those_runs_too_unless_their_workflow_is_ignored(sagacity, waiting):
    check = "check", f"--app={__name__}:CHANGED"
    misfit, totals = sagacity.json(*check, status=1)

    assert [misfit] == sagacity.json("runs", *check, status=1)[:1]
    assert (totals["unreadable"], totals["open"], totals["misfits"]) == (0, 1, 1)
    assert f"order o: {misfit['problem']}" in sagacity(*check, status=1).stdout
    assert sagacity.json(*check, "--ignore=order")[0]["open"] == 0
    assert sagacity.json("check", APP)[0]["open"] == 1
