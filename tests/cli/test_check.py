"""`sagacity check` says what new code could not read, and writes nothing."""

from contextlib import closing
from dataclasses import make_dataclass

import pytest

from sagacity import (
    Aggregate,
    Projector,
    Runtime,
    Schedule,
    StepContext,
    applies,
    handles,
    step,
    upcasts,
    workflow,
)
from sagacity.journal.opening import open_store
from sagacity.journal.records import TABLES
from tests.cli.conftest import on_sqlite


def application(field="dollars", domain="jar", version=1):
    tip, tipped = (
        make_dataclass(name, [(field, int)], namespace={"__version__": version})
        for name in ("Tip", "Tipped")
    )

    class Jar(Aggregate, domain=domain):
        @handles
        def put(self, command: tip):
            return [tipped(1), Schedule("again", command, after=3600)]

        @applies
        def count(self, event: tipped) -> None: ...

    def thank(context: StepContext[tip]) -> tipped:
        return tipped(1)

    return [Jar, workflow("thanks", [step("thank", thank)])], tip, tipped


OLD, Tip, _ = application()
CHANGED, *_ = application("cents")
RENAMED, *_ = application(domain="tin")
VERSIONED, *CLASSES = application("cents", version=2)
UPCAST = VERSIONED + [
    upcasts(cls.__name__, to=cls)(lambda data: {"cents": data["dollars"] * 100}) for cls in CLASSES
]


@pytest.fixture(autouse=True)
def tips(store):
    with Runtime(OLD, store=store) as runtime:
        for root in "ab":
            runtime.ref(OLD[0], root).ask(Tip(1))
        runtime.start(OLD[1], Tip(1), id="r").result()
    with Runtime(OLD, store=store, background=False) as runtime:
        runtime.ref(OLD[0], "c").tell(Tip(1))


def contents(store):
    with closing(open_store(store)) as opened, opened.read() as session:
        return [list(session.rows(kind)) for kind in TABLES]


@pytest.mark.parametrize("app", ["OLD", "UPCAST"])
def test_code_that_can_read_everything_passes_and_leaves_no_trace(sagacity, store, app):
    before = contents(store)

    (totals,) = sagacity.json("check", "--app", f"{__name__}:{app}")

    assert totals == {
        "events": 6,
        "messages": 3,
        "unreadable": 0,
        "conflicts": 0,
        "open": 0,
        "misfits": 0,
    }
    assert contents(store) == before


def test_events_messages_inputs_and_results_that_need_an_upcaster_are_listed(sagacity):
    *found, totals = sagacity.json("check", "--app", f"{__name__}:CHANGED", status=1)

    assert [(each["component"], each["type"], each["count"]) for each in found] == [
        ("jar", "Tipped", 2),
        ("thanks", "RunStarted", 1),
        ("thanks", "StepSucceeded", 1),
        ("jar", "Tip", 3),
    ]
    assert all(".dollars" in each["problem"] and "upcaster" in each["problem"] for each in found)
    assert totals["unreadable"] == 7


@on_sqlite
def test_every_missing_upcaster_is_listed_with_all_else_that_is_found(sagacity):
    check = "check", "--app", f"{__name__}:VERSIONED"
    *found, totals = sagacity.json(*check, status=1)

    conflicts = {(each["component"], each["type"]) for each in found if "count" not in each}
    assert conflicts == {(name, type) for name in ("jar", "thanks") for type in ("Tip", "Tipped")}
    assert all("add @upcasts(" in each["problem"] for each in found)
    assert (totals["conflicts"], totals["unreadable"]) == (4, 7)
    assert "jar: a runtime would not open the store: " in sagacity(*check, status=1).stdout


@on_sqlite
def test_a_missing_upcaster_fails_the_check_even_if_no_stored_value_needs_it(sagacity):
    check = "check", "--app", f"{__name__}:VERSIONED", "--ignore", "jar", "--ignore", "thanks"
    totals = sagacity.json(*check, status=1)[-1]
    assert (totals["conflicts"], totals["unreadable"]) == (4, 0)


@on_sqlite
def test_a_component_that_the_code_lacks_fails_unless_it_is_ignored(sagacity):
    check = "check", "--app", f"{__name__}:RENAMED"

    assert "jar: 2 of Tipped, first in a: the" in sagacity(*check, status=1).stdout
    assert sagacity.json(*check, "--ignore", "jar")[0]["unreadable"] == 0


class Misled(Projector, name="view", sources=[OLD[0]]):
    """A projector that needs a service to be built, and mistakenly handles a command."""

    def __init__(self):
        self.resolve("db")

    @handles
    def tip(self, event: Tip) -> None: ...


WITH_PROJECTOR = [*OLD, Misled]


@on_sqlite
def test_a_projector_is_checked_without_its_services(sagacity):
    assert (
        "not an event" in sagacity("check", "--app", f"{__name__}:WITH_PROJECTOR", status=1).stderr
    )
