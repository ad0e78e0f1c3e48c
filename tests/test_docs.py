"""Every example in the README and the docs runs.

A page's blocks run in order, in one empty folder. A `python` or `yaml` block whose first line is
a comment with a file name is saved as that file. The other `python` blocks share a namespace. In
`sh` blocks, the lines that start with `sagacity`, `python` or `pytest` run and must succeed.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|yaml|sh)\n(.*?)^```$", re.M | re.S)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    if BLOCK.search(page.read_text())
]
RUNNER = r"""
import json, linecache, pathlib, re, subprocess, sys
for number, (language, text) in enumerate(json.load(sys.stdin)):
    if saved := re.match(r"# ([\w.-]+\.(py|yaml))\n", text):
        pathlib.Path(saved[1]).write_text(text)
    elif language == "python":
        name = f"<block {number}>"
        linecache.cache[name] = len(text), None, text.splitlines(True), name
        exec(compile(text, name, "exec"))
    elif language == "sh":
        lines = re.findall(r"^(?:export|sagacity|python|pytest) (?:.*\\\n)*.*", text, re.M)
        __import__("subprocess").run(["bash", "-ec", "\n".join(lines)], check=True)
"""


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    result = subprocess.run(
        [sys.executable, "-c", RUNNER],
        input=json.dumps(BLOCK.findall(page.read_text())),
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "PYTHONPATH": os.pathsep.join([str(ROOT), "."])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
