"""A fixture that resets the faults of `office.py` between tests."""

import pytest

from tests.testing import office


@pytest.fixture(autouse=True)
def mended():
    yield
    office.broken.clear()
