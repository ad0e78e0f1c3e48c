"""The application for `runserver` and gunicorn."""

import os

from django.core.wsgi import get_wsgi_application

from sagacity.integrations.django import get_runtime

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.billing.settings")
application = get_wsgi_application()
get_runtime()  # So that cron and waiting runs go on before the first request.
