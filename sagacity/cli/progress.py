"""A progress indicator for long commands."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(doing: str, unit: str = "") -> Iterator[Callable[[int], None]]:
    """Show a spinner during the block, if standard error is a terminal.

    Yield a function that takes the number of units done since its last call.
    """
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    text = f"{doing}: {{task.completed:,.0f}} {unit}" if unit else doing
    columns = SpinnerColumn(), text, TimeElapsedColumn()
    # Redirect standard output above the spinner only if it is a terminal, and not a pipe.
    options = {"transient": True, "redirect_stdout": sys.stdout.isatty()}
    with Progress(*columns, console=Console(stderr=True), **options) as shown:  # type: ignore[arg-type]
        task = shown.add_task(doing, total=None)
        yield lambda count: shown.advance(task, count)
