"""The setting `SAGACITY`."""

from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

_REQUIRED = "COMPONENTS", "STORE"
_OPTIONAL = "DATABASE", "SERVICES", "CONFIG", "RETRY", "BACKGROUND"


def read_setting() -> dict[str, Any]:
    """Check the setting, and give it as `Runtime`'s arguments. Dotted paths stay strings."""
    setting = getattr(settings, "SAGACITY", None)
    if not isinstance(setting, dict) or not all(setting.get(name) for name in _REQUIRED):
        raise ImproperlyConfigured(
            'set SAGACITY = {"COMPONENTS": "shop.domain.COMPONENTS", "STORE": a path or a URL}'
        )
    for name in setting.keys() - {*_REQUIRED, *_OPTIONAL}:
        raise ImproperlyConfigured(
            f"SAGACITY has no {name!r}; it takes {', '.join(_REQUIRED + _OPTIONAL)}"
        )
    if (alias := setting.get("DATABASE", "default")) not in settings.DATABASES:
        raise ImproperlyConfigured(f"SAGACITY's DATABASE, {alias!r}, is not among DATABASES")
    if str(setting["STORE"]) == str(settings.DATABASES[alias].get("NAME")) != ":memory:":
        raise ImproperlyConfigured("SAGACITY's STORE must be another file than the database's")
    return {"database": alias} | {name.lower(): value for name, value in setting.items()}


def imported(value: Any) -> Any:
    """Import a value that is a dotted path. If the result is a function, call it."""
    found = import_string(value) if isinstance(value, str) else value
    return found() if callable(found) and not isinstance(found, type) else found
