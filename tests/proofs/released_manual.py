"""The examples of each released manual still run, after the changelog's upgrade steps.

Run this with `make proof-manual`.
"""

import subprocess

import pytest

from tests.test_docs import BLOCK, DATABASE, ROOT, run

RELEASES = {"0.1.0": "d8b7e17", "0.2.0": "0b0f0a3", "0.3.0": "dadea50"}
WAIT_FOR_LOST_ATTEMPT = (
    "In a test, advance the clock that much further",
    "sim.advance(timedelta(minutes=1))",
    "sim.advance(timedelta(minutes=1, seconds=15))",
)
STEPS = {
    "0.1.0:docs/store-format.md": [("is now `stored_events`", "FROM events", "FROM stored_events")],
    "0.1.0:docs/testing.md": [WAIT_FOR_LOST_ATTEMPT],
    "0.2.0:docs/testing.md": [WAIT_FOR_LOST_ATTEMPT],
}
"""The upgrade steps for each page: a phrase of the changelog, the old text, and its replacement."""


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True)


PAGES = {
    f"{release}:{name}": git("show", f"{commit}:{name}")
    for release, commit in RELEASES.items()
    for name in git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").split()
    if name.endswith(".md")
}


@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if BLOCK.search(text)])
def test_the_examples_of_a_released_page_run(name, tmp_path, new_postgres_store):
    text = PAGES[name]
    for step, old, new in STEPS.get(name, ()):
        assert step in (ROOT / "CHANGELOG.md").read_text()
        assert old in text
        text = text.replace(old, new)

    result = run(text, tmp_path, **{each: new_postgres_store() for each in DATABASE.findall(text)})

    assert result.returncode == 0, result.stdout + result.stderr
