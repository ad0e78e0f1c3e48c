"""`sagacity dlq`: list, replay and discard dead letters."""

from collections.abc import Iterable
from typing import Annotated

import typer

from sagacity.cli import options
from sagacity.cli.options import Failure, Format, checked
from sagacity.cli.printing import (
    Table,
    agrees,
    as_json,
    brief,
    given_to,
    note,
    say,
    say_fields,
    say_json,
)
from sagacity.cli.times import age, clock, read_time
from sagacity.client.dead_letters import Filters
from sagacity.inspection import Inspector, LetterGroup, LetterView
from sagacity.model import NEVER

app = typer.Typer(no_args_is_help=True, help="List, group, show, replay and discard dead letters.")

_ERROR_CHARACTERS = 200

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="Only these letters.")]
Component = Annotated[
    str | None, typer.Option(callback=checked, help="Only letters that this component failed on.")
]
Group = Annotated[
    str | None, typer.Option(callback=checked, help="Only letters in this group: see `dlq groups`.")
]
Before = Annotated[
    str | None,
    typer.Option(
        metavar="DATE", help="Only letters that last failed before DATE (UTC by default)."
    ),
]
Every = Annotated[bool, typer.Option("--all", help="Select every letter, with no id or filter.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the letters and change nothing.")]


@app.command("list")
def list_letters(
    store: options.Store = None,
    domain: options.Domain = None,
    component: Component = None,
    group: Group = None,
    correlation_id: options.CorrelationId = None,
    before: Before = None,
    output: options.Output = Format.TABLE,
) -> None:
    """List dead letters, oldest first."""
    filters = _filters(None, domain, component, group, correlation_id, before)
    with options.inspecting(store, domain, component) as inspector:
        if not show_letters(inspector.scan_letters(**filters), output):
            note("No dead letters match.")


