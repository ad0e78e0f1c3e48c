"""Seeded Hypothesis runs."""

import os

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.sampling import sampled

_SCHEDULES = int(os.environ.get("SAGACITY_SCHEDULES", sampled(50)))
PART = min(_SCHEDULES, 250)
parts = pytest.mark.parametrize("part", range(-(-_SCHEDULES // PART)))
"""A long search comes in parts of `PART` examples, each with its own seed."""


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
    """Return a property test's number of examples: SAGACITY_EXAMPLES, or a sample of `few`."""
    return int(os.environ.get("SAGACITY_EXAMPLES", sampled(few)))
