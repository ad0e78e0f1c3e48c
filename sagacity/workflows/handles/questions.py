"""Waiting for a run's reply to `Run.ask`."""

import contextvars
from typing import Any

from sagacity.client.reader import Reader
from sagacity.codec.packing import readable
from sagacity.components.refusals import rejected_of
from sagacity.engine.cache.replays import started
from sagacity.engine.callers.answers import Receipt
from sagacity.engine.callers.futures import Future
from sagacity.engine.lanes.watches import NOT_YET
from sagacity.errors import Rejected
from sagacity.host.host import Host
from sagacity.journal.generations import past_reply
from sagacity.journal.queries import Session
from sagacity.model import Address, Seconds
from sagacity.workflows.history.events import REPLY, Replied, SagaState
from sagacity.workflows.history.loading import check_kept, without_code
from sagacity.workflows.history.state import RunState
from sagacity.workflows.steps.signatures import Slot, Slots


class Question:
    """One ask of a run, from the storing of its message until the reply."""

    def __init__(
        self,
        host: Host,
        reader: Reader,
        run: Address,
        id: str,
        timeout: Seconds | None,
        returns: Any,
    ) -> None:
        self._host, self._reader, self._run = host, reader, run
        self._id, self._timeout = id, timeout
        flow: Any = reader.registry.by_stored.get(run.component)
        self._flow = flow
        self._name = f"the run {run.key!r} of {reader.registry.public_name(run.component)}"
        self._slot: Slot | None = None
        """Decodes the reply, if the asker has named its type."""
        if returns is not Any:
            slots = flow.slots if flow else Slots(reader.registry.setup)
            slots.component = run.component
            self._slot = slots.of(returns, "the reply")
        self._actor = started(without_code(run.component), run.key)
        """The run as of the last check, so that the next check reads only its new events."""

    def reply(self, stored: Future[Receipt[Any] | None]) -> Any:
        """Return the reply's value if the turn that took the message gave it, or else a future."""
        receipt = stored.get()
        for row in receipt._rows if receipt else ():
            if row.type == Replied.__name__:
                reply = self._flow.evolver.events.decode(row.type, row.payload)
                if reply.ask_id == self._id and (self._slot or self._flow.can_read(reply)):
                    return self._value_of(reply)
        # This may be called on the dispatcher's thread, whose context forbids calls to the host.
        return contextvars.Context().run(self._wait)

    def _wait(self) -> Future[Any]:
        why = f"{self._name} has not answered; ask again with command_id={self._id!r}"
        replied: Future[Replied] = self._host.until(
            self._check, why, False, self._timeout, self._run.__eq__
        )
        return replied.then(lambda done: self._value_of(done.get()))

    def _check(self, session: Session) -> Any:
        run: RunState = self._reader.catch_up(self._actor, session)
        if self._actor.edition < 0:
            check_kept(self._reader, session, self._run)
        if run.first_sequence and (past := past_reply(session, self._run, self._id)):
            return REPLY.decode(past)
        if (reply := run.replies.get(self._id)) is not None:
            return reply
        if run.state in (SagaState.PENDING, SagaState.RUNNING):
            return NOT_YET
        raise Rejected(f"{self._name} has ended without an answer", "run_ended")

    def _value_of(self, reply: Replied) -> Any:
        if reply.refusal is not None:
            raise rejected_of(reply.refusal)
        if reply.value is not None and self._slot is not None:
            return self._slot.read(reply.value)
        if reply.value is None or self._flow is None:
            return reply.value and readable(reply.value.packed)
        return self._flow.read_reply(reply, self._actor.state)
