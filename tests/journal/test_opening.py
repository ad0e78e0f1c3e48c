"""Telling a store's path from a connection string, without showing a password."""

import pytest
from typer.testing import CliRunner

from sagacity import Runtime, StoreUnavailable
from sagacity.cli import app


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "store",
    [
        "sslmode=disable host=/run/postgresql password=swordfish",
        "Server=db;User Id=ann;Password=swordfish",
        "Data Source=db;Pwd=swordfish",
        "'dbname=shop password=swordfish'",
        "password=swordfish service=postgres://",
        "/run/db.sock password=swordfish",
        "ann:swordfish@db:5432/shop",
        " postgresql://ann:swordfish@db/shop",
        "jdbc:postgresql://db/shop?password=swordfish",
        "file:shop.db?key=swordfish",
        "postgresql+psycopg:/ann:swordfish@db/shop",
        "/srv/app/postgresql:/ann:swordfish@db/shop",
        "postgresql//ann:swordfish@db/shop",
        "//ann:swordfish@db/shop",
        "ann:swordfish/1@db/shop",
    ],
)
def test_a_connection_string_is_no_path_and_its_password_is_not_shown(tmp_path, store):
    with pytest.raises(StoreUnavailable, match="a postgresql:// URL") as refusal:
        Runtime([], store=store)

    assert "swordfish" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "store", ["./env=prod.db", "by/day=1/shop.db", "ann@home.db", "a b?#%.db", "12:00/ann@home.db"]
)
def test_an_unusual_path_is_still_a_path(tmp_path, store):
    (tmp_path / store).parent.mkdir(parents=True, exist_ok=True)
    Runtime([], store=store).close()

    assert (tmp_path / store).stat().st_size


@pytest.mark.parametrize("joint", "&;")
def test_a_password_that_a_typo_joins_to_the_databases_name_is_not_shown(joint):
    with pytest.raises(StoreUnavailable, match="malformed") as refusal:
        Runtime([], store=f"postgresql:///shop{joint}password=swordfish")

    assert "swordfish" not in str(refusal.value)


def test_a_backup_is_not_named_after_a_connection_string(tmp_path):
    Runtime([], store="shop.db").close()
    result = CliRunner().invoke(app, ["backup", "host=db password=swordfish", "--store", "shop.db"])

    assert result.exit_code
    assert "swordfish" not in result.output
    assert [file.name for file in tmp_path.iterdir()] == ["shop.db"]
