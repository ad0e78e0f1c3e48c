"""A dead letter's cause: its error type, and the source location in the application."""

import json

import pytest

from sagacity.components.letters import describe
from sagacity.journal.causes import cause_of
from sagacity.journal.records import LetterRow


def cause(error, traceback="", type="Pay"):
    return cause_of(
        LetterRow("", 0, "", "", "", "", "", type, "", 0, error, traceback, 1, 0, 0, b"")
    )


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


@pytest.mark.parametrize(
    ("function", "error_type"),
    [
        (in_a_library, "JSONDecodeError"),
        (wrapping, "LookupError"),
        (in_a_group, "ExceptionGroup"),
        (quoting, "RuntimeError"),
    ],
)
def test_a_cause_is_the_errors_type_and_the_applications_last_line(function, error_type):
    found = set()
    for id in ("order-1", "order-2"):
        try:
            function(id)
        except Exception as error:
            found.add(cause(*describe(error)))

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
    frames = [f'  File "/venv/lib/python3.11/site-packages/{f}", line 7, in f\n' for f in files]
    frames.append('  File "/usr/lib/python3.11/socket.py", line 9, in connect\n')
    traceback = f"Traceback (most recent call last):\n{''.join(frames)}httpx.ConnectError: no\n"
    assert cause("", traceback) == ("ConnectError", "bank.py:7 in f")
