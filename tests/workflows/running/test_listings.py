"""Runs are found by their metadata, their times and whether they were cancelled."""

from datetime import UTC, datetime, timedelta
from itertools import islice
from uuid import UUID

import pytest

from sagacity import Limit, RunContext, SagaState, workflow
from sagacity.inspection import Inspector
from sagacity.journal.reports import Reports
from sagacity.testing import Simulation
from sagacity.workflows.handles import listings
from tests.logbook import PATIENCE, running
from tests.workflows.bodies import Yes


@workflow("job", keep=timedelta(days=1))
async def job(run: RunContext, waits: bool) -> None:
    if waits:
        await run.receive(Yes)


@workflow("parent")
async def parent(run: RunContext, nothing: None) -> None:
    await run.child(job, False, id="child")


def ids(runs):
    return "".join(each.id for each in runs)


@pytest.fixture
def runtime(store):
    """The runs d, c, b and a, started in that order. c ended, then d; b is cancelled; a waits."""
    with running(store, job, parent) as runtime:
        for id, tenant, plan in ["dxp", "cxq", "byp", "axp"]:
            runtime.start(job, True, id=id, metadata={"tenant": tenant, "plan": plan})
        for id in "cdb":
            runtime.run(id).cancel() if id == "b" else runtime.run(id).send(Yes())
            runtime.run(id).result(PATIENCE)
        yield runtime


@pytest.mark.parametrize("page", [1, 2, 1000])
def test_filters_combine_and_runs_come_in_order_of_the_time_asked_for(runtime, page, monkeypatch):
    monkeypatch.setattr(listings, "_PAGE", page)
    monkeypatch.setattr(listings.status_rows, "__defaults__", (page,))
    at = {each.id: each.summary for each in runtime.runs()}
    x, always = {"tenant": "x"}, (None, None)

    for filters, expected in [
        ({}, "abcd"),
        ({"metadata": x}, "dca"),
        ({"metadata": {**x, "plan": "p"}}, "da"),
        ({"metadata": {"tenan": "tx"}}, ""),
        ({"metadata": x, "state": SagaState.COMPLETED, "workflow": job}, "dc"),
        ({"metadata": x, "workflow": parent}, ""),
        ({"metadata": x, "limit": 2}, "dc"),
        ({"metadata": x, "limit": 0}, ""),
        ({"metadata": x, "started": (at["c"].started_at, None)}, "ca"),
        ({"metadata": x, "ended": (at["d"].ended_at, None)}, "d"),
        ({"started": (at["c"].started_at, at["a"].started_at)}, "cb"),
        ({"started": always, "ended": always}, "dcb"),
        ({"ended": always}, "cdb"),
        ({"ended": (None, at["b"].ended_at)}, "cd"),
        ({"ended": always, "state": SagaState.FAILED}, "b"),
        ({"cancelled": True}, "b"),
        ({"cancelled": False}, "dca"),
        ({"cancelled": True, "metadata": x}, ""),
    ]:
        assert ids(runtime.runs(**filters)) == expected, filters
        assert len(runtime.runs(**filters)) == len(expected)


def test_a_listing_gives_each_runs_summary_with_no_further_read(runtime, monkeypatch):
    a, b, *_ = runtime.runs()
    monkeypatch.setattr(Reports, "__init__", None)

    assert (a.summary.state, a.summary.ended_at, a.summary.is_cancelled) == ("running", None, False)
    assert (b.summary.state, b.summary.is_cancelled) == (SagaState.FAILED, True)
    assert b.summary.metadata == {"tenant": "y", "plan": "p"}
    assert b.summary.started_at < a.summary.started_at < b.summary.ended_at <= datetime.now(UTC)


def test_a_listing_reads_only_as_far_as_it_is_used_and_acts_as_a_list(monkeypatch):
    reads, read = [], listings.matching_runs
    monkeypatch.setattr(listings, "matching_runs", lambda *a: reads.append(1) or read(*a))
    with running(":memory:", job) as runtime:
        started = [runtime.start(job, False, id=f"{n:04}", block=False) for n in range(2500)]
        runs = [each.get() for each in started]
        listing = runtime.runs()

        assert (listing[0], listing[:2], bool(listing), len(reads)) == (runs[0], runs[:2], True, 1)
        assert ([*islice(listing, 1500)], len(reads)) == (runs[:1500], 2)
        assert (listing[-1], len(listing), listing) == (runs[-1], 2500, runs)


def test_a_child_a_queued_run_and_a_run_that_got_a_message_first_are_found():
    labels, jobs = {"order": UUID(int=7)}, Limit("jobs", concurrency=1)
    with Simulation([job, parent, jobs]) as sim:
        sim.start(parent, None, id="parent", metadata=labels).result()
        sim.start(job, True, id="holder", limit=jobs)
        sim.send(job, "queued", Yes())
        sim.advance(1)
        assert sim.runs(started=(None, None), state=SagaState.PENDING) == []
        sim.start(job, True, id="queued", limit=jobs, metadata=labels)
        sim.drain()

        assert {each.id for each in sim.runs(metadata=labels)} == {"parent", "child", "queued"}


def test_an_erased_or_expired_run_leaves_no_label():
    with Simulation([job]) as sim:
        for id in "ab":
            sim.start(job, False, id=id, metadata={"user": "ann@example.com"}).result()
        sim.erase(job, "a", reason="asked")
        assert ids(sim.runs(metadata={"user": "ann@example.com"})) == "b"

        sim.advance(timedelta(days=2))
        with sim._store.read() as session:
            assert session.sql.fetch(int, "SELECT count(*) FROM run_labels") == [0]


def test_the_inspector_pages_through_a_filter(runtime):
    inspector = Inspector(runtime)
    first = inspector.runs(metadata={"tenant": "x"}, limit=2)
    rest = inspector.runs(metadata={"tenant": "x"}, cursor=first.next)

    assert (ids(first.items), ids(rest.items), rest.next) == ("dc", "a", None)


@pytest.mark.parametrize(
    ("filters", "error"),
    [
        ({"started": datetime(2030, 1, 1, tzinfo=UTC)}, "takes a pair of datetimes"),
        ({"ended": ("2030-01-01", None)}, "takes a pair of datetimes"),
        ({"started": (datetime(2030, 1, 1), None)}, "has no time zone"),
        ({"ended": [datetime(year, 1, 1, tzinfo=UTC) for year in (2031, 2030)]}, "must begin"),
        ({"metadata": {"tenant": None}}, "maps a str to a str"),
        ({"cancelled": "yes"}, "True, False or None"),
        ({"limit": -1}, "0 or more"),
    ],
)
def test_a_wrong_filter_is_refused(filters, error):
    with Simulation([job]) as sim, pytest.raises((TypeError, ValueError), match=error):
        sim.runs(**filters)
