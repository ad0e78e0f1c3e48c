"""The agent example, served by its one command and used over HTTP and in a browser."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import httpx
import pytest
from playwright.sync_api import expect

from tests.logbook import eventually
from tests.web.conftest import browser, page  # noqa: F401

ROOT = Path(__file__).parents[2]


class Server:
    """`python -m examples.agent` in a folder, with a client for it."""

    def __init__(self, folder, port, client):
        self.folder, self.port, self.client = folder, port, client

    def launch(self):
        command = [sys.executable, "-m", "examples.agent", "--port", str(self.port)]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        self.process = subprocess.Popen(command, cwd=self.folder, env=environment)
        eventually(self._is_up, patience=60)

    def _is_up(self):
        assert self.process.poll() is None, "the server has exited"
        with suppress(httpx.TransportError):
            return self.client.get("/").is_success

    def kill(self):
        self.process.kill()
        self.process.wait()

    def start(self, prompt, tenant=None, **options):
        job = Job(self.client, f"/jobs/{uuid4()}")
        task = {"tenant": tenant or uuid4().hex, "prompt": prompt, **options}
        assert self.client.put(job.path, json=task).status_code == 202
        return job

    def reports_on(self, prompt):
        files = self.folder.glob("agent-site/*")
        return sum(file.read_text() == f"A report on {prompt}\n" for file in files)


class Job:
    """A client's view of one job. Each read resumes the stream, as a browser does."""

    def __init__(self, client, path):
        self.client, self.path = client, path
        self.items, self.last_event_id = [], "0"

    def read_until(self, kind):
        """Return the value of the next item of a kind, or with "end" the job's last status."""
        headers = {"Last-Event-ID": self.last_event_id}
        with self.client.stream("GET", f"{self.path}/events", headers=headers) as response:
            event = {}
            for line in response.raise_for_status().iter_lines():
                name, _, value = line.partition(": ")
                event[name] = value
                if name != "data":
                    continue
                data = json.loads(value)
                if event.get("event") == "end":
                    assert kind == "end", data
                    return data
                self.items.append(data | {"position": int(event["id"])})
                self.last_event_id = event["id"]
                if data["value"]["kind"] == kind:
                    return data["value"]
        pytest.fail("the stream broke off")

    def decide(self, request, approved):
        decision = {"request": request, "approved": approved}
        return self.client.post(f"{self.path}/decisions", json=decision)

    def cancel(self):
        assert self.client.post(f"{self.path}/cancel").status_code == 202

    def state(self):
        return self.client.get(self.path).json()["state"]

    def kinds(self):
        return [item["value"]["kind"] for item in self.items]


