"""Arranges the nodes of a trace as the lines that `sagacity trace` draws.

A message or an aggregate's event is one line, under its cause. A workflow's run records several
events for each operation, and many more for its own bookkeeping. So a run is drawn as one line,
with a line for each operation under it, and under each operation what that caused.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from sagacity.cli.printing import as_json, brief
from sagacity.inspection import Trace, TraceNode
from sagacity.inspection.operations import named
from sagacity.journal.causes import FailedOperation
from sagacity.workflows.history.events import DROPPED

_DATA_CHARACTERS = 120
_COLOURS = {"rejected": "yellow", "dead": "red", "pending": "cyan", "discarded": "red"}
_VERBS = {"command": "ask", "message": "receive", "timer": "sleep"}
"""The method of `RunContext` for each kind of operation that is not named after its method."""
_REMARKS_ON_RUN = {
    "RunForked": "forked from {original}",
    "RunCancelled": "cancelled",
    "GatherFailed": "{step} failed: {error}",
    "RaceDecided": "{step} won by branch {winner}",
}
_REMARKS_ON_OPERATION = {
    "StepEndedLate": "a lost attempt reported late: {ending}",
    "StepVoided": "did not commit",
    "StepReplayed": "replayed",
    "CompensationReplayed": "replayed",
    "CompensationDiscarded": "discarded",
    "CompensationSkipped": "nothing to undo",
    "MessageReturned": "its message is unread again",
}
_OWN_TIMERS = "Alarm", "GoOn", "WaitOver"
_AFTER_START = *_OWN_TIMERS, "RunMessage", "CancelRun", "UndoRun"
"""The commands to a run that do not start it."""

Data = dict[str, Any]


@dataclass(eq=False)
class Line:
    """One line of the drawing. Its `node` gives its time, its place among others and its marks."""

    node: TraceNode
    text: str
    ending: str = ""
    """How an operation ended, which is known only after its line has been made."""
    colour: str | None = None
    parent: "Line | None" = None
    children: list["Line"] = field(default_factory=list)

    def put_under(self, parent: "Line | None") -> None:
        """Make this line a child of `parent`, unless that would close a circle."""
        above = parent if self.children or parent is self else None
        while above is not None:
            if above is self:
                return
            above = above.parent
        if parent is not None:
            self.parent = parent
            parent.children.append(self)


def outline(trace: Trace) -> list[Line]:
    """Return the lines that have no cause in the trace, each with its effects under it."""
    nodes = trace.nodes
    lines = {
        node.index: Line(node, _describe(node), colour=_COLOURS.get(node.status))
        for node in nodes
        if node.kind != "step"
    }
    # A run that continued as new has lost its first events, so only its address leads to its start.
    starts = {
        (line.node.domain, line.node.root): line
        for line in reversed(in_order([*lines.values()]))
        if line.node.status == "accepted" and line.node.type not in _AFTER_START
    }
    runs: dict[tuple[str, str], _Run] = {}
    # For each event of a run, the line under which its effects belong.
    shown_in: dict[int, Line] = {}
    for node in sorted((n for n in nodes if n.kind == "step"), key=lambda n: n.sequence or 0):
        cause = None if node.parent is None else lines.get(node.parent)
        if (run := runs.get(address := (node.domain, node.root))) is None:
            start = starts.get(address) or Line(node, "")
            run = runs[address] = _Run(start, node, is_whole=not trace.truncated)
        shown_in[node.index] = run.read(node, cause)

    for line in lines.values():
        node, run = line.node, runs.get((line.node.domain, line.node.root))
        cause = None if node.parent is None else lines.get(node.parent) or shown_in[node.parent]
        if run and node.type in _OWN_TIMERS and node.status == "accepted":
            line.text = ""  # The run's own lines say what came of the timer.
        if run and line is not run.line:
            cause = run.place_of(node, cause)
        line.put_under(cause)
    everything = dict.fromkeys([*lines.values(), *(run.line for run in runs.values())])
    return in_order([line for line in everything if line.parent is None])


def in_order(lines: list[Line]) -> list[Line]:
    """Sort lines by time. A line with no text is replaced by the lines under it."""
    shown = (each for line in lines for each in ([line] if line.text else line.children))
    return sorted(shown, key=lambda line: line.node.order)


class _Run:
    """Reads a run's events in order, and makes the run's lines."""

    def __init__(self, line: Line, first: TraceNode, *, is_whole: bool) -> None:
        """`line` becomes the run's line. It is that of the run's start, if the trace has that.

        `is_whole` is false if the trace may lack the run's latest events.
        """
        self.line, issuer = line, f" from {line.node.issuer}" if line.node.issuer else ""
        given = first.data.get("input") if line.node is first else line.node.data
        shown = "" if given is None else _short(brief(given))
        line.text = f"run {first.domain}/{first.root}{issuer}  {shown}".rstrip()
        self._is_whole, self._is_queued = is_whole, False
        self._top = self.line
        """The run's line, or the command with which its parent has it undone."""
        self._begin_generation()

    def _begin_generation(self) -> None:
        self._operations: dict[str, Line] = {}
        """The line of each operation, or of its compensation once that has begun."""
        self._kinds: dict[str, str] = {}
        self._undone: set[str] = set()
        self._undoing: dict[str, Line] = {}
        """For each operation that is to be undone, the line that says why."""
        self._attempts: dict[Line, int] = defaultdict(int)
        self._messages: dict[int | None, Any] = {}
        """The messages that have arrived, by the sequence of their arrival."""
        self._value = ""

    def place_of(self, message: TraceNode, cause: Line | None) -> Line:
        """Return the line under which a message to this run belongs."""
        key = message.data.get("step") if isinstance(message.data, dict) else None
        is_own = message.kind in ("timer", "delivery") and isinstance(key, str)
        return (self._operations.get(str(key)) if is_own else None) or cause or self._top

    def read(self, node: TraceNode, cause: Line | None) -> Line:
        """Take in an event, and return the line under which the event's effects belong."""
        # An event of an older release may lack a field, and a damaged event has none.
        data: Data = defaultdict(lambda: None, node.data)
        if data["step"] is not None and node.type not in _REMARKS_ON_RUN:
            return self._read_operation(node, data)
        match node.type:
            case "RunAwaited" if data["is_recall"] and cause:
                self._top = cause
            case "MessageArrived":
                self._messages[node.sequence] = data["message"]
                if cause is None:
                    return _add(self._top, node, f"message  {_short(brief(data['message']))}")
            case "MessagesKept":
                self._messages |= {each["arrival"]: each["message"] for each in data["unread"]}
            case "RunQueued":
                self._is_queued = True
                return _add(self._top, node, "queued for its limit")
            case "RunAdmitted" if self._is_queued:
                self._is_queued = False
                return _add(self._top, node, "left the queue")
            case "RunContinued":
                self._begin_generation()
                return _add(self._top, node, f"continued as new  {_short(brief(data['input']))}")
            case "RunReturned":
                self._value = _result(data["value"])
            case "Undoing" if data["steps"]:
                line = _add(self._top, node, f"undoing {data['scope']}")
                self._undoing |= dict.fromkeys(data["steps"], line)
            case "RunCompensating" if data["steps"] != []:
                line = _add(self._top, node, f"undoing the run, after {data['error']}")
                self._undoing |= dict.fromkeys(data["steps"] or self._operations, line)
            case "RunEnded":
                error, state = data["error"], str(data["state"]).upper()
                text = f"ended {state}{f': {error}' if error else self._value}"
                return _add(self._top, node, text, "yellow" if error else None)
            case type if type in _REMARKS_ON_RUN:
                return _add(self._top, node, _REMARKS_ON_RUN[type].format_map(data))
        return self._top

    def _read_operation(self, node: TraceNode, data: Data) -> Line:
        key = data["step"]
        is_undo = node.type in ("CompensationStarted", "CompensationFailed")
        if is_undo and key not in self._undone:
            self._undone.add(key)
            self._operations[key] = _add(self._undoing.get(key, self._top), node, f"undo {key}")
        elif node.type in ("StepStarted", "WaitingFor", "Reused") and key not in self._operations:
            self._kinds[key] = data["kind"] or "step"
            self._operations[key] = _add(self._top, node, _heading(key, self._kinds[key], data))
        if (line := self._operations.get(data["to"] or key)) is None:
            return self._top
        attempt = f"attempt {self._attempts[line]}"
        match node.type:
            case "StepStarted" | "CompensationStarted":
                self._attempts[line] += 1
            case "StepSucceeded" | "CompensationSucceeded":
                # The lines under a command or a child run show its result.
                if self._kinds.get(key) == "step":
                    line.ending = _result(data["result"])
                if self._attempts[line] > 1:
                    _add(line, node, f"{attempt} succeeded")
            case "StepFailed" if data["error"] == DROPPED:
                line.ending = "  STOPPED"
            case "StepFailed" if data["refusal"] and self._kinds.get(key) != "step":
                pass  # The lines of the command or of the child run show the refusal.
            case "StepFailed" | "CompensationFailed":
                what = f"{attempt} failed" if self._attempts[line] else "failed"
                return _add(line, node, f"{what}: {data['error']}", "yellow")
            case "LeftRunning" if data["error"]:
                return _add(line, node, data["error"], "yellow")
            case "Reused":
                failure = f": {data['error']}" if data["error"] and data["has_failed"] else ""
                line.ending = f"{_result(data['result'])}  REUSED{failure}"
            case "WaitingFor" if self._is_whole:
                line.ending = "  WAITING"
            case "MessageRead":
                line.ending = _result(self._messages.get(data["arrival"]))
            case "Replied":
                reason = data["refusal"] and f"refused: {data['refusal']['reason']}"
                return _add(line, node, reason or f"replied{_result(data['value'])}")
            case "TimeUp":
                line.ending = "" if self._kinds.get(key) == "timer" else "  TIMED OUT"
            case "Withdrawn":
                line.ending = "  STOPPED"
            case "CompensationSkipped" if key not in self._undone:
                pass
            case type if type in _REMARKS_ON_OPERATION:
                return _add(line, node, _REMARKS_ON_OPERATION[type].format_map(data))
        return line


