"""Seeded Hypothesis runs."""

from hypothesis import HealthCheck, Phase, settings


def quick(examples, **options):
    return settings(
        max_examples=examples,
        deadline=None,
        database=None,
        derandomize=True,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
        **{"phases": [Phase.explicit, Phase.generate, Phase.shrink], **options},
    )
