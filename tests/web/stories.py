"""Data for the console's tests, and a way to run the real command."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal

import uvicorn

from sagacity import BY_ROOT, Projector, handles
from sagacity.domains.bank import Account, AccountOpened, OpenAccount, SendMoney
from sagacity.domains.checkout import UNDELIVERABLE, Inventory, Order, Restock, checkout

TOKEN = "a-token-for-the-tests"
MARKUP = "\"'><script>document.title='run'</script>&x=/../{{7*7}}#"


class Printer:
    """A service that is jammed until a test mends it."""

    def __init__(self):
        self.is_jammed = True
        self.printed = []


class Receipts(Projector, name="receipts", sources=[Account], key=BY_ROOT):
    """A projector that prints each new account's owner, and fails while the printer is jammed."""

    @handles
    def welcome(self, event: AccountOpened) -> None:
        printer = self.resolve(Printer)
        if printer.is_jammed:
            raise OSError(f"jammed on {event.owner}")
        printer.printed.append(event.owner)


def open_account(runtime, root, owner, correlation_id=None):
    runtime.ref(Account, root).ask(OpenAccount(owner, Decimal(50)), correlation_id=correlation_id)
    runtime.drain(30)


def tell_stories(runtime):
    """A refunded transfer, an order that is undone, and markup wherever text can go."""
    open_account(runtime, "alice", "Alice", "visit")
    runtime.ref(Account, "alice").ask(SendMoney("nobody", Decimal(5)), correlation_id="visit")
    open_account(runtime, MARKUP, MARKUP + "\u202e", MARKUP)
    runtime.ref(Inventory, "teapot").ask(Restock(5))
    order = Order("teapot", 1, Decimal(30), "tok_visa", UNDELIVERABLE, "a@example.com")
    runtime.start(checkout, order, id="order-1", correlation_id="order").result(30)
    runtime.start(checkout, replace(order, address=MARKUP), id=MARKUP).result(30)
    runtime.drain(30)


def command(store, *options):
    main = "from sagacity.cli import main; main()"
    return [sys.executable, "-c", main, "serve", "--store", store, "--port", "0", *options]


@contextmanager
def serving(store, *options, **environment):
    """Run `sagacity serve`, and yield a function that reads the next address that it prints.

    The process must stop cleanly on SIGTERM when the block ends.
    """
    inherited = {name: value for name, value in os.environ.items() if name != "SAGACITY_TOKEN"}
    with subprocess.Popen(
        command(store, *options), stdout=subprocess.PIPE, text=True, env=inherited | environment
    ) as process:
        try:
            yield lambda: process.stdout.readline().split()[-1]
        finally:
            process.terminate()
        assert process.wait(30) == 0


@contextmanager
def hosting(app):
    """Serve an app from a thread of this process, and yield its URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