def _add(parent: Line, node: TraceNode, text: str, colour: str | None = None) -> Line:
    line = Line(node, text, colour=colour)
    line.put_under(parent)
    return line


def _heading(key: str, kind: str, data: Data) -> str:
    """Name an operation by its method and its key, and add what the run gave it."""
    verb, arguments = _VERBS.get(kind, kind), data["arguments"] or []
    is_named_for_method = kind != "step" and FailedOperation(key, "action").name in (verb, "answer")
    name = key if is_named_for_method else f"{verb} {key}"
    given = ""
    if kind == "step":
        given = brief(named(arguments, data["names"] or ""))
    elif kind == "message" and arguments:
        given = " or ".join(arguments[0])
    elif kind == "timer" and arguments:
        given = f"{arguments[0]:g}s" if isinstance(arguments[0], int | float) else arguments[0]
    return f"{name}  {_short(str(given))}".rstrip()


def _result(value: object) -> str:
    return "" if value is None else f"  = {_short(as_json(value))}"


def _short(text: str) -> str:
    return f"{text[:_DATA_CHARACTERS]}…" if len(text) > _DATA_CHARACTERS else text


def _describe(node: TraceNode) -> str:
    """Return the line of a node that is not an event of a run."""
    where = f"{node.domain}/{node.root}" if node.root else node.domain
    if node.kind == "verdict":
        return f"dead letter {node.letter_id} of {where} {node.status.upper()}, after {node.reason}"
    data = _short(brief(node.data))
    if node.sequence is not None:
        return f"{node.kind} {node.type} {where}#{node.sequence}  {data}".rstrip()
    issuer = f" from {node.issuer}" if node.issuer else ""
    if node.kind == "compensation":
        text = f"compensation for {node.data.get('rejected_command')} → {where}"
    elif node.kind == "delivery":
        text = f"delivery of {node.type} → {where}"
    elif node.type == "RunMessage" and "message" in node.data:
        fields = _short(brief(node.data["message"]))
        text = f"message {node.data['message_type']} → {where}{issuer}  {fields}".rstrip()
    else:
        group = f" in group {node.group}" if node.group else ""
        text = f"{node.kind} {node.type} → {where}{issuer}{group}  {data}".rstrip()
    endings = {
        "rejected": f"  REFUSED ({node.code}): {node.reason}",
        "dropped": "  DROPPED with its group",
        "dead": f"  DEAD LETTER {node.letter_id}: {node.reason}",
        "pending": f"  PENDING: {node.reason}",
    }
    return text + endings.get(node.status, "")
