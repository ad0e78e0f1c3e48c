"""A dead letter's cause: its error type, and the source location in the application."""

import json
from traceback import FrameSummary

import pytest

from sagacity import Retry, RunContext, Runtime, StepContext, workflow
from sagacity.components.letters import describe
from sagacity.inspection import Inspector
from sagacity.journal.causes import cause_of
from sagacity.journal.error_sites import encode_site, site_of
from sagacity.journal.migrations import _printed_site
from sagacity.journal.records import LetterRow
from tests.logbook import eventually


def cause(error, traceback="", site=None, type="Pay"):
    row = LetterRow("", 0, "", "", "", "", "", type, "", 0, error, traceback, 1, 0, 0, b"")
    row.site = encode_site(site)
    return cause_of(row)


def described(function, text="order-1"):
    try:
        function(text)
    except Exception as error:
        return describe(error)


def in_a_library(text):
    json.loads(text)


def wrapping(text):
    try:
        {}[text]
    except KeyError as error:
        raise LookupError(f"no\nValueError: {text}") from error


def quoting(text):
    raise RuntimeError(f'Traceback (most recent call last):\n  File "{text}", line 1, in f\nE: x')


def in_a_group(text):
    raise ExceptionGroup(text, [ValueError(text)])


def quoting_a_chain(text):
    raise RuntimeError(described(wrapping, text)[1])


def recursing(text):
    recursing(text)


def too_long_to_keep(text):
    try:
        raise KeyError(text * 5_000)
    except KeyError as error:
        raise OSError(text * 5_000) from error


@pytest.mark.parametrize(
    ("function", "error_type"),
    [
        (in_a_library, "JSONDecodeError"),
        (wrapping, "LookupError"),
        (in_a_group, "ExceptionGroup"),
        (quoting, "RuntimeError"),
        (quoting_a_chain, "RuntimeError"),
        (recursing, "RecursionError"),
        (too_long_to_keep, "OSError"),
    ],
)
def test_a_cause_is_the_errors_type_and_the_applications_last_line(function, error_type):
    found = {cause(*described(function, id)) for id in ("order-1", "order-2")}

    ((named, location),) = found
    assert named == error_type
    assert location.startswith("test_causes.py:")
    assert location.endswith(f" in {function.__name__}")


def test_a_step_that_left_no_traceback_is_known_by_its_name_in_any_branch():
    keys = "pay", "pay#2", "gather.7/pay", "gather#2.0/gather.1/pay#3"
    found = {cause(f"{key}: it timed out", type="FailedStep") for key in keys}
    assert found == {("FailedStep", "pay")}


def test_an_installed_application_is_told_from_the_libraries_that_it_calls():
    files = "sagacity/engine/round.py", "shop/handlers.py", "shop/bank.py", "httpx/api.py"
    paths = [f"/venv/lib/python3.11/site-packages/{file}" for file in files]
    paths.append("/usr/lib/python3.11/socket.py")
    site = site_of("ConnectError", [FrameSummary(path, 7, "f") for path in paths])
    assert cause("", site=site) == ("ConnectError", "bank.py:7 in f")
    assert [frame.path for frame in site.frames] == [paths[2], paths[1]]


def test_a_recursions_frame_is_kept_once():
    _, _, site = described(recursing)
    assert [frame.source for frame in site.frames] == ["recursing(text)", "function(text)"]


@pytest.mark.parametrize("function", [in_a_library, wrapping, in_a_group, quoting, recursing])
def test_the_migration_reads_from_a_printed_traceback_the_site_that_a_new_letter_gets(function):
    _, traceback, site = described(function)
    assert _printed_site(traceback) == site


def test_attempts_and_their_letters_keep_the_frames_of_a_traceback_that_was_cut(store):
    def reserve(context: StepContext) -> None: ...

    def release(context: StepContext, _: None) -> None:
        too_long_to_keep("undo")

    def pay(context: StepContext) -> None:
        too_long_to_keep("do")

    @workflow("order", retry=Retry(attempts=1))
    async def order(run: RunContext, _: None) -> None:
        await run.step(reserve, compensate=release)
        await run.step(pay, on_failure="dead_letter")

    def functions(failure):
        return [frame.function for frame in failure.frames]

    with Runtime([order], store=store) as runtime:
        run, inspector = runtime.start(order, None, id="o"), Inspector(runtime)
        eventually(runtime.dead_letters.list)
        (of_step,) = inspector.letters().items
        runtime.dead_letters.discard(of_step.id)
        run.result(30)
        (of_undo,), (group,) = inspector.letters().items, inspector.letter_groups()

    for letter, name in (of_step, "pay"), (of_undo, "release"):
        assert "characters cut" in letter.traceback
        assert functions(letter) == functions(letter.operation.history[0])
        assert functions(letter) == ["too_long_to_keep", name]
    assert (group.error_type, group.place.split()[-1]) == ("OSError", "too_long_to_keep")