@contextmanager
def reserved_port():
    """Keep a port through restarts. The server can share it, as this socket does not listen."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with reserved_port() as port:
        url = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=url, timeout=30, trust_env=False, verify=False) as client:
            server = Server(tmp_path_factory.mktemp("agent"), port, client)
            try:
                server.launch()
                yield server
            finally:
                server.kill()


def test_the_workflow_is_under_60_lines():
    assert len((ROOT / "examples/agent/workflow.py").read_text().splitlines()) < 60


def test_a_risky_tool_waits_for_its_own_approval_which_counts_once(server):
    job = server.start("tea")
    request = job.read_until("approval")["request"]
    assert job.decide("another-request", True).status_code == 409
    assert server.reports_on("tea") == 0

    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(job.decide, [request] * 2, [True] * 2))
    assert job.decide(request, False).status_code == 409
    assert job.read_until("end")["answer"] == "I have finished. The report is published."
    replies.append(job.decide(request, True))
    assert [reply.json() for reply in replies] == [{"request": request, "approved": True}] * 3
    assert server.reports_on("tea") == 1
    assert job.kinds().count("tool") == 2  # One search, and one report.


def test_a_refused_tool_does_not_run_and_the_model_is_told(server):
    job = server.start("coffee")
    job.decide(job.read_until("approval")["request"], False).raise_for_status()
    assert job.read_until("end")["answer"] == "I have finished. The user refused."
    assert server.reports_on("coffee") == 0


def test_a_risky_tool_is_undone_when_the_job_fails(server):
    job = server.start("fail")
    job.decide(job.read_until("approval")["request"], True).raise_for_status()
    end = job.read_until("end")
    assert (end["state"], end["error"]) == ("failed", "the model will not go on")
    assert job.kinds()[-2:] == ["tool", "undo"]
    assert server.reports_on("fail") == 0


def test_a_cancel_stops_the_model_in_mid_reply(server):
    job = server.start("a " * 1000)
    job.read_until("token")
    job.cancel()
    assert job.read_until("end") == {"state": "failed", "answer": None, "error": "cancelled"}
    assert len(job.items) < 1000


def test_a_tenants_third_job_waits_for_a_place_and_delays_no_other_tenant(server):
    first, second, third = (server.start("cocoa", "busy") for _ in range(3))
    for job in (first, second, server.start("cocoa", "quiet")):
        job.read_until("approval")
    assert third.state() == "pending"
    first.cancel()
    third.read_until("token")


def test_a_job_that_no_one_approves_ends_at_its_deadline(server):
    end = server.start("mate", seconds=1).read_until("end")
    assert (end["state"], end["error"]) == ("failed", "cancelled at its deadline")


def test_a_repeated_start_is_one_job_and_wrong_requests_are_refused(server):
    client, job = server.client, server.start("chai", "twice")
    assert client.put(job.path, json={"tenant": "twice", "prompt": "chai"}).status_code == 202
    assert client.put(job.path, json={"tenant": "twice", "prompt": "other"}).status_code == 409
    assert client.put(job.path, json={"tenant": "", "prompt": "chai"}).status_code == 422
    half_a_character = r'{"tenant": "twice", "prompt": "\ud800"}'
    as_json = {"Content-Type": "application/json"}
    assert client.put(job.path, content=half_a_character, headers=as_json).status_code == 422
    assert client.get(f"{job.path}/events", headers={"Last-Event-ID": "-1"}).status_code == 422
    assert client.get(job.path, headers={"Host": "other.test"}).status_code == 400
    for path in (f"/jobs/{uuid4()}", "/jobs/nonsense"):
        assert client.get(path).status_code == client.get(f"{path}/events").status_code == 404
        assert client.post(f"{path}/cancel").status_code == 404
        assert Job(client, path).decide("request", True).status_code == 404


def test_jobs_and_their_streams_go_on_after_a_kill(server):
    waiting = server.start("sencha")
    request = waiting.read_until("approval")["request"]
    prompt = "word " * 40
    thinking = server.start(prompt)
    thinking.read_until("token")

    server.kill()
    server.launch()

    waiting.decide(request, True).raise_for_status()
    assert waiting.read_until("end")["state"] == "completed"
    assert server.reports_on("sencha") == 1
    thinking.read_until("tool")
    items = thinking.items
    assert [item["position"] for item in items] == list(range(1, len(items) + 1))
    last_attempt = max(item["attempt"] for item in items)
    assert last_attempt > 1
    retried = [item["value"]["text"] for item in items if item["attempt"] == last_attempt]
    assert "".join(retried) == f"I will look up {prompt}"


def test_the_page_shows_each_token_once_through_a_retry_a_reload_and_a_kill(server, page):  # noqa: F811
    prompt = "flaky <b>tea</b>"
    lines = [
        f"I will look up {prompt}",
        "The search found three sources.",
        "That is enough for a report, which I would like to publish.",
        f"May the agent do this? publish: A report on {prompt}",
    ]
    log, status = page.locator("#log p"), page.get_by_role("status")
    approve = page.get_by_role("button", name="Approve")
    page.goto(str(server.client.base_url))
    page.get_by_label("Prompt").fill(prompt)
    page.get_by_role("button", name="Start").click()
    expect(log).to_have_text(lines)
    page.reload()
    expect(log).to_have_text(lines)

    server.kill()
    expect(status).to_have_text("Reconnecting")
    server.launch()
    approve.click()
    expect(status).to_have_text("Completed")
    published = "The report is published."
    expect(log).to_have_text([*lines, published, f"I have finished. {published}"])
    expect(approve).to_be_hidden()

    page.goto(f"{server.client.base_url}?job=unknown")
    expect(status).to_have_text("There is no such job")
