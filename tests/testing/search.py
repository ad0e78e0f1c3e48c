"""Seeded Hypothesis runs."""

import os

from hypothesis import HealthCheck, Phase, settings


def quick(count, **options):
    return settings(
        max_examples=count,
        deadline=None,
        database=None,
        derandomize=True,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
        **{"phases": [Phase.explicit, Phase.generate, Phase.shrink], **options},
    )


def examples(few):
    """How many examples a property gets: SAGACITY_EXAMPLES asks for a longer search."""
    return int(os.environ.get("SAGACITY_EXAMPLES", few))
