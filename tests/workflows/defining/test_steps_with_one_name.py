"""Two functions with one name are not taken for one another, and a function may still move."""

import importlib
import sys

import pytest

from sagacity import SagaState
from tests.logbook import PATIENCE, running

MODULE = """
from sagacity import StepContext

def send(ctx: StepContext) -> None: ...
"""
FLOW = """
from functools import partial
from sagacity import RunContext, StepContext, workflow
{imports}

class Channel:
    def send(self, ctx: StepContext) -> None: ...

class Sms(Channel): ...
class Mail(Channel): ...

class Fax:
    @staticmethod
    def send(ctx: StepContext) -> None: ...

def sender(address):
    def send(ctx: StepContext) -> None:
        print(address)
    return send

first, second, to_ann, to_bo, chosen = Channel(), Channel(), sender("Ann"), sender("Bo"), {chosen}()

@workflow("notify")
async def notify(run: RunContext, _: None) -> None:
    await run.step({step})
    await run.receive(str)
    {later}
"""


def deploy(folder, step, later="", imports="import sms, mail", chosen="Sms"):
    for name in "sms", "mail":
        (folder / f"{name}.py").write_text(MODULE)
    source = FLOW.format(step=step, later=later, imports=imports, chosen=chosen)
    (folder / "notifying.py").write_text(source)
    for name in "sms", "mail", "notifying":
        sys.modules.pop(name, None)
    importlib.invalidate_caches()
    return importlib.import_module("notifying").notify


@pytest.fixture
def after_deploy(tmp_path, monkeypatch):
    """Starts a run with one step, and gives what becomes of it under code with another."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def outcome(old, new, **changes):
        with running(tmp_path / "store.db", before := deploy(tmp_path, old)) as runtime:
            runtime.start(before, None, id="r")
            runtime.drain(PATIENCE)
        with running(tmp_path / "store.db", deploy(tmp_path, new, **changes)) as runtime:
            runtime.run("r").send("go", block=False)
            runtime.drain(PATIENCE)
            return [each.error for each in runtime.dead_letters.list()] or runtime.run("r").state

    yield outcome
    for name in "sms", "mail", "notifying":
        sys.modules.pop(name, None)


@pytest.mark.parametrize("is_used_later", [True, False])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Sms().send", "Mail().send"),
        ("Fax.send", "Mail().send"),
        ("first.send", "second.send"),
        ("to_ann", "to_bo"),
    ],
)
def test_a_namesake_does_not_take_a_steps_record(after_deploy, old, new, is_used_later):
    (error,) = after_deploy(old, new, later=f"await run.step({old})" * is_used_later)

    assert "another function called send" in error


@pytest.mark.parametrize("form", ["{}.send", "partial({}.send)"])
def test_a_function_of_another_module_does_not_take_a_steps_record(after_deploy, form):
    old, new = form.format("sms"), form.format("mail")
    (error,) = after_deploy(old, new, later=f"await run.step({old})")

    assert "another function called send" in error


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("sms.send", "mail.send", {"imports": "import mail"}),
        ("sms.send", "Fax.send", {"imports": ""}),
        ("Channel().send", "first.send", {}),
        ("chosen.send", "chosen.send", {"chosen": "Mail"}),
        ("Sms().send", "Mail().send, name='send'", {}),
    ],
)
def test_a_function_may_move_or_be_said_to_stand_for_another(after_deploy, old, new, changes):
    assert after_deploy(old, new, **changes) is SagaState.COMPLETED
