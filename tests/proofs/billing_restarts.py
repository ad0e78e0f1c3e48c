"""The billing example under three servers, restarted under load: `make proof-restarts`."""

import itertools
import os
import re
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psycopg
import pytest

from sagacity import Runtime
from tests.integrations.conftest import new_database
from tests.logbook import PATIENCE, eventually
from tests.postgres_server import free_port

RESTARTS, CLIENTS, CUSTOMERS_BETWEEN_RESTARTS = 3, 6, 60
PRICE = 10_00

SETTINGS = """
import logging
from examples.billing.settings import *

logging.basicConfig(level="ERROR")  # With DEBUG off, Django prints no traceback by itself.
"""

SERVERS = {
    # The command, and what it logs each time a new serving process is up.
    "runserver": ("django runserver 127.0.0.1:{}", "Quit the server", 1),
    "gunicorn": (
        "gunicorn examples.billing.wsgi --preload --no-control-socket --workers 3 --threads 4 "
        "--bind 127.0.0.1:{}",
        "Booting worker",
        3,
    ),
    "uvicorn": (
        "uvicorn examples.billing.asgi:application --workers 2 --no-access-log --port {}",
        "startup complete",
        2,
    ),
}


class Customers:
    """Signs customers up, reads each back at once, and now and then bills them all."""

    def __init__(self, client):
        self._client, self._numbers = client, itertools.count()
        self.emails, self.counts, self.stop = [], Counter(), threading.Event()

    def request(self, method, path, **form):
        """Send a request again if a restart refuses, drops or fails it."""

        def send():
            self.counts["requests"] += 1
            try:
                answer = self._client.request(method, path, data=form or None)
            except httpx.TransportError:
                self.counts["resent"] += 1
                return None
            self.counts["server errors"] += answer.is_server_error
            return None if answer.is_server_error else answer

        return eventually(send)

    def keep_busy(self):
        while not self.stop.is_set():
            email = f"{(number := next(self._numbers))}@example.org"
            answer = self.request("POST", "/customers", email=email, card="visa", plan="small")
            assert answer.status_code in (200, 409), answer.text  # 409: a resent sign-up.
            self.emails.append(email)
            if id := answer.json().get("id"):
                shown = self.request("GET", f"/customers/{id}").json()
                self.counts["rows read"] += 1
                self.counts["wrong rows"] += shown.get("email") != email
            if number % 25 == 0:
                self.request("POST", "/invoicing")


@contextmanager
def serving(command, folder, environment):
    with open(folder / "log", "w") as log:
        options = {"cwd": folder, "env": environment, "stdout": log, "stderr": log}
        server = subprocess.Popen(
            [sys.executable, "-m", *command.split()], start_new_session=True, **options
        )
    try:
        yield server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.mark.timeout(300)
@pytest.mark.parametrize("name", SERVERS)
def test_a_graceful_restart_mixes_up_no_row_and_undoes_no_run(name, postgres_server, tmp_path):
    command, is_up, processes = SERVERS[name]
    url = new_database(postgres_server).replace("+psycopg", "")
    store, port = postgres_server.store(), free_port()
    (settings := tmp_path / "deployed.py").write_text(SETTINGS)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])]),
        "PYTHONUNBUFFERED": "1",
        "DJANGO_SETTINGS_MODULE": "deployed",
        "BILLING_DATABASE": re.search(r"app_\w+", url)[0],
        "PGHOST": postgres_server.host,
        "PGUSER": postgres_server.user,
        "SAGACITY_STORE": store,
    }
    subprocess.run([sys.executable, "-m", "django", "migrate", "-v0"], env=environment, check=True)

    def starts():
        return (tmp_path / "log").read_text().count(is_up) // processes

    with (
        serving(command.format(port), tmp_path, environment) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=PATIENCE
        ) as client,
        psycopg.connect(url, autocommit=True) as database,
    ):
        eventually(starts)
        customers = Customers(client)
        with ThreadPoolExecutor(CLIENTS) as pool:
            loads = [pool.submit(customers.keep_busy) for _ in range(CLIENTS)]
            try:
                for restart in range(RESTARTS + 1):
                    enough = len(customers.emails) + CUSTOMERS_BETWEEN_RESTARTS
                    eventually(lambda enough=enough: len(customers.emails) >= enough)
                    if restart < RESTARTS:
                        if name == "runserver":
                            settings.touch()
                        else:
                            server.send_signal(signal.SIGHUP)
                        eventually(lambda restart=restart: starts() > restart + 1)
            finally:
                customers.stop.set()
            for load in loads:
                load.result()

        with Runtime([], store=store, background=False) as observer:
            total = len(customers.emails)
            eventually(lambda: len([*observer.events(type="Subscribed")]) == total)
            customers.request("POST", "/invoicing")
            for paid in range(0, total + 50, 50):  # The gateway takes only 20 charges a second.
                due = min(paid, total) * PRICE
                eventually(lambda due=due: sum(client.get("/revenue").json().values()) >= due)
            eventually(lambda: all(run.state.is_terminal for run in observer.runs()))
            runs = Counter(run.state.value for run in observer.runs())
            starts_of_steps = [event.data for event in observer.events(type="StepStarted")]
            letters = observer.dead_letters.list()
        revenue = sum(client.get("/revenue").json().values())
        calls = database.execute("SELECT kind, party FROM billing_outsidecall").fetchall()
        rows = database.execute("SELECT id::text, email FROM billing_customer").fetchall()

    repeats = sum(each["attempt"] > 1 for each in starts_of_steps)
    print(f"{name}: {starts() - 1} restarts, {total} customers, {dict(customers.counts)},")
    print(f"runs {dict(runs)}, {repeats} repeated attempts, revenue {revenue}")
    # Unlike the other servers, `runserver` goes on taking requests while its process exits.
    failures = (tmp_path / "log").read_text().split("ERROR:django.request:")[1:]
    assert [each for each in failures if not re.search("the runtime (is )?closed", each)] == []
    assert customers.counts["server errors"] <= (len(failures) if name == "runserver" else 0)
    assert customers.counts["wrong rows"] == 0
    assert sorted(email for _, email in rows) == sorted(customers.emails)
    assert sorted(calls) == sorted(("charge", id) for id, _ in rows)
    assert (revenue, [*runs], letters) == (total * PRICE, ["completed"], [])
