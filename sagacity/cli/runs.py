"""`sagacity runs`: workflow runs."""

from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.dlq import show_letters
from sagacity.cli.options import Failure, Format, checked
from sagacity.cli.printing import Table, as_json, note, say, say_fields, say_json
from sagacity.cli.times import clock
from sagacity.inspection import RunView, StepView
from sagacity.workflows.state import SagaState

app = typer.Typer(no_args_is_help=True, help="List, show and cancel workflow runs.")

Id = Annotated[str, typer.Argument(callback=checked, metavar="ID")]
Workflow = Annotated[str | None, typer.Option(callback=checked, help="Only of this workflow.")]


@app.command("list")
def list_runs(
    store: options.Store = None,
    workflow: Workflow = None,
    state: Annotated[
        SagaState | None, typer.Option(case_sensitive=False, help="Only in this state.")
    ] = None,
    output: options.Output = Format.TABLE,
) -> None:
    """List runs, in order of id."""
    with options.inspecting(store, workflow) as inspector:
        runs = inspector.scan_runs(state=state, workflow=workflow)
        if output is Format.JSON:
            for run in runs:
                say_json(run)
            return
        table = Table("ID", "WORKFLOW", "STATE", "STARTED (UTC)", "UPDATED (UTC)", "CORRELATION")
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
    """Show a run, with its steps and dead letters."""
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
            "correlation_id": run.correlation_id,
            "started": f"{clock(run.started_at)} UTC",
            "updated": f"{clock(run.updated_at)} UTC",
            "input": as_json(run.input),
            "error": run.error,
        }
    )
    say()
    steps = Table("STEP", "PHASE", "STATUS", "ATTEMPTS", "STARTED (UTC)", "RESULT OR ERROR")
    steps.add(map(_step_row, run.steps))
    if run.letters:
        say()
        show_letters(run.letters, output)


@app.command()
def cancel(id: Id, store: options.Store = None, workflow: Workflow = None) -> None:
    """Stop a run after the step in hand, and undo it."""
    with options.inspecting(store, workflow) as inspector:
        with options.found():
            run = inspector.runtime.run(id, workflow=workflow)
        if (state := run.state).is_terminal:
            raise Failure(f"run {id!r} has already ended, as {state}")
        run.cancel()
    note(f"Asked run {id!r} to stop. The application acts on this now, or when it next runs.")


def _run_row(run: RunView) -> tuple[object, ...]:
    times = clock(run.started_at), clock(run.updated_at)
    return run.id, run.workflow, run.state, *times, run.correlation_id


def _step_row(step: StepView) -> tuple[object, ...]:
    outcome = step.error if step.result is None else as_json(step.result)
    return step.name, step.phase, step.status, step.attempts, clock(step.started_at), outcome
