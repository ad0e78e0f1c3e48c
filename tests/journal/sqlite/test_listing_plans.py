"""A listing of runs reads an index in order, so its first page costs the same in any store."""

from contextlib import closing
from itertools import product
from types import SimpleNamespace

import apsw

from sagacity.journal.run_listings import RunFilter, matching_runs
from tests.logbook import running

CHOICES = {
    "component": [None, "job"],
    "status": [None, "failed"],
    "labels": [(), (b"a",), (b"a", b"b")],
    "started": [None, (1, 2)],
    "ended": [None, (1, 2)],
    "is_cancelled": [None, True, False],
}


def test_no_combination_of_filters_makes_sqlite_sort_the_runs(sqlite_store):
    with running(sqlite_store):
        pass
    sorted_by = []

    def explain(row, sql, params):
        plan = db.execute(f"EXPLAIN QUERY PLAN {sql.replace('$', '?')}", params).fetchall()
        if "TEMP B-TREE" in str(plan):
            sorted_by.append(filter)
        return [0]

    session = SimpleNamespace(sql=SimpleNamespace(fetch=explain))
    with closing(apsw.Connection(sqlite_store)) as db:
        for values, after in product(product(*CHOICES.values()), [None, (1, "a", "job")]):
            filter = RunFilter(**dict(zip(CHOICES, values, strict=True)))
            matching_runs(session, filter, after, 10)
    assert sorted_by == []
