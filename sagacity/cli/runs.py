"""`sagacity runs`: workflow runs."""

from typing import Annotated

import typer

from sagacity.cli import apps, options
from sagacity.cli.check import report_misfits, report_totals
from sagacity.cli.dlq import show_letters
from sagacity.cli.options import Failure, Format, checked
from sagacity.cli.printing import Table, as_json, brief, given_to, note, say, say_fields, say_json
from sagacity.cli.times import clock, read_time
from sagacity.codec.json_input import from_json
from sagacity.inspection import RunView, StepView, plain
from sagacity.inspection.fit import fit_of_open_runs
from sagacity.inspection.readability import reading_registry
from sagacity.inspection.repairs import cancel_run, fork_run
from sagacity.workflows.defining.functions import FunctionBehavior
from sagacity.workflows.handles.listings import Period
from sagacity.workflows.history.events import SagaState
from sagacity.workflows.history.waits import Wait

app = typer.Typer(no_args_is_help=True, help="List, show, signal, cancel and check runs.")

_STEP_HEADINGS = (
    *("STEP", "PHASE", "STATUS", "ATTEMPTS", "STARTED (UTC)"),
    *("QUEUED", "RAN", "ARGUMENTS", "RESULT OR ERROR"),
)
_WAIT_HEADINGS = "WAITING FOR", "STEP", "SINCE (UTC)", "UNTIL (UTC)", "DETAIL"

Id = Annotated[str, typer.Argument(callback=checked, metavar="ID")]
Workflow = Annotated[str | None, typer.Option(callback=checked, help="Only of this workflow.")]
Time = Annotated[str | None, typer.Option(metavar="TIME", help="A date, or an ISO 8601 time.")]


@app.command("list")
def list_runs(
    store: options.Store = None,
    workflow: Workflow = None,
    state: Annotated[
        SagaState | None, typer.Option(case_sensitive=False, help="Only in this state.")
    ] = None,
    waiting: Annotated[
        bool, typer.Option("--waiting", help="Only unfinished runs, the longest wait first.")
    ] = False,
    metadata: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Only with this metadata. May be repeated."),
    ] = None,
    started_from: Time = None,
    started_before: Time = None,
    ended_from: Time = None,
    ended_before: Time = None,
    cancelled: Annotated[
        bool | None, typer.Option("--cancelled/--not-cancelled", help="Only such runs.")
    ] = None,
    output: options.Output = Format.TABLE,
) -> None:
    """List runs, in order of id. Filters by metadata, time or cancel list them in order of time."""
    if not all("=" in each for each in metadata or ()):
        raise typer.BadParameter("write NAME=VALUE", param_hint="--metadata")
    with options.inspecting(store, workflow) as inspector:
        try:
            runs = inspector.scan_runs(
                state=state,
                workflow=workflow,
                order="wait" if waiting else "id",
                metadata=dict(each.split("=", 1) for each in metadata or ()),
                started=_period("--started", started_from, started_before),
                ended=_period("--ended", ended_from, ended_before),
                cancelled=cancelled,
            )
        except ValueError as error:
            raise Failure(str(error)) from None
        if output is Format.JSON:
            for run in runs:
                say_json(run)
            return
        if waiting:
            table = Table("ID", "WORKFLOW", "STATE", *_WAIT_HEADINGS)
            table.add((run.id, run.workflow, run.state, *_wait_row(run.wait)) for run in runs)
        else:
            table = Table(
                "ID", "WORKFLOW", "STATE", "STARTED (UTC)", "UPDATED (UTC)", "CORRELATION"
            )
            table.add(map(_run_row, runs))
        if not table.count:
            note("No runs match.")


