"""Parses a store's URL: a libpq URL, plus `schema`, `partitions`, `lease` and `timeout`."""

import math
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from sagacity.errors import StoreUnavailable

_OURS = ("schema", "partitions", "lease", "timeout")
# Without TCP keepalives, a process would wait for hours for a server that has left the network.
_DEFAULTS = {
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "5",
    "tcp_user_timeout": "15000",
    "fallback_application_name": "sagacity",
}


@dataclass(frozen=True)
class Target:
    """The parsed URL of a PostgreSQL store: how to connect, and Sagacity's own settings."""

    options: dict[str, Any] = field(repr=False)
    location: str
    """The URL without its secrets."""
    schema: str
    partitions: int | None
    lease: float
    """The seconds after which a process that has gone silent loses its locks."""
    timeout: float
    """The seconds after which a server that has gone silent is taken to be down."""


def parse(url: str) -> Target:
    """Parse and check a store's URL.

    No error message quotes the URL, because any part of a malformed URL may be part of the
    password.
    """
    credentials, at, rest = url.partition("://")[2].partition("@")
    if at and ("@" in rest or "/" in credentials or "?" in credentials):
        raise _malformed("write @ as %40, / as %2F and ? as %3F in its user and password")
    base, _, query = url.partition("?")
    pairs = [pair.partition("=") for pair in query.split("&") if pair]
    ours = {name: unquote(value) for name, _, value in pairs if name in _OURS}
    given = _libpq_options(f"{base}?{'&'.join(''.join(p) for p in pairs if p[0] not in _OURS)}")
    if given is None:
        raise _malformed(
            "it reads postgresql://user:password@host:port/database?name=value, with special "
            f"characters percent-encoded, and takes libpq's parameters and {', '.join(_OURS)}"
        )
    if not re.fullmatch(r"[\d,]*", given.get("port", "")):
        raise _malformed("its port is not a number")
    if any("password=" in given.get(part, "").lower() for part in ("user", "host", "dbname")):
        raise _malformed("its parameters begin with ?, and are joined by &")
    schema = ours.get("schema", "sagacity")
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", schema):
        raise _malformed("schema takes up to 63 of a-z, 0-9 and _, not starting with pg_ or 0-9")
    partitions = ours.get("partitions")
    if partitions is not None and partitions not in map(str, range(1, 257)):
        raise _malformed("partitions takes a whole number from 1 to 256")
    user = f"{given['user']}@" if "user" in given else ""
    port = f":{given['port']}" if "port" in given else ""
    database = f"{user}{given.get('host', '')}{port}/{given.get('dbname', '')}"
    timeout = _seconds("timeout", ours.get("timeout", "10"))
    return Target(
        {
            **_DEFAULTS,
            "connect_timeout": str(min(math.ceil(timeout), 5)),
            **given,
            "client_encoding": "UTF8",
        },
        f"postgresql://{database}?schema={schema}",
        schema,
        None if partitions is None else int(partitions),
        _seconds("lease", ours.get("lease", "5")),
        timeout,
    )


def _seconds(name: str, text: str) -> float:
    if not (re.fullmatch(r"\d+(\.\d+)?", text) and 0.1 <= float(text) <= 3600):
        raise _malformed(f"{name} takes seconds, from 0.1 to 3600")
    return float(text)


def _libpq_options(url: str) -> dict[str, Any] | None:
    try:
        return conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        return None


def _malformed(advice: str) -> StoreUnavailable:
    return StoreUnavailable(f"the store's URL is malformed: {advice}")
