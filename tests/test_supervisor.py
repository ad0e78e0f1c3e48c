"""The supervisor's decision after a failure, and the validation of `Retry`."""

import pytest

from sagacity import Rejected, Retry, UnknownShape
from sagacity.errors import Undeliverable
from sagacity.supervisor import AwaitCode, Park, Restart, decide

RETRY = Retry(attempts=5, delay=1, factor=3, max_delay=10)


@pytest.mark.parametrize(
    ("error", "attempt", "decision"),
    [
        (ValueError(), 1, Restart(1)),
        (ValueError(), 2, Restart(3)),
        (SystemExit(), 3, Restart(9)),
        (ValueError(), 4, Restart(10)),
        (ValueError(), 5, Park()),
        (ValueError(), 6, Park()),
        (Undeliverable(), 1, Park()),
        (Rejected("no"), 1, Park()),
        (UnknownShape(), 1, AwaitCode()),
        (UnknownShape(), 5, AwaitCode()),
    ],
)
def test_the_decision_follows_from_the_error_and_the_attempt(error, attempt, decision):
    assert decide(error, attempt, RETRY) == decision


def test_the_pause_stays_capped_after_any_number_of_attempts():
    assert decide(ValueError(), 10**6, Retry(attempts=10**9)) == Restart(30)


@pytest.mark.parametrize(
    "options",
    [{"attempts": 0}, {"delay": -1}, {"max_delay": -1}, {"factor": 0.5}, {"delay": float("nan")}],
)
def test_a_policy_that_cannot_work_is_refused(options):
    with pytest.raises(ValueError, match="Retry"):
        Retry(**options)
