"""A mistake on the command line gets a clear error, creates nothing and shows no password."""

import re
import signal

import pytest

from sagacity import Runtime
from tests.inspection.shop import Pad

LIST = "tests.inspection.shop:COMPONENTS"
FUNCTION = "tests.inspection.shop:open_shop"
COMMANDS = [
    "status",
    "events",
    "trace c",
    "replay --domain=pad --root=p",
    f"verify --app={FUNCTION}",
    "dlq list",
    "dlq show x",
    "dlq replay --all",
    "dlq discard --all --yes",
    "runs list",
    "runs show x",
    "runs cancel x",
    "backup copy.db",
    "serve",
    f"worker --app={LIST}",
]


@pytest.fixture
def sagacity(new_shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return new_shell(str(tmp_path / "store.db"))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_mistyped_or_missing_store_is_an_error_and_creates_nothing(sagacity, tmp_path, command):
    assert "there is no store at" in sagacity(*command.split(), status=1).stderr
    assert "SAGACITY_STORE" in sagacity(*command.split(), SAGACITY_STORE=None, status=1).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "store",
    [
        "postgresql://me:hunter2@/db?host={folder}",
        "postgresql:///db?host={folder}&password=hunter2",
        "postgresql://me:hunter2@hunter2@/db?host={folder}",
        "postgresql:/me:hunter2@nowhere/db",
        "postgersql://me:hunter2@/db",
        "host={folder} password=hunter2",
    ],
)
def test_no_password_is_printed(sagacity, tmp_path, store):
    store = store.format(folder=tmp_path)
    for result in [
        sagacity("status", "--store", store, status=1),
        sagacity("status", store, status=2),
        sagacity(store, status=2),
        sagacity("events", "--after", store, status=2),
        sagacity("events", "--help", SAGACITY_STORE=store),
    ]:
        assert "hunter2" not in result.output


@pytest.mark.parametrize(
    ("app", "source", "cause"),
    [
        ("mine", "", "module:attribute"),
        ("absent:X", "", "No module named 'absent'"),
        ("mine_1:X", "", "has no attribute 'X'"),
        ("mine_2:X", "X = 3", "neither a list"),
        ("mine_3:X", "X = [3]", "3 is not a component"),
        ("mine_4:X", "def X(): pass", "does not return a Runtime"),
        ("mine_5:X", "1 / 0", "ZeroDivisionError"),
        ("mine_6:X", "import sagacity; X = sagacity.Runtime([], store='x.db')", "opens a runtime"),
    ],
)
def test_a_mistake_in_the_app_is_named(sagacity, tmp_path, app, source, cause):
    Runtime([Pad], store=sagacity.store).close()
    if app.startswith("mine"):
        (tmp_path / f"{app.partition(':')[0]}.py").write_text(source)
    for command in ("verify", "worker"):
        assert cause in sagacity(command, "--app", app, status=1).stderr
    assert not (tmp_path / "x.db").exists()


def test_a_worker_does_not_run_on_another_store_than_the_one_given(sagacity, tmp_path):
    source = "from sagacity import Runtime\ndef X(): return Runtime([], store='live.db')"
    (tmp_path / "mine_7.py").write_text(source)
    assert "opens live.db and not" in sagacity("worker", "--app=mine_7:X", status=1).stderr
    assert not list(tmp_path.glob("*.db"))


def test_every_command_has_help(sagacity):
    commands = re.findall(r"^  ([a-z]+)  ", sagacity("--help").stdout, re.M)
    others = {"demo", "poker", "alerts", "copy", "serve"}
    assert {each.split()[0] for each in COMMANDS} | others <= set(commands)
    for command in commands:
        assert "Usage:" in sagacity(command, "--help").stdout
