"""Copies of the stores that releases wrote."""

import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit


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
