"""Fixtures that open the shop, break it and inspect it."""

import pytest

from sagacity import Runtime
from sagacity.inspection import Inspector
from tests.inspection.shop import BROKEN, open_accounts, open_shop


@pytest.fixture
def shop(store):
    with open_shop(store) as runtime:
        open_accounts(runtime, "alice", "bob")
        yield runtime


@pytest.fixture
def fault(tmp_path, monkeypatch):
    """A file that breaks the shop, in any process, until it is removed."""
    path = tmp_path / "broken"
    path.touch()
    monkeypatch.setenv(BROKEN, str(path))
    return path


@pytest.fixture
def inspector(shop, store):
    with Runtime([], store=store, background=False, create=False) as runtime:
        yield Inspector(runtime)
