"""`sagacity poker replay`, and the demo's hand of poker."""

import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest
from rich.console import Console
from typer.testing import CliRunner

from sagacity import Runtime
from sagacity.cli import app
from sagacity.cli.demo import poker_story
from sagacity.cli.demo.narrator import Narrator
from tests.domains.poker.samples import phh, phhs

MAIN = "from sagacity.cli import main; main()"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "hands.phhs"
    path.write_text(phhs(phh(finishing_stacks=[99, 98, 103]), phh(["p3 f", "p1 f"])))
    return path


def replay(*arguments):
    return CliRunner().invoke(app, ["poker", "replay", *map(str, arguments)])


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_text_has_a_line_for_each_hand_and_a_summary(file):
    result = replay(file)
    assert (result.exit_code, result.stderr) == (0, "")
    first, second, summary = result.stdout.splitlines()
    assert first.startswith(f"{file}, hand 1: 99, 98, 103 ")
    assert second.startswith(f"{file}, hand 2: 99, 101, 100 ")
    assert summary == "2 played, 1 matching recorded stacks, 0 failed"


def test_a_file_may_be_replayed_again_in_one_run_and_into_one_store(file, store):
    runs = [replay(file, file, "--store", store, "--output", "json") for _ in range(2)]
    hands = [line for run in runs for line in lines(run)]
    assert [run.exit_code for run in runs] == [0, 0]
    expected = [(1, [99, 98, 103]), (2, [99, 101, 100])]
    assert [(line["hand"], line["finishing_stacks"]) for line in hands] == expected * 4
    with Runtime([], store=store, background=False) as runtime:
        stored = [event.correlation_id for event in runtime.events(type="HandEnded")]
    assert sorted(stored) == sorted({line["correlation_id"] for line in hands})


def test_a_difference_from_the_files_stacks_fails_and_shows_ours(file):
    file.write_text(phh(finishing_stacks=[100, 100, 100]))
    result = replay(file, "--output", "json")
    assert result.exit_code == 1
    assert lines(result)[0]["finishing_stacks"] == [99, 98, 103]
    assert f"{file}, hand 1: it ends with [99, 98, 103], but" in result.stderr


def test_a_missing_file_is_named_and_the_others_are_played(file, tmp_path):
    result = replay(tmp_path / "gone.phh", file, "--output", "json")
    assert result.exit_code == 1
    assert "gone.phh: it cannot be read: No such file" in result.stderr
    assert [line["error"] is None for line in lines(result)] == [False, True, True]


def test_a_file_name_that_is_not_utf_8_is_still_json(tmp_path):
    name = os.fsdecode(bytes(tmp_path) + b"/caf\xe9.phh")
    assert [line["file"] for line in lines(replay(name, "--output", "json"))] == [name]


def test_a_store_that_cannot_be_opened_is_a_message(file, tmp_path):
    result = replay(file, "--store", tmp_path)
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: ")


def test_on_a_terminal_there_is_a_bar_and_a_files_text_stays_text(file):
    file.write_text('["\\u001b]0;title\\u0007[/red]:smile:"]\n' + phh(["p1 [bold]\x9b2J"]))
    reader, terminal = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-c", MAIN, "poker", "replay", file, "--output", "json"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env={**os.environ, "TERM": "xterm", "COLUMNS": "400", "TTY_COMPATIBLE": "1"},
    )
    os.close(terminal)
    shown = b""
    with open(reader, "rb", buffering=0) as screen, suppress(OSError):
        while chunk := screen.read(4096):
            shown += chunk
    assert json.loads(process.communicate()[0])["finishing_stacks"] is None
    assert b"Hands" in shown
    assert rb"hand \x1b]0;title\x07[/red]:smile:: action 1, 'p1 [bold]\x9b2J'" in shown


def test_without_the_extra_the_command_says_what_to_install(file):
    code = f"import sys; sys.modules['pokerkit'] = None; {MAIN}"
    result = subprocess.run(
        [sys.executable, "-c", code, "poker", "replay", file], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.startswith("Error: The poker domain needs the poker extra")


def test_the_demo_plays_a_hand_to_its_end(store):
    console = Console(file=io.StringIO(), width=100)
    for _ in range(2):
        poker_story.tell(Narrator(console), store)
    assert console.file.getvalue().count("brought 410 chips and leave with 410") == 2
    with Runtime([], store=store, background=False) as runtime:
        assert len({event.correlation_id for event in runtime.events(type="HandEnded")}) == 2
