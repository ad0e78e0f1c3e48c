"""The command line groups dead letters by cause, and lists what runs are waiting for."""

from tests.logbook import PATIENCE, answers, eventually
from tests.web.shop import Parcel, Ship, order, shop


def test_letters_are_grouped_by_cause_and_judged_by_group(store, sagacity):
    with shop(store) as runtime:
        answers([runtime.ref(Parcel, f"p-{n}").tell(Ship(n), block=False) for n in range(10)])
        runtime.drain(PATIENCE)

    groups = sagacity.json("dlq", "groups")
    assert sorted((each["count"], each["error_type"]) for each in groups) == [
        (2, "KeyError"),
        (2, "TimeoutError"),
        (6, "TimeoutError"),
    ]
    assert groups[0]["place"] in sagacity("dlq", "groups").output
    assert len(sagacity.json("dlq", "list", "--group", groups[0]["id"])) == 6
    discarded = sagacity("dlq", "discard", "--group", groups[0]["id"], "--yes")
    assert "The command is refused" in discarded.output
    assert sagacity.json("dlq", "groups") == groups[1:]


def test_waiting_runs_are_listed_with_what_they_wait_for(store, sagacity):
    with shop(store) as runtime:
        runtime.start(order, "tea", id="done").result(PATIENCE)
        stuck = runtime.start(order, "stuck", id="stuck")
        eventually(lambda: [wait.kind for wait in stuck.waits()] == ["retry"])

    _, row = sagacity("runs", "list", "--waiting").output.splitlines()
    assert row.split()[:5] == ["stuck", "order", "running", "retry", "charge"]


def test_a_letter_its_group_and_its_run_say_whose_step_failed(store, sagacity):
    with shop(store) as runtime:
        runtime.start(order, "fragile", id="vase").result(PATIENCE)
        [letter] = runtime.dead_letters.list()

    assert "undoing reserve  Rejected" in sagacity("dlq", "groups").output
    shown = sagacity("dlq", "show", letter.id).output
    assert all(each in shown for each in ("what=fragile", '"reserved fragile"'))
    assert sagacity("runs", "show", "vase").output.count("what=fragile") == 2
