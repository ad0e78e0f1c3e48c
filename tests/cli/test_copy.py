"""`sagacity copy` moves a store between databases, and the application carries on from there."""

from contextlib import closing
from decimal import Decimal
from itertools import pairwise

import pytest
import typer
from typer.testing import CliRunner

from sagacity import SagaState, StoreUnavailable
from sagacity.cli.copy import copy
from sagacity.domains.bank import Account, Deposit, SendMoney
from sagacity.journal.maintenance import copy_store as copying
from sagacity.journal.maintenance.copy_store import copy_store
from sagacity.journal.opening import open_store
from sagacity.journal.records import CursorRow
from sagacity.journal.reports import Reports
from tests.inspection import shop
from tests.inspection.shop import Pad
from tests.journal.rows import append, events, follow, key_in, write

app = typer.Typer()
app.command()(copy)


def contents(location):
    with shop.open_shop(location, background=False) as runtime:
        return list(runtime.events()), runtime.dead_letters.list(), runtime.run("order").state


def test_an_application_goes_on_where_it_stopped_after_each_move(
    sqlite_store, new_postgres_store, tmp_path, monkeypatch
):
    monkeypatch.setattr("sagacity.journal.sql.PAGE_ROWS", 3)
    monkeypatch.setenv(shop.BROKEN, str(broken := tmp_path / "broken"))
    broken.touch()
    with shop.open_shop(sqlite_store) as runtime:
        shop.open_accounts(runtime, "ann", "bob")
        first = runtime.ref(Account, "ann").ask(Deposit(Decimal(1)), command_id="once")
        runtime.ref(Account, "ann").ask(SendMoney("bob", Decimal(10)))
        runtime.ref(Pad, "large").ask(shop.Write("x" * 500_000))
        runtime.ref(Pad, "later").ask(shop.Remind(3600))
        for _ in range(2):
            runtime.ref(Pad, "held").ask(shop.Reward("bob"))
        runtime.start(shop.purchase, shop.Order("ann"), id="order")
        runtime.drain(30)
    with shop.open_shop(sqlite_store, background=False) as runtime:
        runtime.ref(Account, "ann").ask(SendMoney("bob", Decimal(20)))
        runtime.ref(Account, "bob").tell(Deposit(Decimal(300)))
        runtime.ref(Pad, "due").ask(shop.Remind(0.001))
    broken.unlink()

    stores = [sqlite_store, new_postgres_store(), new_postgres_store(partitions=3)]
    stores.append(str(tmp_path / "back.db"))
    for source, target in pairwise(stores):
        result = CliRunner().invoke(app, [source, target], catch_exceptions=False)
        assert "Copied and verified" in result.output
        assert contents(target) == contents(source)

    for location in stores[1:]:
        with shop.open_shop(location) as runtime:
            assert runtime.dead_letters.replay() == 2
            runtime.drain(30)
            again = runtime.ref(Account, "ann").ask(Deposit(Decimal(1)), command_id="once")
            assert again.position == first.position
            balances = [runtime.ref(Account, name).state().balance for name in ("ann", "bob")]
            assert balances == [100 + 1 - 10 - 5 - 20, 100 + 10 + 20 + 300 + 2]
            assert runtime.run("order").state is SagaState.COMPLETED
            assert [runtime.ref(Pad, root).state().lines for root in ("due", "later")] == [1, 0]
        with closing(open_store(location)) as opened, opened.read() as session:
            assert [(row.name, row.total) for row in Reports(session).timer_counts(0)] == [
                ("pad", 1)
            ]


@pytest.fixture
def source(tmp_path):
    with closing(open_store(tmp_path / "source.db")) as source:
        append(source, "a", 0, 1)
        yield source


def keys_in(location):
    with closing(open_store(location)) as opened:
        return [event.key for event in follow(opened)[0]]


def test_a_target_that_holds_anything_is_refused(source, store):
    with closing(open_store(store)) as target:
        append(target, "theirs", 0)
    with pytest.raises(StoreUnavailable, match="is not empty"):
        copy_store(source.location, store)
    assert keys_in(store) == ["theirs"]


def test_a_missing_source_creates_no_target(tmp_path):
    with pytest.raises(StoreUnavailable, match="there is no store"):
        copy_store(str(tmp_path / "typo.db"), str(tmp_path / "target.db"))
    assert list(tmp_path.iterdir()) == []


def test_a_copy_that_reads_back_different_is_not_kept(source, postgres_store):
    with closing(open_store(postgres_store)) as target, target.transaction() as tx:
        tx.session.sql.run(
            "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS "
            "$$ BEGIN NEW.payload := 'spoilt'; RETURN NEW; END $$"
        )
        tx.session.sql.run(
            "CREATE TRIGGER spoil BEFORE INSERT ON stored_events "
            "FOR EACH ROW EXECUTE FUNCTION spoil()"
        )
    with pytest.raises(StoreUnavailable, match="stored_events read back are not those"):
        copy_store(source.location, postgres_store)
    assert keys_in(postgres_store) == []


def test_writes_during_a_copy_fail_a_move_and_are_left_out_of_a_live_copy(
    store, tmp_path, monkeypatch
):
    target, copy_table, written = str(tmp_path / "target.db"), copying._Copier.copy, []

    def write_then_copy(*arguments):
        written.append(append(source, f"k{len(written)}", 0))
        return copy_table(*arguments)

    monkeypatch.setattr(copying._Copier, "copy", write_then_copy)
    with closing(open_store(store)) as source:
        with pytest.raises(StoreUnavailable, match="stop every process"):
            copy_store(store, target)
        before = keys_in(store)
        with source.snapshot() as session, copying.copying_rows(session, target) as counts:
            assert counts["stored_events"] == len(before)
    assert keys_in(target) == before


def commit_out_of_order(store):
    """Commit an event of the stream `slow` after a later-numbered event of the stream `fast`.

    Return both keys, and a cursor that was read between the two commits.
    """
    slow, fast = key_in(store, 0), key_in(store, 1)
    append(store, fast, 0)
    with store.transaction([0]) as tx:
        tx.write(events(store, slow, 0))
        append(store, fast, 1)
        cursor = follow(store)[1]
    append(store, fast, 2)
    return slow, fast, cursor


def test_a_subscriber_that_overtook_a_slow_commit_misses_and_repeats_nothing(
    postgres_store, sqlite_store
):
    with closing(open_store(postgres_store)) as source:
        slow, fast, ahead = commit_out_of_order(source)
        cursors = {
            "ahead": ahead,
            "new": [0] * len(ahead),
            "done": follow(source)[1],
            "reset": None,
        }
        write(source, rows=[CursorRow(*each) for each in cursors.items()])
    copy_store(postgres_store, sqlite_store)
    with closing(open_store(sqlite_store)) as target, target.read() as session:
        left = {
            name: at and [(e.key, e.sequence) for e in follow(target, at)[0]]
            for name, at in session.cursors().items()
        }
    assert left == {
        "ahead": [(slow, 0), (fast, 2)],
        "new": [(fast, 0), (fast, 1), (slow, 0), (fast, 2)],
        "done": [],
        "reset": None,
    }


def test_cursors_that_no_single_order_fits_are_refused(postgres_store, sqlite_store):
    with closing(open_store(postgres_store)) as source:
        _, _, one = commit_out_of_order(source)
        write(source, rows=[CursorRow("one", one), CursorRow("other", [2, 1, *one[2:]])])
    with pytest.raises(StoreUnavailable, match="until they catch up"):
        copy_store(postgres_store, sqlite_store)
    assert keys_in(sqlite_store) == []
