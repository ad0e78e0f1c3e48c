"""`sagacity demo` tells all of its stories, with or without the `poker` extra."""

import re
import subprocess
import sys
from decimal import Decimal

import pytest
import typer
from typer.testing import CliRunner

from sagacity import Runtime
from sagacity.cli.demo import demo
from sagacity.domains.bank import Account

STORY = [
    "Alice $200.00, Bob $50.00",
    "Alice $125.00, Bob $125.00",
    "refused: insufficient funds",
    "Refunded",
    "Alice $125.00, Bob $125.00",
    "dead letter: Withdrawn for demo-statements, after 3 attempts",
    "replayed 1, 0 left",
    "withdrew $9.99",
    "is COMPLETED",
    "ship failed > charge undone > reserve undone",
    "$30.00 refunded",
    "undoing charge failed > reserve undone",
    "is COMPENSATION_FAILED",
    "$30.00 charged",
    "is FAILED",
    "$30.00 refunded",
    "9 teapots in stock",
    "waits for Approved | Declined",
    "is killed",
    "is COMPLETED",
    "Emil is paid $5,000.00",
    "$8,000.00 is left in the account",
]


def assert_tells(output, *more):
    assert re.search(".*".join(map(re.escape, [*STORY, *more])), output, re.S), output


def test_the_demo_tells_its_stories_twice_on_a_store_that_it_keeps(sqlite_store):
    pytest.importorskip("pokerkit")
    app = typer.Typer()
    app.command()(demo)
    for _ in range(2):
        result = CliRunner().invoke(app, ["--store", sqlite_store], catch_exceptions=False)
        assert result.exit_code == 0
        assert_tells(result.output, "brought 410 chips and leave with 410")
    with Runtime([Account], store=sqlite_store, create=False) as runtime:
        for root in ("alice", "alice-2"):
            assert runtime.ref(Account, root).state().balance == Decimal(125)
        assert runtime.dead_letters.list() == []


WITHOUT_POKER = """
import sys
sys.modules["pokerkit"] = None
from sagacity.cli.demo import demo
demo()
"""


def test_without_the_poker_extra_it_says_what_to_install_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = subprocess.run([sys.executable, "-c", WITHOUT_POKER], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert_tells(result.stdout, "[poker]")
    assert list(tmp_path.iterdir()) == []
