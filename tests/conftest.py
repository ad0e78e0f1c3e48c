import pytest


@pytest.fixture
def store(tmp_path):
    """The location of a new, empty store."""
    return str(tmp_path / "store.db")
