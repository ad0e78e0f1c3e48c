import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.logbook import eventually
from tests.postgres_server import free_port

COMMAND = [sys.executable, "-m", "examples.billing"]


@pytest.fixture
def manage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)

    def manage(*arguments):
        done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return manage


def test_it_holds_in_the_simulation(manage):
    assert "Ran 3 tests" in manage("test", "tests.examples.billing_cases")


@contextmanager
def server():
    """It ends by SIGKILL."""
    port = free_port()
    with (
        subprocess.Popen([*COMMAND, str(port)]) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):

        def is_up():
            assert process.poll() is None
            with suppress(httpx.ConnectError):
                return client.get("/revenue")

        try:
            eventually(is_up)
            yield client
        finally:
            process.kill()


def test_it_starts_with_one_command_and_goes_on_after_a_kill(manage):
    form = {"email": "ann@example.org", "card": "visa", "plan": "large", "partner": "blog"}
    with server() as client:
        ann = client.post("/customers", data=form).json()["id"]
        assert client.post("/customers", data=form).status_code == 409
        assert client.post("/customers", data=form | {"plan": "free"}).status_code == 400
        eventually(lambda: client.get(f"/customers/{ann}").json()["is_active"])
        client.post("/invoicing")
        eventually(lambda: [*client.get("/revenue").json().values()] == [900_00])
        eventually(lambda: "Adjusted" in manage("sagacity", "events", "--domain=partner"))
        client.post("/payouts/first", data={"partner": "blog", "cents": 180_00})
    with server() as client:
        client.post("/payouts/first/decision", data={"approve": "true"})
        erasure = client.post(f"/customers/{ann}/erasure").json()["run"]
        for run in ("first", erasure):
            with suppress(AssertionError):
                eventually(lambda id=run: client.get(f"/runs/{id}").json()["state"] == "completed")
            state = client.get(f"/runs/{run}").json()["state"]
            assert state == "completed", manage("sagacity", "runs", "show", run)
        assert client.get(f"/customers/{ann}").status_code == 404
    assert "subscription" not in manage("sagacity", "find", "ann@example.org")
    assert "No changes" in manage("makemigrations", "--check", "--dry-run", "billing")
