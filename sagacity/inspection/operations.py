"""Building the views of a run's operations and their attempts from the run's events."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from sagacity.client.reader import Reader
from sagacity.codec.packing import readable, unpack_payload
from sagacity.components.registry import Registry
from sagacity.components.replies import ANSWER
from sagacity.inspection.plain import plain
from sagacity.inspection.views import AttemptView, Phase, StepStatus, StepView
from sagacity.journal.error_sites import Frame
from sagacity.journal.records import EventRow
from sagacity.model import DELAY, FOR_LIMIT, SECOND, Address, Message, to_datetime
from sagacity.workflows.history.events import DROPPED
from sagacity.workflows.history.signals import AttemptEnded
from sagacity.workflows.steps.signatures import SUMMARY

_OF_ACTION = {
    *("StepStarted", "StepSucceeded", "StepFailed", "StepEndedLate", "StepParked", "Reused"),
    *("WaitingFor", "MessageRead", "MessageReturned", "TimeUp", "Withdrawn"),
}
_OF_COMPENSATION = {f"Compensation{what}" for what in ("Started", "Succeeded", "Failed", "Skipped")}
_OF_EITHER = {"AttemptQueued", "AttemptBegan", "VoidStarted", "StepVoided"}
"""These events are of an operation's compensation if that has begun, and else of its action."""
_OF_OPERATIONS = _OF_ACTION | _OF_COMPENSATION | _OF_EITHER
_WANTED = _OF_OPERATIONS | {"MessageArrived", "MessagesKept", "EndDelayed"}

Data = dict[str, Any]
Activity = Literal["queued", "running", "delayed", None]


def _value_of(packed: Data | None) -> Any:
    """Decode a user's value in an event's data."""
    return None if packed is None else plain(readable(packed["packed"]))


def named(values: Iterable[Any], recorded_names: str) -> dict[str, Any]:
    """Pair a step's arguments with their names.

    The arguments of `*args` share a name, and releases before 0.3 recorded no names. Those
    arguments are told apart by their positions.
    """
    names, found = recorded_names.split(), {}
    for index, value in enumerate(values):
        name = names[index] if index < len(names) else "argument"
        found[name if names.count(name) == 1 else f"{name} {index + 1}"] = value
    return found


def news_in(message: Message) -> Data | None:
    """If a message tells a run how an attempt ended, return its data, with the attempt's `step`."""
    if message.type not in (AttemptEnded.__name__, ANSWER.name):
        return None
    if not isinstance(data := readable(message.payload), dict):
        return None
    if "token" in data:
        is_success = not (data["error"] or data["refusal"])
        error = data["error"] or (data["refusal"] or {}).get("reason")
        step, ending = data["token"].partition(" ")[2], "succeeded" if is_success else "raised"
        return {**data, "step": step, "ending": ending, "error": error}
    return data if "step" in data else None


@dataclass(slots=True)
class _Progress:
    """The view of an action or a compensation, and what its latest attempt has been doing."""

    view: StepView
    since: int
    activity: Activity = None
    is_voiding: bool = False

    def turn_to(self, activity: Activity, at: int) -> None:
        """Add the time since the last change to the attempt's totals, and begin an activity."""
        view, seconds = self.view, max(at - self.since, 0) / SECOND
        if self.activity == "queued":
            view.queued_seconds += seconds
            view.history[-1].queued_seconds += seconds
        elif self.activity == "running":
            view.running_seconds += seconds
            view.history[-1].running_seconds += seconds
        self.activity, self.since = activity, at

    def go_on(self, activity: Activity, at: int) -> None:
        """Note that the latest attempt has begun, or has moved to a queue."""
        view = self.view
        self.turn_to(activity, at)
        view.history[-1].began_at = to_datetime(at) if activity == "running" else None
        is_retry = activity != "running" and view.error is not None
        view.status = "retrying" if is_retry else "running" if activity == "running" else "queued"
        view.ended_at = None

    def end(self, status: StepStatus, at: int) -> None:
        self.turn_to(None, at)
        self.view.status, self.view.ended_at, self.is_voiding = status, to_datetime(at), False

    def succeed(self, status: StepStatus, result: Any, at: int) -> None:
        view = self.view
        self.end(status, at)
        view.error, view.traceback, view.frames = None, "", ()
        if view.phase == "action":
            view.result = _receipt(result) if view.kind == "command" else result
            view.has_result = True

    def fail(self, status: StepStatus, data: Data, at: int) -> None:
        view, has_attempt = self.view, self.activity is not None
        self.end(status, at)
        view.error, view.traceback = data["error"], data.get("traceback", "")
        site = data.get("site")
        view.frames = tuple(Frame(**each) for each in site["frames"]) if site else ()
        if has_attempt:
            last = view.history[-1]
            last.error, last.traceback, last.frames = view.error, view.traceback, view.frames

    def drop(self, at: int) -> None:
        """End an action that its run no longer wanted. It keeps its last real attempt's error."""
        view = self.view
        self.turn_to(None, at)
        if view.kind == "step":
            view.history.pop()
        self.end("cancelled" if view.history else "never ran", at)


