"""Lines and tables for a terminal or a pipe. Whatever a file called something stays plain text."""

from __future__ import annotations

import errno
import os
from typing import IO, Any, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from k2sm.stack import system

_PIPE_WIDTH = 1000  # no wrapping, so that grep finds whole lines
_RICH_ROWS = 400  # rich measures each cell, which takes seconds for thousands


def plain(value: object) -> str:
    """Spell out control characters, so that no name can move the cursor or hide text."""
    text = str(value)
    return text if text.isprintable() else "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


class StreamConsole(Console):
    """Goes by its own stream alone, where rich would ask the process's standard output."""

    def __init__(self, stream: IO[str]) -> None:
        is_terminal = system.is_terminal(stream)
        super().__init__(
            file=stream, width=None if is_terminal else _PIPE_WIDTH, force_terminal=is_terminal, legacy_windows=False
        )

    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which says that the numbers differ."""
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


class Page:
    def __init__(self, stream: IO[str]) -> None:
        self.console = StreamConsole(stream)
        self.is_terminal = self.console.is_terminal

    def line(self, text: str = "", label: str = "", style: str = "bold") -> None:
        self.console.print(
            Text.assemble((plain(label), style), " " * bool(label and text), plain(text)),
            soft_wrap=not self.is_terminal,
        )

    def code(self, text: str) -> None:
        """Never wrapped, so that it can be copied."""
        self.console.out("\n".join(map(plain, text.split("\n"))), highlight=False)

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[Any]], numbers: Sequence[int] = ()) -> None:
        """`numbers` are the columns to align on the right."""
        cells = [[plain(cell) for cell in row] for row in rows]
        if not self.is_terminal or len(rows) > _RICH_ROWS:
            widths = [min(max(map(len, column)), 60) for column in zip(headings, *cells)]
            aligners = [str.rjust if index in numbers else str.ljust for index in range(len(headings))]
            lines = (
                "  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths))
                for row in [headings, *cells]
            )
            self.code("\n".join(f"  {line}".rstrip() for line in lines))
            return
        table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
        for index, heading in enumerate(headings):
            table.add_column(heading, justify="right" if index in numbers else "left", overflow="fold")
        for row in cells:
            table.add_row(*map(Text, row))
        self.console.print(table)
