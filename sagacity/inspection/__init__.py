"""The queries behind the command line and the console. Most need none of the user's code."""

from sagacity.inspection.inspector import Inspector
from sagacity.inspection.plain import plain
from sagacity.inspection.views import (
    AttemptView,
    EditView,
    EventView,
    LetterGroup,
    LetterView,
    Match,
    Page,
    RefusalView,
    ResolutionView,
    RunDetail,
    RunView,
    StateView,
    StatusView,
    StepView,
    Throughput,
    Trace,
    TraceNode,
)
from sagacity.journal.error_sites import Frame

__all__ = [
    "AttemptView",
    "EditView",
    "EventView",
    "Frame",
    "Inspector",
    "LetterGroup",
    "LetterView",
    "Match",
    "Page",
    "RefusalView",
    "ResolutionView",
    "RunDetail",
    "RunView",
    "StateView",
    "StatusView",
    "StepView",
    "Throughput",
    "Trace",
    "TraceNode",
    "plain",
]
