"""`sagacity backup` writes a consistent copy, and overwrites nothing."""

import threading
from decimal import Decimal

from sagacity.domains.bank import Account, SendMoney
from tests.cli.conftest import on_sqlite
from tests.inspection.shop import open_shop


def test_a_backup_taken_during_transfers_holds_all_the_money(sagacity, shop, tmp_path):
    stop, busy = threading.Event(), threading.Event()

    def transfer():
        while not stop.is_set():
            for sender, receiver in [("alice", "bob"), ("bob", "alice")]:
                shop.ref(Account, sender).ask(SendMoney(receiver, Decimal("0.01")))
            busy.set()

    sender = threading.Thread(target=transfer)
    sender.start()
    folder = tmp_path / "backups"
    folder.mkdir()
    try:
        assert busy.wait(30)
        for name in "ab":
            sagacity("backup", folder / name)
    finally:
        stop.set()
        sender.join()
    files = sorted(folder.iterdir())
    assert [(file.name, file.stat().st_mode & 0o777) for file in files] == [
        ("a", 0o600),
        ("b", 0o600),
    ]
    for file in files:
        sagacity("verify", "--store", file, "--app=tests.inspection.shop:COMPONENTS")
        with open_shop(file) as restored:
            restored.drain(10)
            states = [restored.ref(Account, name).state() for name in ("alice", "bob")]
        assert sum(state.balance for state in states) == 200
        assert all(state.next_sequence > 1 for state in states)


@on_sqlite
def test_a_backup_overwrites_nothing_and_names_what_is_in_its_way(sagacity, shop, store, tmp_path):
    assert "exists" in sagacity("backup", store, status=1).stderr
    (tmp_path / "old.db-wal").touch()
    assert "old.db-wal exists" in sagacity("backup", tmp_path / "old.db", status=1).stderr
    assert "cannot write" in sagacity("backup", tmp_path / "no" / "x.db", status=1).stderr
    assert len(sagacity.json("events")) == 2
