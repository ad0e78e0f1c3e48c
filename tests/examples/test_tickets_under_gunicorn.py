"""The ticket shop as it is deployed: four gunicorn workers on one store."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import permutations
from pathlib import Path

import httpx
import pytest

from examples.tickets.checkout import COMPONENTS
from examples.tickets.shows import PRICE
from sagacity import Runtime, SagaState
from tests.logbook import eventually
from tests.observability.app import program

ROOT = Path(__file__).parents[2]
SECRET = "known to the gateway"
ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "PYTHONPATH": str(ROOT),
    "no_proxy": "*",
}


@contextmanager
def gunicorn(command, folder, settings):
    """Run a command that starts gunicorn, on a free port, and give its host and port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        options = f"--preload --keep-alive 120 --no-control-socket --bind fd://{listener.fileno()}"
        server = subprocess.Popen(
            ["bash", "-ec", command],
            cwd=folder,
            env=ENVIRONMENT | settings | {"GUNICORN_CMD_ARGS": options},
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    try:
        yield address
        server.terminate()
        assert server.wait(60) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture
def url(store, tmp_path):
    options = "--workers 4 --worker-class uvicorn_worker.UvicornWorker"
    settings = {"SAGACITY_STORE": store, "OUTBOX": str(tmp_path), "WEBHOOK_SECRET": SECRET}
    command = f"exec gunicorn tests.examples.labelled_shop:app {options}"
    with gunicorn(command, tmp_path, settings) as address:
        yield f"http://{address}"


@pytest.fixture
def workers(url):
    """One HTTP client for each gunicorn worker. A kept-alive connection ties it to that worker."""
    found = {}
    limits = httpx.Limits(keepalive_expiry=None)

    def connect():
        # With no TLS to verify, loading the certificates would only cost time.
        client = httpx.Client(
            base_url=url, limits=limits, timeout=60, trust_env=False, verify=False
        )
        worker = client.get("/shows/none/free-seats").raise_for_status().headers["worker"]
        if found.setdefault(worker, client) is client:
            clients.callback(client.close)
        else:
            client.close()

    def all_are_found():
        # One idle worker may take every connection, unless they come together.
        for attempt in [pool.submit(connect) for _ in range(8)]:
            attempt.result()
        return len(found) == 4

    with ExitStack() as clients, ThreadPoolExecutor(8) as pool:
        eventually(all_are_found, patience=60)
        yield list(found.values())
        for worker, client in found.items():
            assert client.get("/shows/none/free-seats").headers["worker"] == worker


def hold(worker, order, seat, show="gala", **options):
    booking = {"order": order, "customer": f"c-{order}", "show": show, "seat": seat}
    return worker.post("/holds", json={"booking": booking, **options})


def pay(worker, order, payment, cents=PRICE, secret=SECRET):
    notice = {"payment": payment, "order": order, "cents": cents}
    return worker.post("/webhooks/payment", json=notice, headers={"x-secret": secret}).status_code


def free_seats(worker, after, show="gala"):
    return (
        worker.get(f"/shows/{show}/free-seats", params={"after": after}).raise_for_status().json()
    )


def at_once(request, workers):
    with ThreadPoolExecutor(len(workers)) as pool:
        return list(pool.map(request, workers, range(len(workers))))


def test_four_workers_sell_each_seat_once_and_refund_the_rest(workers, store, tmp_path):
    a, b, c, d = workers

    # Every worker shows at once what any other has written.
    for seat, (writer, reader) in enumerate(permutations(workers, 2), start=1):
        position = hold(writer, f"look-{seat}", seat, "matinee").json()["position"]
        assert free_seats(reader, position, "matinee") == list(range(seat + 1, 41))

    # Four customers want one seat.
    answers = at_once(lambda worker, n: hold(worker, f"race-{n}", 1).status_code, workers)
    assert sorted(answers) == [200, 409, 409, 409]

    # The webhook comes to every worker, and so does a resent hold.
    assert len(set(at_once(lambda worker, _: hold(worker, "twice", 2).text, workers))) == 1
    assert at_once(lambda worker, _: pay(worker, "twice", "p-twice"), workers) == [204] * 4

    # The payment's webhook comes before the hold.
    assert pay(a, "early", "p-early") == 204
    assert hold(b, "early", 3).status_code == 200

    # No payment comes in time, so the seat is free again. A late payment does not buy the seat.
    position = hold(c, "late", 4, seconds=0.1).json()["position"]
    eventually(lambda: 4 in free_seats(d, position))
    assert hold(a, "next", 4).status_code == 200
    assert pay(b, "late", "p-late") == pay(c, "next", "p-next") == 204

    # A payment is too small, a webhook is forged, and two holds are invalid.
    position = hold(d, "short", 5).json()["position"]
    assert pay(a, "short", "p-short", cents=1) == 204
    assert pay(b, "short", "p-forged", secret="a guess") == 403
    assert hold(c, "twice", 6).status_code == hold(c, "x" * 600, 6).status_code == 409
    assert hold(d, "", 6).status_code == hold(d, "nul\0", 6).status_code == 409

    with Runtime(COMPONENTS, store=store, background=False) as observer:
        eventually(lambda: len(list(observer.runs(state=SagaState.COMPLETED))) == 5)
        assert len(list(observer.runs())) == 5
        assert not observer.dead_letters.list()
    assert sorted(file.read_text() for file in tmp_path.glob("mail/*")) == [
        "To c-early. Your ticket for gala: seat 3\n",
        "To c-next. Your ticket for gala: seat 4\n",
        "To c-twice. Your ticket for gala: seat 2\n",
    ]
    refunds = sorted(file.read_text() for file in tmp_path.glob("refunds/*"))
    assert refunds == ["Refunded p-late\n", "Refunded p-short\n"]
    assert [free_seats(worker, position) for worker in workers] == [list(range(6, 41))] * 4


def test_the_commands_of_the_readme_sell_a_ticket(tmp_path):
    program("curl")
    readme = (ROOT / "examples/tickets/README.md").read_text()
    serving, visiting = re.findall(r"^```sh\n(.*?)^```$", readme, re.M | re.S)
    serving = re.sub(r"^pip install .*", "", serving, flags=re.M)
    holding, looking, paying, reading, tracing = visiting.splitlines()

    # With `exec`, the signal to stop goes to gunicorn and not to the shell.
    with gunicorn(serving.replace("\ngunicorn ", "\nexec gunicorn "), tmp_path, {}) as address:

        def run(line):
            line = line.replace("localhost:8000", address)
            assert address in line or not line.startswith("curl"), "it must ask this server"
            return subprocess.check_output(
                ["bash", "-ec", line], cwd=tmp_path, env=ENVIRONMENT, text=True
            )

        assert json.loads(run(holding)) == {"position": 1}
        assert json.loads(run(looking)) == [seat for seat in range(1, 41) if seat != 7]
        assert run(paying) == ""
        eventually(lambda: any(file.read_text() for file in tmp_path.glob("outbox/mail/*")))
        assert run(reading) == "To c1. Your ticket for gala: seat 7\n"
        assert "event Sold show/gala" in run(tracing)
