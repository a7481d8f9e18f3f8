"""Run pytest in several environments at once, and show one run's output after the other.

Usage: pytest_side_by_side.py ENVIRONMENT... -- [PYTEST_ARGUMENT...]

This is not a shell script because a shell's background jobs ignore Ctrl-C, and so would the tests' own children.
"""

import queue
import subprocess
import sys
import threading
from pathlib import Path


class Run:
    def __init__(self, environment, arguments):
        self.name = environment.name
        self.closing_line = b""
        colour = ["--color=yes"] if sys.stdout.isatty() else []
        cache = f"cache_dir=.pytest_cache/{self.name}"
        command = [str(environment / "bin" / "python"), "-m", "pytest", "-o", cache, *colour, *arguments]
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        self.lines = queue.Queue()
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def show(self):
        """Print the output so far, and the rest as it comes."""
        write(f"\npytest on the {self.name} stack\n".encode())
        for line in iter(self.lines.get, None):
            write(line)
            self.closing_line = line
        self.process.wait()


def write(text):
    sys.stdout.buffer.write(text)
    sys.stdout.buffer.flush()


def main(arguments):
    split = arguments.index("--")
    runs = [Run(Path(environment), arguments[split + 1 :]) for environment in arguments[:split]]
    for run in runs:
        run.show()
    if len(runs) > 1:
        for run in runs:
            write(f"\nThe {run.name} stack:\n".encode() + run.closing_line)
    return int(any(run.process.returncode for run in runs))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
