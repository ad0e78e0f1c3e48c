import secrets
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from sagacity.engine.lanes.batch_policy import BatchPolicy
from sagacity.journal.application.tables import Tables
from tests.cli.conftest import new_shell  # noqa: F401
from tests.integrations.signups import create_tables

on_sqlite = pytest.mark.parametrize("store", ["sqlite"], indirect=True)
"""For behaviour in which the kind of store plays no part."""
on_app_postgres = pytest.mark.parametrize("engine", ["app-postgres"], indirect=True)


def new_database(server, template="template1"):
    """The SQLAlchemy URL of a new database. By default the database is empty."""
    import psycopg

    with psycopg.connect(server.url, autocommit=True) as connection:
        name = f"app_{secrets.token_hex(6)}"
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    return f"postgresql+psycopg://postgres@/{name}?host={server.host}"


@pytest.fixture(params=["app-sqlite", "app-postgres"])
def engine(request, tmp_path):
    """The application's database, of each kind in turn."""
    if request.param == "app-sqlite":
        engine = sa.create_engine(f"sqlite:///{tmp_path}/app.db")
    else:
        engine = sa.create_engine(new_database(request.getfixturevalue("postgres_server")))
    create_tables(engine)
    yield engine
    engine.dispose()


@pytest.fixture
def deletions(monkeypatch):
    """The runs of each deletion. After a deletion comes a rest that only a wait can end."""
    found, intact = [], Tables.forget_steps
    monkeypatch.setattr(BatchPolicy, "rest", 3600 * 10**6)
    monkeypatch.setattr(Tables, "forget_steps", lambda *a: found.append(a[2]) or intact(*a))
    return found


@contextmanager
def memory_engine():
    create_tables(engine := sa.create_engine("sqlite://"))
    yield engine
    engine.dispose()
