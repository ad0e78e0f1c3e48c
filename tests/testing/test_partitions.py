"""The logic that PostgreSQL's partitions need, under generated schedules."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagacity import Context, Projector, handles
from sagacity.journal.queries import Session
from sagacity.testing import Plan, Simulation, schedules
from tests.logbook import Write, Written, copier, logbook
from tests.testing.search import examples, quick

Log, Copy = logbook(), logbook("copy")
COPIER = copier(Log, Copy)


class Seen(Projector, name="seen", sources=[Log, Copy]):
    """A projector that records the order in which it first saw each line."""

    def __init__(self):
        self.lines = {}

    @handles
    def written(self, event: Written, context: Context) -> None:
        self.lines.setdefault((context.source.domain, event.text), len(self.lines))


def each_line_is_copied_once_and_seen_before_its_copy(schedule, roots):
    with Simulation([Log, Copy, COPIER, Seen], schedule) as sim:
        lines = [f"{root}{number}" for number, root in enumerate(roots)]
        for line in lines:
            sim.ref(Log, line[0]).tell(Write(line), block=False)
        sim.drain()

        seen = sim.projector(Seen).lines
        assert len(seen) == 2 * len(lines), "an event was skipped"
        assert all(seen["log", line] < seen["copy", line] for line in lines)
        for root in roots:
            assert sim.ref(Copy, root).state().lines == [each for each in lines if each[0] == root]


def search(count):
    quick(count)(
        given(schedules(processes=3), st.text("abcdef", min_size=4, max_size=12))(
            each_line_is_copied_once_and_seen_before_its_copy
        )
    )()


def test_no_event_is_skipped_repeated_or_seen_before_its_cause():
    search(examples(60))


def test_a_cursor_that_is_one_number_is_found_to_skip_a_slow_commit(monkeypatch):
    def feed(session, cursor, heads, components, limit, feed=Session.feed):
        events, after = feed(session, cursor, heads, components, limit)
        return events, [max(after)] * len(after)

    monkeypatch.setattr(Session, "feed", feed)

    def try_many_orders():
        for order in range(2, 200):
            plan = Plan(order, processes=3, partitions=4)
            each_line_is_copied_once_and_seen_before_its_copy(plan, "abcdefabcdef")

    with pytest.raises(AssertionError, match="an event was skipped"):
        try_many_orders()


def test_positions_that_a_failed_commit_took_are_not_used_again():
    with Simulation([Log], Plan(faults=[("write_error", 0)], partitions=2)) as sim:
        assert sim.ref(Log, "a").ask(Write("x")).position == 2
