"""`sagacity runs list` has the filters of `runtime.runs`."""

from tests.logbook import PATIENCE, running
from tests.workflows.running.test_listings import job


def test_runs_are_listed_by_metadata_time_and_cancel(store, sagacity):
    with running(store, job) as runtime:
        runtime.start(job, False, id="b", metadata={"query": "a=b", "plan": "p"}).result(PATIENCE)
        (run := runtime.start(job, True, id="a", metadata={"plan": "p"})).cancel()
        run.result(PATIENCE)

    def ids(*filters):
        return "".join(each["id"] for each in sagacity.json("runs", "list", *filters))

    assert ids("--metadata", "plan=p") == "ba"
    assert ids("--metadata", "plan=p", "--metadata", "query=a=b") == ids("--not-cancelled") == "b"
    assert ids("--cancelled", "--started-from", "2020-01-01") == "a"
    assert ids("--ended-before", "2020-01-01T00:00Z") == ""
    assert ids("--waiting", "--metadata", "plan=p") == ""
    assert "NAME=VALUE" in sagacity("runs", "list", "--metadata", "plan", status=2).stderr
