"""Copies of the stores that releases wrote."""

import shutil
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, urlsplit


class Release(NamedTuple):
    commit: str
    format: int


RELEASES = {"0.1.0": Release("d8b7e17", 1), "0.2.0": Release("0b0f0a3", 2)}


def lay_down(version, store, name="store"):
    folder = Path(__file__).parent / version
    if not store.startswith("postgres"):
        shutil.copyfile(folder / f"{name}.sqlite", store)
        return

    import psycopg

    [schema] = parse_qs(urlsplit(store).query)["schema"]
    with psycopg.connect(store.replace(f"schema={schema}", "").rstrip("?&")) as connection:
        connection.execute(f"CREATE SCHEMA {schema}; SET LOCAL search_path = {schema}")
        connection.execute((folder / f"{name}.sql").read_text(encoding="utf-8"))
