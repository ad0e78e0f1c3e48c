import pytest
from starlette.testclient import TestClient

from sagacity import Retry, Runtime
from sagacity.domains import bank, checkout
from sagacity.web import Token, create_app
from tests.web.stories import TOKEN, Printer, Receipts, tell_stories


@pytest.fixture
def printer():
    return Printer()


@pytest.fixture
def runtime(store, printer):
    """The application, with nothing stored yet."""
    components = [*bank.COMPONENTS, *checkout.COMPONENTS, Receipts]
    services = {**checkout.example_services(), Printer: printer}
    with Runtime(components, store=store, services=services, retry=Retry(1)) as runtime:
        yield runtime


@pytest.fixture
def stories(runtime):
    tell_stories(runtime)


@pytest.fixture
def reader(store, runtime):
    """As `sagacity serve` opens the store: with none of the application's code."""
    with Runtime([], store=store, background=False, create=False) as reader:
        yield reader


@pytest.fixture
def stranger(reader):
    with TestClient(create_app(reader, authorize=Token(TOKEN)), "http://localhost:8642") as client:
        yield client


@pytest.fixture
def client(stranger):
    stranger.headers["Authorization"] = f"Bearer {TOKEN}"
    return stranger
