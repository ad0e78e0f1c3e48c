"""The Django interface. Django can be set up only once, so each trial needs a new process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from uuid import UUID

import django
import sqlalchemy as sa
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction
from django.test import Client

from benchmarks.features.callers import Caller
from benchmarks.features.domain import Reading
from benchmarks.features.trials import Trial
from benchmarks.measure import expect
from sagacity import Runtime
from sagacity.integrations.django import get_runtime

PROJECT = "benchmarks.features.django_project"


def _database_setting(url: sa.URL) -> dict[str, Any]:
    if url.drivername == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database}
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": url.database,
        "USER": url.username,
        "HOST": url.host,
        "PORT": url.port,
        "OPTIONS": {"pool": True, **url.query},
    }


class DjangoCaller(Caller):
    """Sends commands from views, with no middleware, and reaches the database through the ORM."""

    def __init__(self, trial: Trial) -> None:
        super().__init__(trial)
        settings.configure(
            ALLOWED_HOSTS=["testserver"],
            DATABASES={"default": _database_setting(self.place.create_database())},
            INSTALLED_APPS=["sagacity.integrations.django"],
            ROOT_URLCONF=PROJECT,
            SAGACITY={"COMPONENTS": f"{PROJECT}.COMPONENTS", "STORE": self.place.store},
        )
        django.setup()
        from benchmarks.features import django_project  # A model needs the settings.

        call_command("migrate", verbosity=0)
        with connection.schema_editor() as editor:
            editor.create_model(django_project.Row)
        self.project = django_project
        self.transactional_projector = django_project.Transactional
        self.transactional_workflow = django_project.inserting
        self.client = Client()

    @asynccontextmanager
    async def open(self, *components: object) -> AsyncIterator[Runtime]:
        self.project.COMPONENTS += components
        self.runtime = get_runtime()
        try:
            yield self.runtime
        finally:
            self.runtime.close()

    open_with_database = open

    def _post(self, path: str, command: Reading) -> int:
        return self.client.post(path, command.model_dump_json(), "application/json").status_code

    async def ask(self, command: Reading) -> None:
        expect("the status", self._post("/ask", command), 200)

    async def tell(self, command: Reading) -> None:
        expect("the status", self._post("/tell", command), 202)

    async def tell_in_transaction(self, command: Reading) -> None:
        with transaction.atomic():
            self.meter(command).tell(command, within=connection)

    def ids_in_database(self) -> list[UUID]:
        return list(self.project.Row.objects.values_list("id", flat=True))
