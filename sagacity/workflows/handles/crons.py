"""The handle through which a caller pauses, resumes or triggers a cron."""

from typing import Any, Literal, TypedDict, Unpack, overload

from sagacity.client.reader import Reader
from sagacity.engine.callers.futures import Future
from sagacity.host.host import Host
from sagacity.limits import checked_id
from sagacity.model import TELL, Address, Id, Seconds
from sagacity.workflows.scheduling.cron import CONTROL, Control, Cron, CronBehavior, triggered_id


class _Options(TypedDict, total=False):
    """The keyword arguments that every method of `CronRef` takes."""

    timeout: Seconds | None
    command_id: Id | None


class CronRef:
    """Controls one cron for all processes. It also works in a process that lacks the cron's code.

    Each method returns once its request is stored. The cron handles its requests in order, and
    once for each `command_id`.
    """

    def __init__(self, host: Host, reader: Reader, cron: str | Cron) -> None:
        self.name = checked_id(cron.name if isinstance(cron, Cron) else cron, "a cron's name")
        self._host, self._behavior = host, reader.registry.get(_stored_name(reader, self.name))

    def __repr__(self) -> str:
        return f"CronRef({self.name!r})"

    @overload
    def pause(self, *, block: Literal[True] = True, **options: Unpack[_Options]) -> None: ...
    @overload
    def pause(self, *, block: Literal[False], **options: Unpack[_Options]) -> Future[None]: ...
    def pause(self, *, block: bool = True, **options: Unpack[_Options]) -> Any:
        """Start no more runs for ticks until `resume`. A run that has started goes on."""
        return self._send(Control("pause"), None, block, **options)

    @overload
    def resume(self, *, block: Literal[True] = True, **options: Unpack[_Options]) -> None: ...
    @overload
    def resume(self, *, block: Literal[False], **options: Unpack[_Options]) -> Future[None]: ...
    def resume(self, *, block: bool = True, **options: Unpack[_Options]) -> Any:
        """End a pause. The ticks that were missed get their runs only with `catch_up`."""
        return self._send(Control("resume"), None, block, **options)

    @overload
    def trigger(self, *, block: Literal[True] = True, **options: Unpack[_Options]) -> str: ...
    @overload
    def trigger(self, *, block: Literal[False], **options: Unpack[_Options]) -> Future[str]: ...
    def trigger(
        self, *, block: bool = True, timeout: Seconds | None = None, command_id: Id | None = None
    ) -> Any:
        """Ask for one extra run, also of a paused cron, and return the id that the run will have.

        The run starts once the cron has no other run. Its input is the time of this call.
        """
        id = self._host.new_id() if command_id is None else checked_id(command_id, "command_id")
        run_id = checked_id(triggered_id(self._behavior.stored, id), "the triggered run's id")
        return self._send(Control("trigger"), run_id, block, timeout, id)

    def _send(
        self,
        control: Control,
        answer: str | None,
        block: bool,
        timeout: Seconds | None = None,
        command_id: Id | None = None,
    ) -> Any:
        encoded = CONTROL.name, CONTROL.encode_trusted(control), None
        address = Address(self._behavior.stored, CronBehavior.key)
        sent = self._host.submit(self._behavior, address, TELL, encoded, False, timeout, command_id)
        stored = sent.then(lambda reply: reply.get() or answer)
        return stored.get() if block else stored


def _stored_name(reader: Reader, name: str) -> str:
    """Return the name under which a cron is stored, or raise if the store has no such cron."""
    reader.check()
    if isinstance(own := reader.registry.get(reader.registry.stored_name(name)), CronBehavior):
        return own.stored
    with reader.reports() as reports:
        rows = reports.session.components()
    crons = {row.name: row.stored_name for row in rows if row.kind == CronBehavior.kind}
    if name not in crons:
        known = ", ".join(sorted(crons)) or "none"
        raise LookupError(f"the store has no cron {name!r}; its crons are: {known}")
    return crons[name]
