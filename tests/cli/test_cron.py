"""`sagacity cron` lists and controls crons without the application's code."""

from tests.cli.conftest import on_sqlite
from tests.logbook import PATIENCE, running
from tests.workflows.scheduling.test_cron_control import YEARLY, report


@on_sqlite
def test_an_operator_pauses_triggers_and_resumes_a_cron(sagacity, store):
    with running(store, report, YEARLY) as runtime:
        sagacity("cron", "pause", "c")
        assert "paused" in sagacity("cron", "list").stdout
        assert "last -, paused" in sagacity("status").stdout

        id = sagacity("cron", "trigger", "c", "--command-id=t").stdout.strip()
        sagacity("cron", "resume", "c")
        runtime.drain(PATIENCE)

        assert [run.id for run in runtime.runs()] == [id]
        [listed] = sagacity.json("cron", "list")
        assert (listed["name"], listed["is_paused"]) == ("c", False)
        assert "no cron 'd'" in sagacity("cron", "pause", "d", status=1).stderr
