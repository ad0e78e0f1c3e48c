"""A command's outcome is found again, whether it is in its own row or in its first event's."""

from contextlib import closing

import pytest

from sagacity import CommandIdConflict
from sagacity.journal.maintenance.copy_store import copy_store
from sagacity.journal.opening import open_store
from tests.logbook import Write, logbook, running

Log = logbook()


def ids(runtime):
    """List the ways to give or omit a command id and a correlation id, as options of `ask`."""
    made = runtime.ref(Log, "other").ask(Write("x")).command_id
    return [
        {},
        {"command_id": "given"},
        {"correlation_id": "story"},
        {"command_id": "both", "correlation_id": "both"},
        {"command_id": made},
        {"command_id": made, "correlation_id": made},
    ]


def test_a_resend_gets_the_first_answer_also_from_a_copy(store, tmp_path):
    with running(store, Log) as runtime:
        sent = enumerate(ids(runtime))
        receipts = [runtime.ref(Log, str(n)).ask(Write("x" * 9_000), **each) for n, each in sent]
    copy_store(str(store), copied := str(tmp_path / "copied.db"))

    for location in (store, copied):
        with running(location, Log) as runtime:
            for root, first in enumerate(receipts):
                ref = runtime.ref(Log, str(root))
                again = ref.ask(Write("x" * 9_000), command_id=first.command_id)
                assert (again.correlation_id, again.next_sequence) == (first.correlation_id, 1)
                assert [each.data for each in again.events] == [first.events[0].data]
                with pytest.raises(CommandIdConflict):
                    ref.ask(Write("y"), command_id=first.command_id)
            assert len(list(runtime.events())) == len(receipts) + 1


def test_an_accepted_command_has_a_row_only_if_it_was_given_one_id_as_both(store):
    with running(store, Log) as runtime:
        for root, each in enumerate(ids(runtime)):
            runtime.ref(Log, str(root)).ask(Write("x"), **each)

    with closing(open_store(store)) as opened, opened.read() as session:
        assert sorted(session.sql.fetch(str, "SELECT key FROM outcomes")) == ["3", "5"]


def test_finding_a_command_reads_neither_its_stream_nor_its_correlation(tmp_path):
    with running(path := tmp_path / "store.db", Log) as runtime:
        first = (ref := runtime.ref(Log, "a")).ask(Write("x")).command_id
        asked = [ref.ask(Write("x"), block=False, correlation_id=first) for _ in range(900)]
        names = [(id, "log", "a") for id in (first, asked[-1].get().command_id, "none")]
        names.append((first, "log", "b"))

    with closing(open_store(path)) as opened, opened.read() as session:
        steps = []
        session.sql.driver.set_progress_handler(lambda: bool(steps.append(1)), 100)
        assert len(session.outcomes(names)) == 2
        assert len(steps) < 10


@pytest.mark.parametrize("roots", ["ab", "aba", "abcdefghi"])
def test_a_group_is_found_again_by_its_generated_id(store, tmp_path, roots):
    def send(runtime, roots, **options):
        return runtime.ask_all([(runtime.ref(Log, root), Write("x")) for root in roots], **options)

    with running(store, Log) as runtime:
        first = send(runtime, roots)
    with closing(open_store(store)) as opened, opened.read() as session:
        assert session.sql.fetch(str, "SELECT key FROM outcomes") == []
    copy_store(str(store), copied := str(tmp_path / "copied.db"))

    for location in (store, copied):
        with running(location, Log) as runtime:
            id = first[0].command_id
            assert send(runtime, roots, command_id=id) == first
            assert runtime.ref(Log, "b").ask(Write("x"), command_id=id) == first[1]
            with pytest.raises(CommandIdConflict):
                send(runtime, "bz", command_id=id)
            assert len(list(runtime.events())) == len(roots)


def test_finding_a_groups_commands_does_not_read_the_rest_of_its_correlation(tmp_path):
    with running(path := tmp_path / "store.db", Log) as runtime:
        refs = [runtime.ref(Log, root) for root in "ab"]
        id = runtime.ask_all([(ref, Write("x")) for ref in refs])[0].command_id
        for asked in [refs[0].ask(Write("x"), block=False, correlation_id=id) for _ in range(900)]:
            asked.get()

    with closing(open_store(path)) as opened, opened.read() as session:
        steps = []
        session.sql.driver.set_progress_handler(lambda: bool(steps.append(1)), 100)
        assert len(session.outcomes([(id, "log", root) for root in "ab"])) == 2
        assert len(steps) < 10


def test_an_id_that_was_read_from_a_future_is_looked_up_like_any_other(store):
    with running(store, Log) as slow, running(store, Log) as quick:
        with slow._host._dispatching:
            asked = slow.ref(Log, "a").ask(Write("x"), block=False)
            first = quick.ref(Log, "a").ask(Write("x"), command_id=asked.command_id)
        assert asked.get() == first
        assert len(list(quick.events())) == 1
