"""`sagacity status`: a summary of the work that waits in a store."""

from datetime import datetime

from sagacity.cli import options
from sagacity.cli.options import Format
from sagacity.cli.printing import Table, say, say_fields, say_json
from sagacity.cli.times import clock
from sagacity.inspection import plain
from sagacity.model import CronStatus


def status(store: options.Store = None, output: options.Output = Format.TABLE) -> None:
    """Show backlogs, lag, timers, dead letters and runs."""
    with options.inspecting(store) as inspector:
        view = inspector.status()
        rate = inspector.throughput(seconds=60, spans=1)
    if output is Format.JSON:
        fields = plain(view)
        for component in fields["components"].values():
            # This field describes the command's own process, which has no components.
            del component["registered"]
        say_json({**fields, "events_last_minute": rate.counts[0]})
        return
    say_fields(
        {
            "store": view.store,
            "position": f"{view.position:,}",
            "last minute": f"{rate.counts[0]:,} events",
            "dead letters": _counts(view.dead_letters) or "none",
            **{f"runs of {name}": _counts(states) for name, states in sorted(view.runs.items())},
            **{
                f"limit {name}": f"{each.in_use:,} in use, {each.waiting:,} waiting"
                for name, each in sorted(view.limits.items())
            },
            **{
                f"{name} waits for {kind}": f"{each.runs:,}, the first since {_time(each.since)}"
                for name, kinds in sorted(view.waiting.items())
                for kind, each in sorted(kinds.items())
            },
            **{f"cron {name}": _ticks(each) for name, each in sorted(view.crons.items())},
        }
    )
    say()
    counts = "backlog", "lag", "timers", "overdue_timers", "waiting_for_code", "failing"
    headings = "BACKLOG", "LAG", "TIMERS", "OVERDUE", "NEED CODE", "FAILING"
    Table("COMPONENT", "KIND", *headings, "REASON").add(
        (name, each.kind, *(getattr(each, count) for count in counts), each.reason)
        for name, each in view.components.items()
    )


def _ticks(cron: CronStatus) -> str:
    last = f"last {_time(cron.last_tick)}"
    if cron.is_paused:
        return f"{last}, paused" + (f", but {cron.running} has not ended" if cron.running else "")
    once = f", once {cron.running} has ended" if cron.running else ""
    return f"{last}, next {_time(cron.next_tick)}{once}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))


def _time(at: datetime | None) -> str:
    return f"{clock(at)} UTC" if at else "-"
