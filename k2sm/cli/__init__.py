"""Options in, one call, report out. This package alone prints, and picks the exit code."""

from k2sm.cli.process import main

__all__ = ["main"]
