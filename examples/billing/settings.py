"""Two SQLite files, unless the environment names PostgreSQL databases."""

import os
import secrets
from typing import Any

SECRET_KEY = secrets.token_hex()  # Nothing is signed.
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "examples.billing.views"
WSGI_APPLICATION = "examples.billing.wsgi.application"
INSTALLED_APPS = ["examples.billing", "sagacity.integrations.django"]
database: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "billing.db"}
if name := os.environ.get("BILLING_DATABASE"):  # PGHOST, PGUSER and the like say where it is.
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": name, "OPTIONS": {"pool": True}}
DATABASES = {"default": database}
SAGACITY = {
    "COMPONENTS": "examples.billing.components.COMPONENTS",
    "STORE": os.environ.get("SAGACITY_STORE", "billing-journal.db"),
}
