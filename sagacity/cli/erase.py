"""`sagacity erase`: permanently remove one stream."""

from typing import Annotated

import typer

from sagacity.cli import apps, options
from sagacity.cli.options import Failure, Format, checked
from sagacity.cli.printing import agrees, note, say, say_fields, say_json
from sagacity.erasure import erasing
from sagacity.erasure.streams import Audit, Stream, checked_reason
from sagacity.errors import Rejected
from sagacity.inspection.readability import reading_registry
from sagacity.journal.records import QUEUES
from sagacity.model import Address


def erase(
    domain: Annotated[
        str, typer.Argument(callback=checked, help="An aggregate, process manager or workflow.")
    ],
    root: Annotated[str, typer.Argument(callback=checked, help="Its root, key or run id.")],
    reason: Annotated[
        str, typer.Option(help="Kept in the audit event, so leave personal data out.")
    ] = "",
    store: options.Store = None,
    app: options.App = None,
    force: Annotated[bool, typer.Option("--force", help="Drop unfinished work too.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would be erased.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Permanently remove a stream and the copies of its data."""
    if not (dry_run or reason.strip()):
        raise typer.BadParameter("say why, for the audit event", param_hint="--reason")
    registry = reading_registry(apps.components_of(app, store) if app else [])
    with options.inspecting(store, domain) as inspector, options.found():
        runtime, kind = inspector.runtime, inspector.components()[domain]
        if kind not in erasing.KINDS or domain == QUEUES:
            raise Failure(f"{domain} is no aggregate, process manager or workflow of yours")
        with runtime._reader.reports() as reports:
            registry.adopt_names(reports.session)
        address = Address(registry.stored_name(domain), root)
        stream = Stream(runtime._store, registry, runtime._telemetry, address)
        _show(plan := erasing.plan_erasure(stream), output)
        try:
            erasing.refuse_if_unfinished(plan, force)
            if dry_run:
                note(f"Would erase {stream}. Nothing was changed.")
                return
            if not (yes or agrees(f"Erase {stream} for good? [y/N]")):
                raise Failure("nothing was erased; answer y, or pass --yes")
            audit = Audit(runtime._host.new_id(), checked_reason(reason), None)
            erased = erasing.erase(stream, audit, force=force)
        except Rejected as error:
            raise Failure(error.reason.replace("force=True", "--force")) from None
    for each in [each for each in erased.dropped if each not in plan.dropped]:
        note(f"Also dropped: {each}")
    note(f"Erased {stream}. Its bytes stay in the files until `sagacity compact`.")


def _show(plan: erasing.Erasure, output: Format) -> None:
    if output is Format.JSON:
        say_json(plan)
        return
    counts = {name: f"{getattr(plan, name):,}" for name in ("events", "commands", "timers")}
    say_fields({"stream": f"{plan.domain}/{plan.root}", **counts})
    for each in plan.dropped:
        say(f"Unfinished: {each}")
    for other in plan.caused:
        say(f"Its data may have reached {'/'.join(other)}, which stays.")
    for name in plan.stale_projectors:
        say(f"The projector {name} has no handler for Erased; rebuild it afterwards.")
