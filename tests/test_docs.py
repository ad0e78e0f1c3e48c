"""Every example in the README and the docs runs.

A page's blocks run in order, in one empty folder.

- A `python` or `yaml` block whose first line is a comment with a file name is saved as that file.
- The other `python` blocks share a namespace, and the other `yaml` blocks are checked as settings.
- Every line of a `sh` block must succeed. Only `make` and `pip install` are left out, and
  `sagacity worker` is stopped once it is working.
- Each variable whose name ends in `DATABASE_URL` is a new, empty store on PostgreSQL.
- A `text` block is output, a signature, or a command that cannot run here.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.observability.app import program

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|yaml|sh)\n(.*?)^```$", re.M | re.S)
DATABASE = re.compile(r"\w*DATABASE_URL")
RUNNER = r"""
import json, linecache, pathlib, re, subprocess, sys
from sagacity.config import load_config
for number, (language, text) in enumerate(json.load(sys.stdin)):
    if saved := re.match(r"# ([\w./-]+\.(py|yaml))\n", text):
        pathlib.Path(saved[1]).parent.mkdir(exist_ok=True)
        pathlib.Path(saved[1]).write_text(text)
    elif language == "python":
        name = f"<block {number}>"
        linecache.cache[name] = len(text), None, text.splitlines(True), name
        exec(compile(text, name, "exec"))
    elif language == "yaml":
        pathlib.Path(f"block-{number}.yaml").write_text(text)
        load_config(f"block-{number}.yaml")
    else:
        subprocess.run(["bash", "-euo", "pipefail", "-c", text], check=True)
"""
UNTIL_WORKING = """
until_working() {
    exec 3< <(exec "$@" 2>&1)
    sed '/^Working on/q' <&3
    kill $!
    wait $!
}
"""


def script(text):
    text = re.sub(r"^(make|pip install) .*", "", text, flags=re.M)
    return UNTIL_WORKING + re.sub(r"^sagacity worker ", r"until_working \g<0>", text, flags=re.M)


def label(page):
    return f"{page.name}-postgres" if DATABASE.search(page.read_text()) else page.name


def run(text, folder, **variables):
    blocks = [(kind, script(code) if kind == "sh" else code) for kind, code in BLOCK.findall(text)]
    variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT), "."])
    return subprocess.run(
        [sys.executable, "-c", RUNNER],
        input=json.dumps(blocks),
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=label)
def test_the_examples_of_a_page_run(page, tmp_path, request):
    text = page.read_text()
    if "\npromtool " in text:
        program("promtool")
    stores = {
        name: request.getfixturevalue("new_postgres_store")() for name in {*DATABASE.findall(text)}
    }

    result = run(text, tmp_path, **stores)

    assert result.returncode == 0, result.stdout + result.stderr


def test_a_line_that_fails_fails_its_page(tmp_path):
    result = run("```sh\nmake nothing\ncat missing | sort\ntrue\n```\n", tmp_path)

    assert result.returncode == 1
    assert "cat: missing" in result.stderr


def test_no_block_is_in_a_form_that_would_be_passed_over():
    for page in PAGES:
        fences = re.findall(r"^ *(?:```|~~~).*", page.read_text(), re.M)

        assert set(fences[::2]) <= {"```python", "```yaml", "```sh", "```text"}, page.name