@app.command()
def groups(
    store: options.Store = None,
    domain: options.Domain = None,
    component: Component = None,
    correlation_id: options.CorrelationId = None,
    before: Before = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Count dead letters by component, error type, source location and step."""
    filters = _filters(None, domain, component, None, correlation_id, before)
    with options.inspecting(store, domain, component) as inspector:
        found = inspector.letter_groups(limit=NEVER, **filters)
    if output is Format.JSON:
        for group in found:
            say_json(group)
    elif found:
        Table("GROUP", "LETTERS", "COMPONENT", "STEP", "TYPE", "RAISED IN", "OLDEST ERROR").add(
            map(_group_row, found)
        )
    if not found:
        note("No dead letters match.")


def _group_row(group: LetterGroup) -> tuple[object, ...]:
    step = f"undoing {group.step}" if group.phase == "compensation" else group.step
    cause = group.error_type, group.place, _cut(group.error)
    return group.id, group.count, group.component, step, *cause


def _cut(error: str) -> str:
    return f"{error[:_ERROR_CHARACTERS]}…" if len(error) > _ERROR_CHARACTERS else error


@app.command()
def show(
    id: Annotated[str, typer.Argument(callback=checked, metavar="ID")],
    store: options.Store = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Show a dead letter, with its payload and traceback."""
    with options.inspecting(store) as inspector, options.found():
        letter = inspector.letter(id)
    if output is Format.JSON:
        say_json(letter)
        return
    fields = {name.removesuffix("_seconds"): value for name, value in vars(letter).items()}
    del fields["traceback"], fields["frames"], fields["operation"]
    if (step := letter.operation) is not None:
        fields["step"] = f"{step.name} ({step.phase})"
        fields["arguments"] = given_to(step)
        fields["result"] = as_json(step.result) if step.has_result else None
    fields["metadata"] = brief(letter.metadata) or None
    fields["first_failed"] = f"{clock(letter.first_failed)} UTC"
    fields["last_failed"] = f"{clock(letter.last_failed)} UTC"
    say_fields({**fields, "age": age(letter.age_seconds), "payload": as_json(letter.payload)})
    if letter.traceback:
        say()
        for line in letter.traceback.rstrip().split("\n"):
            say(f"  {line}")


@app.command()
def replay(
    ids: Ids = None,
    store: options.Store = None,
    domain: options.Domain = None,
    component: Component = None,
    group: Group = None,
    correlation_id: options.CorrelationId = None,
    before: Before = None,
    every: Every = False,
    dry_run: DryRun = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Deliver dead letters again, with fresh attempts."""
    filters = _filters(ids, domain, component, group, correlation_id, before)
    with options.inspecting(store, domain, component) as inspector:
        chosen = _choose(inspector, filters, every, output)
        if dry_run:
            note(f"Would replay {_letters(len(chosen))}. Nothing was changed.")
        elif chosen:
            count = inspector.runtime.dead_letters.replay(ids=chosen)
            _report("Replayed", count, len(chosen))


@app.command()
def discard(
    ids: Ids = None,
    store: options.Store = None,
    domain: options.Domain = None,
    component: Component = None,
    group: Group = None,
    correlation_id: options.CorrelationId = None,
    before: Before = None,
    every: Every = False,
    dry_run: DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    output: options.Output = Format.TABLE,
) -> None:
    """Give up on dead letters, leaving an audit record. The consequences are shown first."""
    filters = _filters(ids, domain, component, group, correlation_id, before)
    with options.inspecting(store, domain, component) as inspector:
        chosen = _choose(inspector, filters, every, output)
        for effect in {each.if_discarded: None for each in inspector.scan_letters(ids=chosen)}:
            note(effect)
        if dry_run:
            note(f"Would discard {_letters(len(chosen))}. Nothing was changed.")
        elif chosen:
            if not (yes or agrees(f"Discard {_letters(len(chosen))} for good? [y/N]")):
                raise Failure("nothing was discarded; answer y, or pass --yes")
            count = inspector.runtime.dead_letters.discard(ids=chosen)
            _report("Discarded", count, len(chosen))


def show_letters(letters: Iterable[LetterView], output: Format) -> list[str]:
    """Print letters, and return their ids."""
    ids = []

    def row(letter: LetterView) -> tuple[object, ...]:
        ids.append(letter.id)
        return (
            letter.id,
            age(letter.age_seconds),
            letter.domain,
            letter.root,
            letter.component,
            letter.event_type,
            letter.correlation_id,
            letter.waiting,
            _cut(letter.error),
        )

    if output is Format.TABLE:
        table = Table(
            "ID", "AGE", "DOMAIN", "ROOT", "COMPONENT", "TYPE", "CORRELATION", "WAITING", "ERROR"
        )
        table.add(map(row, letters))
    else:
        for letter in letters:
            ids.append(letter.id)
            say_json(letter)
    return ids


def _filters(
    ids: list[str] | None,
    domain: str | None,
    component: str | None,
    group: str | None,
    correlation_id: str | None,
    before: str | None,
) -> Filters:
    for id in ids or ():
        checked(id)
    return Filters(
        ids=ids or None,
        domain=domain,
        component=component,
        group=group,
        correlation_id=correlation_id,
        before=None if before is None else read_time(before, "--before"),
    )


def _choose(inspector: Inspector, filters: Filters, every: bool, output: Format) -> list[str]:
    """Print the letters to replay or discard, and return their ids.

    The command acts on these ids only, so a letter that arrives afterwards is left alone.
    """
    if not (every or any(filters.values())):
        raise Failure("name letters by id or with a filter, such as --domain, or pass --all")
    with options.found():
        for id in filters["ids"] or ():
            inspector.letter(id)
    chosen = show_letters(inspector.scan_letters(**filters), output)
    if not chosen:
        note("No dead letters match.")
    return chosen


def _report(verb: str, count: int, chosen: int) -> None:
    note(f"{verb} {_letters(count)}. The application acts on this now, or when it next runs.")
    if count < chosen:
        note(f"Someone else had just dealt with the other {chosen - count:,}.")


def _letters(count: int) -> str:
    return "1 dead letter" if count == 1 else f"{count:,} dead letters"
