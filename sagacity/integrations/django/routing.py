"""Sagacity in a project with several databases: where its tables go, and what a job may touch."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router

from sagacity.errors import Rejected
from sagacity.integrations.django.setting import read_setting
from sagacity.journal.application.database import VENDORS

_WRITE = re.compile(
    r"(\s|/\*.*?\*/|--[^\n]*\n)*"  # Comments may come first.
    r"((INSERT|UPDATE|DELETE|MERGE|REPLACE|TRUNCATE|CREATE|ALTER|DROP)\b"
    r"|WITH\b.*[()]\s*(INSERT|UPDATE|DELETE|MERGE)\b)",
    re.IGNORECASE | re.DOTALL,
)

_job_alias: ContextVar[str | None] = ContextVar("job_alias", default=None)
"""The database of the transactional job that is running."""


class _Router:
    """Goes before the project's own routers, and leaves to them all that it does not decide."""

    def allow_migrate(self, db: str, app_label: str, **_: Any) -> bool | None:
        if app_label != "sagacity":
            return None
        if connections[db].vendor not in VENDORS:
            return False
        # Other aliases are not ruled out: a project may migrate the same database through one.
        return True if db == _own_alias() else None

    def db_for_read(self, model: Any, **hints: Any) -> str | None:
        """A job reads in its own transaction, and not from a replica that lacks its writes."""
        if (alias := _job_alias.get()) and router.db_for_write(model, **hints) == alias:
            return alias
        return None


def _own_alias() -> str | None:
    with suppress(ImproperlyConfigured):
        return str(read_setting()["database"])
    return None


def install_router() -> None:
    if not any(isinstance(each, _Router) for each in router.routers):
        router.routers = [_Router(), *router.routers]


@contextmanager
def confined_to(alias: str) -> Iterator[None]:
    """Refuse writes to other databases during the block, since its rollback would leave them."""

    def refuse_writes(execute: Callable[..., Any], sql: Any, *others: Any) -> Any:
        if _WRITE.match(str(sql)):
            _parameters, _many, context = others
            raise Rejected(
                f"a transactional job can write only to the database {alias!r}, and not to "
                f"{context['connection'].alias!r}. Make that write in a step or a projector that "
                'is not transactional, or name its database in SAGACITY["DATABASE"]',
                code="other_database",
            )
        return execute(sql, *others)

    with ExitStack() as stack:
        stack.callback(_job_alias.reset, _job_alias.set(alias))
        for other in connections.all():
            if other.alias != alias:
                stack.enter_context(other.execute_wrapper(refuse_writes))
        yield
