"""What the app does to a project as it starts, migrates and exits."""

import signal
import subprocess
import sys
import textwrap

import pytest

from tests.logbook import PATIENCE, eventually
from tests.postgres_server import free_port

SETTINGS = """
    INSTALLED_APPS = ["sagacity.integrations.django"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}}
    SAGACITY = {"COMPONENTS": "flows.COMPONENTS", "STORE": "journal.db"}
    SECRET_KEY = "for tests"
"""

# Its steps go on only once the runtime has begun to close.
FLOWS = """
    import asyncio, threading
    from asgiref.sync import async_to_sync, sync_to_async
    from sagacity import RunContext, Runtime, StepContext, workflow

    begun, closing, close = threading.Barrier(3), threading.Event(), Runtime.close
    Runtime.close = lambda *given: closing.set() or close(*given)

    async def use_threads(ctx: StepContext) -> None:
        await sync_to_async(begun.wait)()
        await asyncio.to_thread(closing.wait)
        await sync_to_async(int)()
        await asyncio.get_running_loop().getaddrinfo("127.0.0.1", 80)

    def use_an_executor(ctx: StepContext) -> None:
        begun.wait()
        closing.wait()
        if has_executors:
            async_to_sync(asyncio.sleep)(0)

    @workflow("pay")
    async def pay(run: RunContext, _: None) -> None:
        await run.gather(run.step(use_threads), run.step(use_an_executor))

    COMPONENTS, has_executors = [pay], True
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Writes modules into a new project, and runs Python there."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "settings")

    def python(*arguments, status=0, **modules):
        for name, text in {"settings": SETTINGS, "flows": FLOWS, **modules}.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        command = [sys.executable, "-B", *map(textwrap.dedent, arguments)]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    return python


def states_of_runs(python):
    """Another process takes the runs to their ends, without running any step again."""
    program = """
        import flows
        with flows.Runtime(flows.COMPONENTS, store="journal.db") as runtime:
            print(*[run.result(10).state.value for run in runtime.runs()])
    """
    return python("-c", program).split()


START = """
    import django, flows, threading
    from django.core.management import call_command
    from sagacity.integrations.django import get_runtime, with_lifespan

    django.setup()
    call_command("migrate", verbosity=0)

    def start():
        get_runtime().start(flows.pay, None)
        flows.begun.wait()
"""

needs_threads_at_exit = pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3), reason="these versions start no thread at exit"
)


@needs_threads_at_exit
def test_steps_that_are_running_as_the_process_exits_succeed(python):
    python("-c", START + "    start()")

    assert states_of_runs(python) == ["completed"]


@needs_threads_at_exit
def test_a_thread_that_outlives_the_main_one_can_still_run_async_steps(python):
    late = """
    flows.has_executors = False
    get_runtime()
    threading.Thread(target=lambda: threading.main_thread().join() or start()).start()
    """
    python("-c", START + late)

    assert states_of_runs(python) == ["completed"]


def test_uvicorn_lets_running_steps_finish_before_it_ends(python, tmp_path):
    site = """
    from django.core.asgi import get_asgi_application
    application = with_lifespan(get_asgi_application())
    start()
    """
    python("-c", "", served=START.replace('call_command("migrate", verbosity=0)', "") + site)
    python("-m", "django", "migrate")
    with open(log := tmp_path / "log", "w") as output:
        line = f"uvicorn served:application --port {free_port()}"
        server = subprocess.Popen([sys.executable, "-m", *line.split()], stderr=output)
    try:
        eventually(lambda: "Uvicorn running" in log.read_text())
        server.send_signal(signal.SIGTERM)
        server.wait(PATIENCE)
    finally:
        server.kill()

    assert states_of_runs(python) == ["completed"]


def test_no_runtime_is_given_while_apps_load_nor_to_the_autoreloader_or_a_test(python, tmp_path):
    eager = """
        from django.apps import AppConfig
        from django.core.exceptions import ImproperlyConfigured
        from sagacity.integrations.django import get_runtime

        def show():
            try:
                print(type(get_runtime()).__name__)
            except ImproperlyConfigured as error:
                print(error)

        class Eager(AppConfig):
            name, path = "eager", "."

            def ready(self):
                show()
    """
    program = """
        import django, eager, sys
        from django.test.utils import setup_test_environment

        django.setup()
        sys.argv[1:] = ["runserver"]
        eager.show()
        sys.argv.append("--noreload")
        eager.show()
        setup_test_environment()
        eager.show()
    """
    settings = SETTINGS + '    INSTALLED_APPS += ["eager.Eager"]'
    in_ready, in_parent, in_server, in_test, *_ = python(
        "-c", program, eager=eager, settings=settings
    ).splitlines()

    assert "wsgi.py" in in_ready
    assert (in_parent, in_server) == (in_ready, "Runtime")
    assert "simulate" in in_test


def test_an_unsupported_database_fails_the_check_and_gets_no_tables(python, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/base.py").write_text(
        "from django.db.backends.sqlite3 import base\n"
        "class DatabaseWrapper(base.DatabaseWrapper):\n"
        "    vendor = 'mysql'\n"
    )
    settings = (
        SETTINGS
        + """
    DATABASES = {"default": {"ENGINE": "other", "NAME": "other.db"}, "side": DATABASES["default"]}
    """
    )
    program = """
        import django
        from django.conf import settings
        from django.core import checks
        from django.core.management import call_command
        from django.db import connections

        django.setup()
        for alias in "default", "side":
            settings.SAGACITY["DATABASE"] = alias
            print([each.id for each in checks.run_checks()])
        for alias in "default", "side":
            call_command("migrate", database=alias, verbosity=0)
            print("sagacity_outbox" in connections[alias].introspection.table_names())
        call_command("dumpdata")
    """

    printed = python("-c", program, settings=settings).split()
    assert printed == ["['sagacity.E002']", "[]", "False", "True", "[]"]