@app.command()
def show(
    id: Id,
    store: options.Store = None,
    workflow: Workflow = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Show a run, with its steps, what it waits for, and its dead letters."""
    with options.inspecting(store, workflow) as inspector, options.found():
        run = inspector.run(id, workflow=workflow)
    if output is Format.JSON:
        say_json(run)
        return
    say_fields(
        {
            "id": run.id,
            "workflow": run.workflow,
            "state": f"{run.state} (cancelled)" if run.cancelled else run.state,
            "requested": ", ".join(run.requested) or None,
            "correlation_id": run.correlation_id,
            "metadata": brief(run.metadata) or None,
            "started": f"{clock(run.started_at)} UTC",
            "updated": f"{clock(run.updated_at)} UTC",
            **({"deadline": f"{clock(run.deadline)} UTC"} if run.deadline else {}),
            **({"queue": brief(plain(run.queue))} if run.queue else {}),
            **({"forked from": run.forked_from} if run.forked_from else {}),
            "input": as_json(run.input),
            "value": None if run.value is None else as_json(run.value),
            "error": run.error,
        }
    )
    say()
    steps = Table(*_STEP_HEADINGS)
    steps.add(map(_step_row, run.steps))
    if run.waits:
        say()
        waits = Table(*_WAIT_HEADINGS)
        waits.add(map(_wait_row, run.waits))
    if letters := run.letters + run.held_up_by:
        say()
        show_letters(letters, output)


@app.command()
def cancel(
    id: Id,
    store: options.Store = None,
    workflow: Workflow = None,
    force: Annotated[bool, typer.Option("--force", help="Skip the body's clean-up.")] = False,
) -> None:
    """Stop a run after its current step, and undo what it has done."""
    with options.inspecting(store, workflow) as inspector:
        with options.found():
            run = inspector.runtime.run(id, workflow=workflow)
        if (state := run.state).is_terminal:
            raise Failure(f"run {id!r} has already ended, as {state}")
        if not cancel_run(inspector, id, workflow, force=force):
            note(f"Run {id!r} is {run.state}, so there is nothing to stop.")
            return
    note(f"Asked run {id!r} to stop. The application acts on this now, or when it next runs.")


@app.command()
def fork(
    id: Id,
    store: options.Store = None,
    workflow: Workflow = None,
    at: Annotated[
        str | None, typer.Option(metavar="KEY", help="The first operation to run again.")
    ] = None,
    new_id: Annotated[
        str | None, typer.Option(callback=checked, help="Makes repeating this command harmless.")
    ] = None,
) -> None:
    """Start a new run from an ended run's recorded results."""
    with options.inspecting(store, workflow) as inspector, options.found():
        forked = fork_run(inspector, id, workflow, at, new_id)
    note(f"Forked run {id!r} as {forked!r}.")


@app.command()
def send(
    id: Id,
    type: Annotated[str, typer.Argument(metavar="CLASS", help="The message's class.")],
    fields: Annotated[str, typer.Argument(metavar="[JSON]", help="The message's fields.")] = "{}",
    store: options.Store = None,
    app: options.App = None,
    workflow: Workflow = None,
    command_id: Annotated[
        str | None, typer.Option(callback=checked, help="Makes repeating this command harmless.")
    ] = None,
) -> None:
    """Send a message to a run, which reads it with `receive`."""
    registry = reading_registry(apps.required_components(app, store))
    with options.inspecting(store, workflow) as inspector:
        with options.found():
            run = inspector.runtime.run(id, workflow=workflow)
        flow = next((b for b in registry.behaviors if b.name == run.workflow), None)
        if not isinstance(flow, FunctionBehavior):
            raise Failure(f"--app {app} has no function workflow {run.workflow!r}")
        if type not in (classes := flow.message_classes):
            raise Failure(f"the body of {flow.name} names no class {type!r}")
        try:
            _, _, message = flow.encode_sent(from_json(fields, classes[type]))
        except ValueError as error:
            raise Failure(f"{fields!r} is no {type} in JSON: {error}") from None
        if (state := run.state) not in (SagaState.PENDING, SagaState.RUNNING):
            raise Failure(f"run {id!r} takes no more messages, as it is {state}")
        run.send(message, command_id=command_id)
    note(f"Stored the message for run {id!r}. The application reads it now, or when it next runs.")


@app.command()
def check(
    store: options.Store = None, app: options.App = None, output: options.Output = Format.TABLE
) -> None:
    """List the unfinished runs that the application's code could not resume.

    This writes nothing.
    """
    components = apps.required_components(app, store)
    with options.reading(store) as opened, opened.snapshot() as session:
        totals = report_misfits(fit_of_open_runs(session, components), output)
    report_totals(totals, output)
    if totals["misfits"]:
        raise typer.Exit(1)


def _period(option: str, first: str | None, last: str | None) -> Period | None:
    if first is None and last is None:
        return None
    low = None if first is None else read_time(first, f"{option}-from")
    return low, None if last is None else read_time(last, f"{option}-before")


def _wait_row(wait: Wait | None) -> tuple[object, ...]:
    if wait is None:
        return (None,) * len(_WAIT_HEADINGS)
    return wait.kind, wait.step, clock(wait.since), wait.until and clock(wait.until), wait.detail


def _run_row(run: RunView) -> tuple[object, ...]:
    started, updated = clock(run.started_at), clock(run.updated_at)
    return run.id, run.workflow, run.state, started, updated, run.correlation_id


def _step_row(step: StepView) -> tuple[object, ...]:
    limit = f" for {step.limit}" if step.limit else ""
    return (
        step.name,
        step.phase,
        f"{step.status}, in doubt"
        if step.is_in_doubt and step.status != "in doubt"
        else step.status,
        step.attempts,
        clock(step.started_at),
        f"{step.queued_seconds:.3f}s{limit}" if step.queued_seconds or limit else None,
        f"{step.running_seconds:.3f}s" if step.attempts else None,
        given_to(step),
        step.error or (as_json(step.result) if step.has_result else None),
    )
