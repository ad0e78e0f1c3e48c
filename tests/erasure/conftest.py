"""The command line's fixtures, for the erasure tests."""

import pytest

from tests.cli.conftest import new_shell, sagacity  # noqa: F401

on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)
