import pytest

from sagacity import Runtime, StoreUnavailable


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
    ],
)
def test_a_connection_string_is_no_path_and_its_password_is_not_shown(tmp_path, store):
    with pytest.raises(StoreUnavailable, match="a postgresql:// URL") as refusal:
        Runtime([], store=store)

    assert "swordfish" not in str(refusal.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("store", ["./env=prod.db", "by/day=1/shop.db", "ann@home.db", "a b?#%.db"])
def test_an_unusual_path_is_still_a_path(tmp_path, store):
    (tmp_path / store).parent.mkdir(parents=True, exist_ok=True)
    Runtime([], store=store).close()

    assert (tmp_path / store).stat().st_size
