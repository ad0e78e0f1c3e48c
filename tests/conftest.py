"""The stores that tests run on.

PostgreSQL is the database at the URL in SAGACITY_TEST_POSTGRES, or else a throwaway server. Add
`-k "not postgres"` to leave it out.
"""

import functools
import gc
import importlib.util
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from sagacity.engine.dispatcher import Dispatcher
from tests.postgres_server import PostgresServer, binaries, folder_in_memory, new_store
from tests.released.stores import RELEASES
from tests.sampling import ALL_CASES, on_the_other_store


def pytest_configure(config):
    """Keep the tests' files in memory if there is room, since syncs take a good part of the time.

    Pass `--basetemp` to choose their folder, and to keep them afterwards.
    """
    # Hypothesis parses every module for constants, unless it finds them cached in this folder.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", str(config.rootpath / ".hypothesis"))
    if config.option.basetemp or "PYTEST_DEBUG_TEMPROOT" in os.environ:
        return
    if memory := folder_in_memory():
        os.environ["PYTEST_DEBUG_TEMPROOT"] = root = tempfile.mkdtemp(dir=memory)
        os.chmod(root, 0o755)
        config.add_cleanup(functools.partial(shutil.rmtree, root, ignore_errors=True))


def _skip_unless(condition, reason):
    """Skip a test whose prerequisite is missing. Under CI, which must run every test, fail it."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def postgres_server():
    """A throwaway server, which a test may restart."""
    _skip_unless(importlib.util.find_spec("psycopg"), "the postgres extra is not installed")
    _skip_unless(binaries(), "PostgreSQL is not installed; most tests take SAGACITY_TEST_POSTGRES")
    # These settings spare the server work and memory that only a lasting database needs.
    thrifty = {"shared_buffers": "24MB", "max_wal_size": "96MB", "wal_init_zero": "off"}
    with PostgresServer(autovacuum="off", **thrifty) as server:
        yield server


@pytest.fixture
def new_postgres_store(request):
    """Makes URLs of new, empty stores on PostgreSQL. Keywords become the URL's parameters."""
    given = os.environ.get("SAGACITY_TEST_POSTGRES")
    if not given:
        yield request.getfixturevalue("postgres_server").store
        return

    import psycopg

    schemas = []

    def make(**options):
        schemas.append(f"test_{os.urandom(6).hex()}")
        return new_store(given, schema=schemas[-1], **options)

    yield make
    with psycopg.connect(given, autocommit=True) as connection:
        for schema in schemas:
            connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


@pytest.fixture
def postgres_store(new_postgres_store):
    """The URL of a new, empty store on PostgreSQL."""
    return new_postgres_store()


@pytest.fixture
def sqlite_store(tmp_path):
    """The path of a new, empty store on SQLite."""
    return str(tmp_path / "store.db")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The location of a new, empty store, of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_store")


_BOTH_PATHS = "actors", "components", "engine", "erasure", "host"
"""The folders whose tests hold the guarantees that a lone command must keep too."""


def pytest_generate_tests(metafunc):
    folder = metafunc.definition.path.relative_to(Path(__file__).parent).parts[0]
    is_lone_only = metafunc.definition.get_closest_marker("lone_only")
    if folder in _BOTH_PATHS and "store" in metafunc.fixturenames and not is_lone_only:
        metafunc.parametrize("command_path", ["lone", "batch"], indirect=True)


_SLOWEST = "test_docs.py", "crash/", "web/", "workflows/scheduling/"
"""The tests that start first, so that no core is idle while they finish."""


def pytest_collection_modifyitems(config, items):
    """In the whole suite, give each case to one store. Tests chosen by path or `-k` get both."""
    items.sort(key=lambda item: not item.nodeid.removeprefix("tests/").startswith(_SLOWEST))
    is_whole_suite = config.args_source != config.ArgsSource.ARGS and not config.option.keyword
    if is_whole_suite and not ALL_CASES:
        spare = on_the_other_store(items)
        items[:] = [item for item in items if item not in spare]
        config.hook.pytest_deselected(items=[*spare])


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector from walking every imported module again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(autouse=True)
def own_environment():
    """Keep a test from using the store of an earlier test, or of the developer's shell.

    A command that runs in this process with `--app` sets SAGACITY_STORE.
    """
    with patch.dict(os.environ):
        os.environ.pop("SAGACITY_STORE", None)
        os.environ.pop("SAGACITY_APP", None)
        yield


@pytest.fixture(autouse=True)
def command_path(request, monkeypatch):
    """With "batch" no command takes the short path. SAGACITY_TEST_PATH=batch sets that for all."""
    path = getattr(request, "param", os.environ.get("SAGACITY_TEST_PATH", "lone"))
    if path == "batch" and request.node.get_closest_marker("lone_only"):
        pytest.skip("it tests the short path")
    if path == "batch":
        monkeypatch.setattr(Dispatcher, "takes_lone_commands", lambda self: False)
    return path


@pytest.fixture(scope="session")
def code_of(tmp_path_factory):
    """Gives a folder with the code of a release, such as "0.1.0"."""

    @functools.cache
    def unpack(version):
        commit = RELEASES[version].commit
        command, root = ["git", "archive", commit, "sagacity"], Path(__file__).parents[1]
        archive = subprocess.run(command, cwd=root, capture_output=True)
        _skip_unless(archive.returncode == 0, f"this checkout lacks {commit}, which is {version}")
        folder = tmp_path_factory.mktemp("release")
        subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
        return folder

    return unpack
