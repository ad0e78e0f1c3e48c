"""A small application that can refuse, fail and be slow on request."""

import os
import shutil
import threading
import time
from dataclasses import dataclass

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from sagacity import (
    Aggregate,
    Config,
    Projector,
    Rejected,
    Rejection,
    Retry,
    Runtime,
    Saga,
    Send,
    StepContext,
    applies,
    handles,
    rejected,
    step,
    workflow,
)
from sagacity.config import LoggingConfig, MetricsConfig, ObservabilityConfig, TracingConfig

ON_SQLITE_ONLY = pytest.mark.parametrize("store", ["sqlite"], indirect=True)
"""Marks a test that does not depend on the kind of store, so that it runs only on SQLite."""
SECRET = "4111-1111-1111-1111"
slow_replay = threading.Event()


@dataclass(frozen=True)
class Note:
    text: str = SECRET


@dataclass(frozen=True)
class Refuse:
    code: str = "no"
    reason: str = "Not player's turn"


@dataclass(frozen=True)
class Break:
    text: str = SECRET


@dataclass(frozen=True)
class Pass:
    to: str
    refused: bool = False


@dataclass(frozen=True)
class Noted:
    text: str


@dataclass(frozen=True)
class Passed:
    to: str
    refused: bool


class Hand(Aggregate, domain="hand"):
    """An aggregate with a command for each outcome that the tests observe."""

    notes: int = 0

    @handles
    def note(self, command: Note) -> Noted:
        return Noted(command.text)

    @handles
    def refuse(self, command: Refuse) -> None:
        raise Rejected(command.reason, code=command.code)

    @handles
    def fail(self, command: Break) -> None:
        raise ValueError(command.text)

    @handles
    def pass_on(self, command: Pass) -> Passed:
        return Passed(command.to, command.refused)

    @rejected
    def take_back(self, rejection: Rejection[Refuse]) -> Noted:
        return Noted("taken back")

    @applies
    def count(self, event: Noted | Passed) -> None:
        self.notes += 1
        if slow_replay.is_set():
            slow_replay.clear()
            time.sleep(1.01)


class Relay(Saga, name="relay", source=Hand):
    """A saga that sends a command to another hand, which accepts or refuses it."""

    @handles
    def relay(self, event: Passed) -> Send:
        return Send(Hand, event.to, Refuse() if event.refused else Note())


class Tally(Projector, name="tally", sources=[Hand]):
    """A projector that does nothing."""

    @handles
    def count(self, event: Noted) -> None:
        pass


def write(context: StepContext[str]) -> None:
    context.ask(Hand, context.input, Note())


def check(context: StepContext[str]) -> None:
    if context.input == "bad":
        raise Rejected(SECRET)


deal = workflow("deal", [step("write", write, lambda context, result: None), step("check", check)])
COMPONENTS = [Hand, Relay, Tally, deal]


def settings(logging=None, tracing=None, **metrics):
    return Config(
        slow_handler=600,  # On a busy machine any handler may be slow, and add to the logs.
        observability=ObservabilityConfig(
            logging=LoggingConfig(**logging or {}),
            metrics=MetricsConfig(**metrics),
            tracing=TracingConfig(**tracing or {}),
        ),
    )


def open_runtime(store, components=COMPONENTS, attempts=2, **options):
    options.setdefault("config", settings())
    return Runtime(components, store=store, retry=Retry(attempts, delay=0), **options)


def samples(text):
    """Parse a scrape into a dict of values, keyed by series in PromQL's notation."""
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            labels = ",".join(f'{name}="{value}"' for name, value in sorted(sample.labels.items()))
            found[f"{sample.name}{{{labels}}}" if labels else sample.name] = sample.value
    return found


def scrape(runtime):
    return samples(generate_latest(runtime.metrics_registry).decode())


def program(name):
    """Return the path of a program. If it is missing, skip the test, or fail it under CI."""
    if path := shutil.which(name):
        return path
    if os.environ.get("CI") == "true":
        pytest.fail(f"{name} is not installed")
    pytest.skip(f"{name} is not installed")
