"""Event-sourced aggregates, sagas and workflows as supervised actors."""

from sagacity.actors.aggregate import Aggregate
from sagacity.client.refs import AggregateRef
from sagacity.codec.upcasters import upcasts
from sagacity.components.edits import Erased, Rewritten
from sagacity.components.handlers import applies, handles, prepares, rejected
from sagacity.components.items import Item
from sagacity.components.keys import BY_CORRELATION, BY_ROOT
from sagacity.components.turn import Context
from sagacity.config import Config, ConfigError
from sagacity.engine.callers.answers import Receipt
from sagacity.engine.callers.futures import Future
from sagacity.errors import (
    Cancelled,
    CommandIdConflict,
    CorruptRecord,
    DeadLettered,
    DefinitionError,
    LimitExceeded,
    OutcomeUnknown,
    Overloaded,
    Rejected,
    RunFailed,
    RunNotFound,
    RunRemoved,
    SagacityError,
    SequenceMismatch,
    StepFailed,
    StoreUnavailable,
    TransientError,
    UnknownShape,
    UnstorableValue,
    UsageError,
    WaitTimeout,
)
from sagacity.model import Cancel, DeadLetter, Rejection, Schedule, Send, Start, Status, StoredEvent
from sagacity.projectors.projector import Projector
from sagacity.runtime import Runtime
from sagacity.sagas.process_manager import ProcessManager
from sagacity.sagas.saga import EventRouter, Saga
from sagacity.supervisor import Retry
from sagacity.workflows.defining.context import RunContext
from sagacity.workflows.defining.definition import workflow
from sagacity.workflows.handles.listings import ListedRun, RunListing, RunSummary
from sagacity.workflows.handles.results import RunResult
from sagacity.workflows.handles.runs import Run
from sagacity.workflows.handles.streams import ItemStream
from sagacity.workflows.history.events import RunEnded, SagaState
from sagacity.workflows.history.waits import Wait
from sagacity.workflows.scheduling.cron import Cron
from sagacity.workflows.scheduling.limits import Limit
from sagacity.workflows.steps.steps import StepContext, step

__all__ = [
    "BY_CORRELATION",
    "BY_ROOT",
    "Aggregate",
    "AggregateRef",
    "Cancel",
    "Cancelled",
    "CommandIdConflict",
    "Config",
    "ConfigError",
    "Context",
    "CorruptRecord",
    "Cron",
    "DeadLetter",
    "DeadLettered",
    "DefinitionError",
    "Erased",
    "EventRouter",
    "Future",
    "Item",
    "ItemStream",
    "Limit",
    "LimitExceeded",
    "ListedRun",
    "OutcomeUnknown",
    "Overloaded",
    "ProcessManager",
    "Projector",
    "Receipt",
    "Rejected",
    "Rejection",
    "Retry",
    "Rewritten",
    "Run",
    "RunContext",
    "RunEnded",
    "RunFailed",
    "RunListing",
    "RunNotFound",
    "RunRemoved",
    "RunResult",
    "RunSummary",
    "Runtime",
    "Saga",
    "SagaState",
    "SagacityError",
    "Schedule",
    "Send",
    "SequenceMismatch",
    "Start",
    "Status",
    "StepContext",
    "StepFailed",
    "StoreUnavailable",
    "StoredEvent",
    "TransientError",
    "UnknownShape",
    "UnstorableValue",
    "UsageError",
    "Wait",
    "WaitTimeout",
    "applies",
    "handles",
    "prepares",
    "rejected",
    "step",
    "upcasts",
    "workflow",
]
