"""A fingerprint changes with the imported code, and not with its comments or layout."""

import importlib
import sys

import pytest

from sagacity.components.fingerprints import fingerprint

SOURCE = """
def apply(state, event):
    if event: state.total += event
    return state
"""


@pytest.fixture
def of(tmp_path, monkeypatch):
    """A function that imports `source` and returns the fingerprint of its `apply`.

    If `replaced_by` is given, it overwrites the file between the import and the fingerprint.
    """
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def of(source, replaced_by=None):
        (tmp_path / "edited.py").write_text(source)
        importlib.invalidate_caches()
        try:
            function = importlib.import_module("edited").apply
            (tmp_path / "edited.py").write_text(replaced_by or source)
            return fingerprint(function)
        finally:
            del sys.modules["edited"]

    return of


def test_comments_docstrings_and_layout_do_not_count(of):
    laid_out = '''"""A module."""
# A comment.


def apply(
    state,
    event,
):
    """Add it."""
    if (event):
        state.total += event  # Another.

    return (
        state
    )
'''
    assert of(laid_out) == of(SOURCE)


@pytest.mark.parametrize("changed", [SOURCE.replace("+=", "-="), f"RATE = 2{SOURCE}"])
def test_code_counts_anywhere_in_the_module(of, changed):
    assert of(changed) != of(SOURCE)


def test_old_code_is_not_taken_for_the_file_that_has_replaced_it(of):
    new = SOURCE.replace("+= event", "+= 2 * event")

    assert of(SOURCE, replaced_by=new) != of(new)


def test_an_aggregate_is_known_by_the_file_as_it_was_imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = "from sagacity import Aggregate\nRATE = {}\nclass Rated(Aggregate): ..."
    found = []
    for rate in (1, 10):
        (tmp_path / "rated.py").write_text(source.format(rate))
        importlib.invalidate_caches()
        module = importlib.import_module("rated")
        (tmp_path / "rated.py").write_text(source.format(10))
        found.append(fingerprint(module.Rated))
        del sys.modules["rated"]

    assert found[0] != found[1]
