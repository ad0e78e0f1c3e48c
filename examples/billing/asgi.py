"""The application for an ASGI server."""

import os

from django.core.asgi import get_asgi_application

from sagacity.integrations.django import with_lifespan

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.billing.settings")
application = with_lifespan(get_asgi_application())
