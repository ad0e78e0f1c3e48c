"""The app's configuration: what it installs in the project, and its system checks."""

from contextlib import suppress
from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from sagacity.config import ConfigError
from sagacity.integrations.django.database import check_alias
from sagacity.integrations.django.routing import install_router
from sagacity.integrations.django.setting import read_setting
from sagacity.integrations.django.sqlite import make_writers_wait


class SagacityConfig(AppConfig):
    """Prepares the project's database for Sagacity. It opens no runtime and no connection."""

    name = "sagacity.integrations.django"
    label = "sagacity"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        checks.register(_check_setup)
        install_router()
        with suppress(ImproperlyConfigured):  # The system check reports it.
            make_writers_wait(read_setting()["database"])


def _check_setup(**_: Any) -> list[checks.CheckMessage]:
    try:
        check_alias(read_setting()["database"])
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="sagacity.E001")]
    except ConfigError as error:
        hint = 'SAGACITY["DATABASE"] names the alias in DATABASES that Sagacity uses.'
        return [checks.Error(str(error), hint=hint, id="sagacity.E002")]
    return []
