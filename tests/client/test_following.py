"""A follower reads the store only when an event that it selects has been committed."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given

from sagacity.engine.lanes import event_waits
from sagacity.journal.reports import Reports
from sagacity.testing import Simulation, schedules
from tests.logbook import PATIENCE, Write, logbook, running
from tests.testing.search import examples, quick

Busy, Quiet = logbook("busy"), logbook("quiet")


@pytest.fixture
def reads(monkeypatch):
    """The filters of the queries for events that have been run."""
    filters, intact = [], Reports.events

    def events(self, filter, *arguments, **options):
        rows = intact(self, filter, *arguments, **options)
        filters.append(filter)
        return rows

    monkeypatch.setattr(Reports, "events", events)
    return filters


def test_followers_make_no_query_at_commits_that_they_do_not_select(store, reads):
    selections = [{"root": "q"}, {"domain": Quiet}, {"correlation_id": "c"}]
    selections += [{"domain": Quiet, "root": "b"}]

    async def follow(here, there):
        waits = [asyncio.ensure_future(anext(here.events(follow=True, **s))) for s in selections]
        async with asyncio.timeout(PATIENCE):
            while len(reads) < len(selections):
                await asyncio.sleep(0.005)
            busy = here.events(domain=Busy, follow=True)
            for runtime in (here, there) * 5:
                await runtime.ref(Busy, "b").ask(Write("noise"), block=False)
                await anext(busy)
            assert len([each for each in reads if each.component != "busy"]) == len(selections)

            await there.ref(Quiet, "q").ask(Write("news"), correlation_id="c", block=False)
            await here.ref(Quiet, "b").ask(Write("more"), block=False)
            return [event.data.text for event in await asyncio.gather(*waits)]

    with running(store, Busy, Quiet) as here, running(store, Busy, Quiet) as there:
        assert asyncio.run(follow(here, there)) == ["news", "news", "news", "more"]


@pytest.mark.parametrize("most_listed", [1, 10_000])
def test_no_follower_misses_an_event_of_racing_writers(store, most_listed, monkeypatch):
    monkeypatch.setattr(event_waits, "_MOST_LISTED", most_listed)
    roots, texts = "abcd", [str(n) for n in range(15)]

    with ThreadPoolExecutor(8) as pool, running(store, Busy) as here, running(store, Busy) as there:

        def read(root):
            events = itertools.islice(here.events(root=root, follow=True), len(texts))
            return [event.data.text for event in events]

        def write(root):
            for text, runtime in zip(texts, itertools.cycle([here, there])):
                runtime.ref(Busy, root).ask(Write(text))

        readers = [pool.submit(read, root) for root in roots]
        list(pool.map(write, roots))

        assert [reader.result(PATIENCE) for reader in readers] == [texts] * len(roots)


@quick(examples(15))
@given(schedules())
def test_a_follower_gets_its_events_under_any_schedule(schedule):
    with Simulation([Busy], schedule) as sim:
        events = sim.events(root="a", follow=True)
        for text in "123":
            sim.ref(Busy, "b").tell(Write("noise"), block=False)
            sim.ref(Busy, "a").tell(Write(text), block=False)
            assert next(events).data.text == text
