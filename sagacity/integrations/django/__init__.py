"""A Django app: a runtime for each process, on the project's own database."""

from sagacity.extras import needs_extra

with needs_extra("django", "sagacity.integrations.django"):
    from sagacity.integrations.django.database import Database
    from sagacity.integrations.django.job_connections import recycle_connections
    from sagacity.integrations.django.lifespan import with_lifespan
    from sagacity.integrations.django.runtimes import (
        aget_runtime,
        get_runtime,
        simulate,
        use_runtime,
    )

__all__ = [
    "Database",
    "aget_runtime",
    "get_runtime",
    "recycle_connections",
    "simulate",
    "use_runtime",
    "with_lifespan",
]
