"""The stores that tests run on.

PostgreSQL is the database at the URL in SAGACITY_TEST_POSTGRES, or else a throwaway server. Add
`-k "not postgres"` to leave it out.
"""

import importlib.util
import os
import subprocess
from pathlib import Path

import pytest

from tests.postgres_server import PostgresServer, binaries, new_store


def _skip_unless(condition, reason):
    """Skip a test whose prerequisite is missing. Under CI, which must run every test, fail it."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def postgres_server():
    """A throwaway server, which a test may restart."""
    _skip_unless(importlib.util.find_spec("psycopg"), "the postgres extra is not installed")
    _skip_unless(binaries(), "PostgreSQL is not installed; most tests take SAGACITY_TEST_POSTGRES")
    with PostgresServer(autovacuum="off") as server:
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


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """A folder with the code of 0.1.0."""
    archive = subprocess.run(
        ["git", "archive", "d8b7e17", "sagacity"],
        cwd=Path(__file__).parents[1],
        capture_output=True,
    )
    _skip_unless(archive.returncode == 0, "this checkout lacks d8b7e17, the commit of 0.1.0")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    return folder
