import pytest

from tests.testing import office


@pytest.fixture(autouse=True)
def mended():
    yield
    office.broken.clear()
