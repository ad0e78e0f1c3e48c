"""The queries behind the command line and the console. Most need none of the user's code."""

from sagacity.inspection.inspector import Inspector
from sagacity.inspection.plain import plain
from sagacity.inspection.views import (
    EventView,
    LetterGroup,
    LetterView,
    Match,
    Page,
    ResolutionView,
    RunDetail,
    RunView,
    StatusView,
    StepView,
    Throughput,
    Trace,
    TraceNode,
)

__all__ = [
    "EventView",
    "Inspector",
    "LetterGroup",
    "LetterView",
    "Match",
    "Page",
    "ResolutionView",
    "RunDetail",
    "RunView",
    "StatusView",
    "StepView",
    "Throughput",
    "Trace",
    "TraceNode",
    "plain",
]
