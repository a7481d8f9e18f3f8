"""The progress line on a terminal, with a bar when there are several models."""

from __future__ import annotations

import contextlib
from typing import IO, Callable, Iterator

from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

from k2sm.report.page import StreamConsole, plain


@contextlib.contextmanager
def progress_line(stream: IO[str]) -> Iterator[Callable[[str, int, int], None]]:
    console = StreamConsole(stream)
    spinner = SpinnerColumn("line" if console.options.ascii_only else "dots")
    words = TextColumn("{task.description}", markup=False)
    display = Progress(
        console=console, transient=True, refresh_per_second=4, redirect_stdout=False, redirect_stderr=False
    )
    task = display.add_task("")

    def show(step: str, done: int, total: int) -> None:
        display.columns = (spinner, BarColumn(20), MofNCompleteColumn(), words) if total > 1 else (spinner, words)
        display.update(task, description=plain(step), completed=done, total=total, refresh=True)
        display.start()
        console.show_cursor()  # a signal leaves no time to bring it back

    try:
        yield show
    finally:
        if display.live.is_started:
            display.stop()
