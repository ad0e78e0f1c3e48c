"""`sagacity replay` and `sagacity verify`: rebuild state from events. Neither command writes."""

from collections import Counter
from datetime import datetime
from typing import Annotated

import typer

from sagacity.cli import apps, options
from sagacity.cli.check import report_finding
from sagacity.cli.events import event_table, show_events
from sagacity.cli.options import Failure, Format, checked
from sagacity.cli.printing import as_json, note, say, say_fields, say_json
from sagacity.cli.progress import progress
from sagacity.cli.times import read_time
from sagacity.inspection.replays import Damage, Replay, Replayer

_NAME_IT = "name it with --app MODULE:ATTRIBUTE or SAGACITY_APP"


def replay(
    domain: Annotated[str, typer.Option(callback=checked, help="The stream's domain.")],
    root: Annotated[str, typer.Option(callback=checked, help="The stream's root.")],
    at: Annotated[
        str | None,
        typer.Option(metavar="SEQUENCE|DATE", help="Stop after this event, or at this time."),
    ] = None,
    store: options.Store = None,
    app: options.App = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Rebuild one stream's state from its events."""
    until = None if at is None else _read_at(at)
    components = apps.components_of(app, store) if app else ()
    with options.reading(store, domain) as opened:
        replayer = Replayer(opened, components)
        if app and not replayer.knows(domain):
            raise Failure(f"--app {app} has no aggregate or process manager named {domain!r}")
        with options.found():
            result = replayer.replay(domain, root, until)
        is_known = replayer.knows(domain)
        if output is Format.JSON:
            history = {} if is_known else {"history": list(replayer.history(result))}
            say_json({**vars(result), "code": app or None, **history})
        else:
            say_fields(
                {
                    "domain": domain,
                    "root": root,
                    "events": result.events,
                    "snapshot": result.snapshot,
                }
            )
            say()
            say_fields({name: as_json(value) for name, value in (result.state or {}).items()})
            if not is_known:
                show_events(replayer.history(result), output, event_table())
    if not is_known:
        note(f"These are the events only. State needs the code of {domain!r}: {_NAME_IT}.")
    if result.problem:
        raise Failure(f"{domain}/{root}: {result.problem}")


def _read_at(text: str) -> int | datetime:
    return int(text) if text.isdecimal() and len(text) < 19 else read_time(text, "--at")


def verify(
    store: options.Store = None,
    app: options.App = None,
    domain: options.Domain = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Test every checksum, replay every stream, and check it against its snapshot."""
    totals = Counter(
        streams=0, events=0, snapshots=0, unused_snapshots=0, damaged_rows=0, problems=0
    )
    without_code: Counter[str] = Counter()

    def report(finding: Damage | Replay) -> None:
        totals["problems"] += 1
        report_finding(finding, f"{finding.domain}/{finding.root}: {finding.problem}", output)

    components = apps.components_of(app, store) if app else ()
    with options.reading(store, domain) as opened:
        replayer = Replayer(opened, components)
        with progress("Testing checksums", "rows") as advance:
            for damage in replayer.damage(domain, advance):
                totals["damaged_rows"] += 1
                report(damage)
        with progress("Verifying", "events") as advance:
            for result in replayer.verify(domain):
                advance(result.events)
                if replayer.knows(result.domain):
                    totals["streams"] += 1
                    totals["events"] += result.events
                    totals["snapshots"] += result.snapshot in ("matches", "differs")
                    totals["unused_snapshots"] += result.snapshot == "unused"
                else:
                    without_code[result.domain] += 1
                if result.problem:
                    report(result)
    if output is Format.JSON:
        say_json({**totals, "without_code": without_code})
    else:
        say_fields({name.replace("_", " "): f"{count:,}" for name, count in totals.items()})
    if without_code:
        raise Failure(
            f"the streams of {', '.join(sorted(without_code))} were only checked for gaps, "
            f"as their code is missing: {_NAME_IT}"
        )
    if totals["problems"]:
        raise typer.Exit(1)
