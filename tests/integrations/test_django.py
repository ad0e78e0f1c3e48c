"""The project in `shop`, run as its owner would run it."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa

from sagacity.integrations.sqlalchemy import metadata
from tests.integrations.conftest import new_database, on_sqlite
from tests.logbook import PATIENCE, eventually
from tests.postgres_server import free_port

HERE = Path(__file__).parent
on_postgres = pytest.mark.parametrize("project", ["app-postgres"], indirect=True)


class Project:
    def __init__(self, folder, database, store):
        self.url = url = sa.make_url(database)
        settings = {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database}
        if host := url.query.get("host"):
            engine = "django.db.backends.postgresql"
            settings |= {"ENGINE": engine, "HOST": host, "USER": "postgres", "CONN_MAX_AGE": 0}
        self._where = {
            "cwd": folder,
            "env": os.environ
            | {
                "PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parents[1])]),
                "DJANGO_SETTINGS_MODULE": "shop.settings",
                "SHOP_DATABASE": json.dumps(settings),
                "SHOP_STORE": store,
            },
        }

    def manage(self, line, status=0):
        command = [sys.executable, "-m", "django", *shlex.split(line)]
        ran = subprocess.run(command, **self._where, capture_output=True, text=True)
        assert ran.returncode == status, ran.stdout + ran.stderr
        return ran.stdout + ran.stderr

    @contextmanager
    def serving(self, line):
        port = free_port()
        command = [sys.executable, "-m", *line.format(port).split()]
        server = subprocess.Popen(command, **self._where, start_new_session=True)
        options = {"trust_env": False, "timeout": PATIENCE, "verify": False}
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", **options) as client:
                eventually(lambda: server.poll() is not None or answers(client))
                yield client
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


def answers(client):
    with suppress(httpx.TransportError):
        return client.get("/")


def migrated(folder, database):
    Project(folder, database, str(folder / "store.db")).manage("migrate --run-syncdb")
    return sa.make_url(database).database


@pytest.fixture(scope="module")
def sqlite_template(tmp_path_factory):
    """The path of a migrated database, which each test copies."""
    folder = tmp_path_factory.mktemp("template")
    return migrated(folder, f"sqlite:///{folder}/app.db")


@pytest.fixture(scope="module")
def postgres_template(tmp_path_factory, postgres_server):
    """The name of a migrated database, which each test copies."""
    return migrated(tmp_path_factory.mktemp("template"), new_database(postgres_server))


@pytest.fixture(params=["app-sqlite", "app-postgres"])
def project(request, tmp_path, store):
    fixture = request.getfixturevalue
    if request.param == "app-postgres":
        database = new_database(fixture("postgres_server"), fixture("postgres_template"))
    else:
        database = f"sqlite:///{shutil.copy(fixture('sqlite_template'), tmp_path)}"
    return Project(tmp_path, database, store)


def sign_up(client, names):
    with ThreadPoolExecutor(4) as pool:
        for answer in pool.map(lambda name: client.post(f"/sign-up/{name}"), names):
            answer.raise_for_status()


def summary_of(names):
    kept = sorted(name for name in names if not name.startswith("x"))
    notes, paid = [f"clerk welcomed {name}" for name in kept], dict.fromkeys(kept, 5)
    return {"subscribed": kept, "welcomed": len(kept), "paid": paid, "notes": notes}


RUNSERVER = "django runserver --noreload 127.0.0.1:{}"
GUNICORN = (
    "gunicorn shop.servers:wsgi() --preload --no-control-socket --workers 2 --bind 127.0.0.1:{}"
)
UVICORN = "uvicorn shop.servers:asgi --lifespan off --port {}"


@pytest.mark.parametrize(
    ("server", "project", "store"),
    [
        (RUNSERVER, "app-sqlite", "sqlite"),
        (GUNICORN, "app-postgres", "sqlite"),
        (GUNICORN, "app-sqlite", "postgres"),
        (UVICORN, "app-postgres", "postgres"),
    ],
    indirect=["project", "store"],
)
def test_a_site_keeps_its_tables_and_its_journal_in_step(server, project):
    names = [f"{'abx'[number % 3]}{number}" for number in range(24)]
    with project.serving(server) as client:
        sign_up(client, names)

        assert client.get("/summary").json() == summary_of(names)


@on_sqlite
@on_postgres
def test_dropped_connections_fail_no_job_and_idle_ones_do_not_pile_up(project):
    others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    operator = sa.create_engine(project.url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    names = [f"a{number}" for number in range(60)]
    with project.serving(RUNSERVER) as client, operator.connect() as connection:
        for some in names[:30], names[30:]:
            sign_up(client, some)
            client.get("/summary")
            eventually(lambda: connection.scalar(sa.text(f"SELECT count(*) {others}")) <= 1)
            connection.execute(sa.text(f"SELECT pg_terminate_backend(pid) {others}"))

        assert client.get("/summary").json() == summary_of(names)


@on_sqlite
def test_the_projects_tests_run_in_a_simulation(project, store):
    assert "Ran 10 tests" in project.manage("test shop.checks")
    assert not Path(store).exists()


@on_sqlite
def test_a_real_runtime_is_safe_with_a_pool_a_router_and_the_like(project):
    project.manage("migrate --run-syncdb --database=audit --settings=shop.live_settings")
    arguments = [str(HERE / "shop/live.py"), "-q", "--noconftest", "-pno:cacheprovider"]
    arguments += ["--disable-plugin-autoload", "-ppytest_timeout"]
    program = f"import pytest; raise SystemExit(pytest.main({arguments}))"

    assert " passed" in project.manage(f'shell --settings=shop.live_settings -c "{program}"')


@on_sqlite
@on_postgres
def test_the_migrations_make_the_tables_that_the_models_and_sqlalchemy_have(project):
    project.manage("makemigrations sagacity --check --dry-run")
    (found := sa.MetaData()).reflect(sa.create_engine(project.url, poolclass=sa.NullPool))

    for name, table in metadata.tables.items():
        assert {*table.c.keys(), "id"} == {*found.tables[name].c.keys(), "id"}


@on_sqlite
@pytest.mark.parametrize("project", ["app-sqlite"], indirect=True)
def test_manage_py_is_the_command_line(project):
    program = "from shop.views import *; get_runtime().ref(Subscription, 'a').ask(Subscribe(5))"
    project.manage(f'shell -c "{program}"')

    assert "Subscribed" in project.manage(
        "sagacity events --settings shop.settings --domain subscription --no-color -v0"
    )
    assert "unreadable" in project.manage("sagacity check")
    assert "no run 'x'" in project.manage("sagacity runs show x", status=1)
    assert "worker" in project.manage("sagacity --help")
    assert "not among the components" in project.manage("sagacity worker --only x", status=1)
