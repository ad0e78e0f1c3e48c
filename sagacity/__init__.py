"""Event-sourced aggregates, sagas and workflows as supervised actors."""

from sagacity.actors.aggregate import Aggregate
from sagacity.actors.answers import Receipt
from sagacity.actors.declarations import applies, handles, prepares, rejected
from sagacity.actors.futures import Future
from sagacity.actors.keys import BY_CORRELATION, BY_ROOT
from sagacity.actors.projector import Projector
from sagacity.actors.refs import AggregateRef
from sagacity.actors.status import Status
from sagacity.actors.turn import Context
from sagacity.config import Config, ConfigError
from sagacity.errors import (
    CommandIdConflict,
    CorruptRecord,
    DeadLettered,
    DefinitionError,
    LimitExceeded,
    OutcomeUnknown,
    Overloaded,
    Rejected,
    SagacityError,
    SequenceMismatch,
    StoreUnavailable,
    UnknownShape,
    UnstorableValue,
    UsageError,
    WaitTimeout,
)
from sagacity.journal.catalog import upcasts
from sagacity.model import Cancel, DeadLetter, Rejection, Schedule, Send, Start, StoredEvent
from sagacity.runtime import Runtime
from sagacity.sagas.process_manager import ProcessManager
from sagacity.sagas.run_state import SagaState
from sagacity.sagas.runs import Run, RunResult
from sagacity.sagas.saga import EventRouter, Saga
from sagacity.sagas.steps import StepContext, step
from sagacity.sagas.workflow import workflow
from sagacity.supervisor import Retry

__all__ = [
    "BY_CORRELATION",
    "BY_ROOT",
    "Aggregate",
    "AggregateRef",
    "Cancel",
    "CommandIdConflict",
    "Config",
    "ConfigError",
    "Context",
    "CorruptRecord",
    "DeadLetter",
    "DeadLettered",
    "DefinitionError",
    "EventRouter",
    "Future",
    "LimitExceeded",
    "OutcomeUnknown",
    "Overloaded",
    "ProcessManager",
    "Projector",
    "Receipt",
    "Rejected",
    "Rejection",
    "Retry",
    "Run",
    "RunResult",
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
    "StoreUnavailable",
    "StoredEvent",
    "UnknownShape",
    "UnstorableValue",
    "UsageError",
    "WaitTimeout",
    "applies",
    "handles",
    "prepares",
    "rejected",
    "step",
    "upcasts",
    "workflow",
]
