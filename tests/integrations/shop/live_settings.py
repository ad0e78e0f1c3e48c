"""A less plain project: a pool or atomic requests, a router, and an alias with autocommit off."""

from shop.settings import *  # noqa: F403
from shop.settings import DATABASES

_plain = DATABASES["default"]
_is_sqlite = _plain["ENGINE"].endswith("sqlite3")
DATABASES = {
    "default": _plain | ({"ATOMIC_REQUESTS": True} if _is_sqlite else {"OPTIONS": {"pool": True}}),
    "manual": _plain | {"AUTOCOMMIT": False},
    "audit": {"ENGINE": "django.db.backends.sqlite3", "NAME": "audit.db"},
}
DATABASE_ROUTERS = ["shop.routers.Router"]
