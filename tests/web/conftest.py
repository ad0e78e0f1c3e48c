"""Fixtures for the console's tests: an application, a console for its store, and clients."""

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from sagacity import Retry, Runtime
from sagacity.domains import bank, checkout
from sagacity.web import Token, create_app
from tests.observability.app import program
from tests.web.browsing import faults_of
from tests.web.stories import TOKEN, Printer, Receipts, tell_stories

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP console.test 127.0.0.1",
]
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}


@pytest.fixture(scope="module")
def browser():
    """A browser for one module. Playwright keeps an event loop running, which other tests' own
    loops could not run beside."""
    expect.set_options(timeout=10_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program("chromium-headless-shell"), args=QUIET
        )


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=LAPTOP, ignore_https_errors=True) as context:
        faults = faults_of(page := context.new_page())
        yield page
    assert faults == []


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
    """A runtime with none of the application's code, as `sagacity serve` opens the store."""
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