class Operations:
    """Reads a run's events in order, and keeps a view of each action and each compensation."""

    def __init__(self, registry: Registry, rows: Iterable[EventRow]) -> None:
        self._public = registry.public_name
        self._steps: dict[tuple[str, Phase], _Progress] = {}
        self._unread: dict[int, Any] = {}
        """The unread messages, by the sequence of their arrival."""
        self._arrivals: dict[str, int] = {}
        """The arrival of the message that each `receive` took."""
        for row in rows:
            if row.type == "RunContinued":  # A subscriber may be keeping the earlier events.
                self._steps, self._unread = {}, {}
            elif row.type in _WANTED:
                self._read(row, unpack_payload(row.payload)[1])

    def unread(self) -> list[Any]:
        return [self._unread[arrival] for arrival in sorted(self._unread)]

    def running(self) -> int:
        return sum(each.activity == "running" for each in self._steps.values())

    def hear(self, message: Message) -> None:
        """Take in a message that waits in the run's lane, if it says that an attempt ended."""
        if (data := news_in(message)) is None:
            return
        step = self._latest(data["step"])
        if step is not None and step.activity == "running":
            if data["ending"] == "succeeded":
                step.succeed("returned", plain(data.get("result")), max(message.at, step.since))
            else:
                step.fail("failed", data, max(message.at, step.since))

    def views(self, now: int) -> list[StepView]:
        """Return the views, in the order in which they began, with their times counted to `now`."""
        for step in self._steps.values():
            step.turn_to(step.activity, now)
            view = step.view
            view.attempts = sum(each.began_at is not None for each in view.history)
            if view.phase == "compensation" and (done := self._steps.get((view.name, "action"))):
                for field in ("kind", "domain", "root", "arguments", "result", "has_result"):
                    setattr(view, field, getattr(done.view, field))
        return [step.view for step in self._steps.values()]

    def _latest(self, key: str) -> _Progress | None:
        return self._steps.get((key, "compensation")) or self._steps.get((key, "action"))

    def _read(self, row: EventRow, data: Data) -> None:
        if row.type == "MessageArrived":
            self._unread[row.sequence or 0] = _value_of(data["message"])
        elif row.type == "MessagesKept":
            self._unread |= {each["arrival"]: _value_of(each["message"]) for each in data["unread"]}
        elif row.type == "EndDelayed":
            if (step := self._latest(data["step"])) is not None and step.activity == "running":
                step.turn_to("running", max(data["ended_at"], step.since))
                step.since = row.at
        elif row.type in _OF_EITHER:
            if (step := self._latest(data["step"])) is not None:
                self._move(step, row, data)
        elif data.get("kind") not in ("gather", "reply"):
            is_action = row.type in _OF_ACTION and not data.get("is_undo")
            name: tuple[str, Phase] = data["step"], "action" if is_action else "compensation"
            if (step := self._steps.get(name)) is None:
                view = StepView(*name, "running", to_datetime(row.at))
                self._describe(view, data)
                step = self._steps[name] = _Progress(view, row.at)
            self._change(step, row, data)

    def _describe(self, view: StepView, data: Data) -> None:
        """Fill in what the event that began an operation says about its kind and its arguments."""
        view.kind, given = data.get("kind", "step"), data.get("arguments") or []
        values = [*map(_argument, given)]
        if view.kind in ("command", "child") and len(given) == 3:
            view.domain, view.root = self._public(values[0]), values[1]
            view.arguments = {
                "input" if view.kind == "child" else given[2]["packed_type"]: values[2]
            }
        elif view.kind == "message":
            view.arguments = {"takes": " or ".join(values[0])}
        elif view.kind == "step":
            view.arguments = named(values, data.get("names", ""))

    def _move(self, step: _Progress, row: EventRow, data: Data) -> None:
        """Follow an attempt through its queues, or through the check of whether it committed."""
        view = step.view
        if row.type == "VoidStarted":
            if step.activity is not None:
                step.fail("running", data, row.at)
            view.status, view.ended_at, step.is_voiding = "running", None, True
        elif row.type == "StepVoided":
            step.end("failed", row.at)
        elif step.is_voiding or not view.history:
            return
        elif row.type == "AttemptBegan":
            step.go_on("running", row.at)
            view.until = None
        else:
            step.go_on("delayed" if data["queue"] == DELAY else "queued", row.at)
            view.until = data["until"] and to_datetime(data["until"])
            if data["queue"].startswith(FOR_LIMIT):
                view.limit = self._public(data["queue"].removeprefix(FOR_LIMIT))

    def _change(self, step: _Progress, row: EventRow, data: Data) -> None:
        view, at = step.view, row.at
        match row.type:
            case "StepStarted" | "CompensationStarted":
                step.turn_to(None, at)
                view.history.append(AttemptView(len(view.history) + 1))
                step.go_on("queued" if data.get("queue") else "running", at)
            case "StepSucceeded" | "CompensationSucceeded":
                step.succeed("succeeded", _value_of(data.get("result")), at)
            case "StepFailed" if data["ending"] != "rejected":
                step.fail("in doubt", data, at)
            case "StepFailed" if data["error"] == DROPPED:
                view.until = None
                step.drop(at)
            case "StepFailed":
                step.fail("rejected" if _is_refusal(data) else "failed", data, at)
            case "StepEndedLate" if data["ending"] == "succeeded":
                error = view.error
                step.succeed("succeeded", _value_of(data["result"]), at)
                view.error = error and f"it succeeded late, after this: {error}"
            case "StepParked":
                step.end("dead", at)
            case "CompensationFailed":
                step.fail("dead" if data["exhausted"] else "failed", data, at)
            case "CompensationSkipped":
                step.end("skipped", at)
            case "Reused":
                view.is_reused = True
                if data["result"] is not None or not (data["has_failed"] or data["is_stopped"]):
                    step.succeed("succeeded", _value_of(data["result"]), at)
                elif data["is_stopped"]:
                    step.end("withdrawn", at)
                else:
                    step.fail("rejected" if _is_refusal(data) else "failed", data, at)
            case "WaitingFor":
                view.status, view.until = "waiting", data["until"] and to_datetime(data["until"])
            case "MessageRead":
                self._arrivals[view.name] = data["arrival"]
                step.succeed("succeeded", self._unread.pop(data["arrival"], None), at)
            case "MessageReturned":
                view.status, self._unread[self._arrivals[view.name]] = "withdrawn", view.result
            case "TimeUp":
                step.end("succeeded" if view.kind == "timer" else "timed out", at)
            case "Withdrawn":
                step.end("withdrawn", at)


def read_operations(reader: Reader, run: Address, keys: Collection[str]) -> Operations:
    """Read only some of a run's operations, which is much quicker if the run has many."""
    with reader.reports() as reports:
        rows = reports.events_with(run, keys)
    own = (row for row in rows if row.type in _OF_OPERATIONS and _key_in(row) in keys)
    return Operations(reader.registry, sorted(own, key=lambda row: row.position))


def _key_in(row: EventRow) -> str:
    return str(unpack_payload(row.payload)[1]["step"])


def _is_refusal(data: Data) -> bool:
    # Release 0.1.0 recorded a refusal only in the error's text.
    return bool(data.get("refusal")) or (data["error"] or "").startswith("Rejected")


def _argument(packed: Data) -> Any:
    value = _value_of(packed)
    if packed["packed_type"] != SUMMARY:
        return value
    return f"{value['preview']} (a preview of {value['bytes']:,} bytes)"


def _receipt(stored: Any) -> Any:
    """Return the events of a command's stored receipt, whose other fields are bookkeeping."""
    return stored.get("events", stored) if isinstance(stored, dict) else stored
