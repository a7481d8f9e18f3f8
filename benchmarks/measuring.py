"""Time a command as a whole, with the processes that it starts, and put the results in words."""

import contextlib
import os
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ENVIRONMENT = dict(os.environ, TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="-1", PYTHONPATH=str(HERE.parent))


class Run(NamedTuple):
    seconds: float
    mib: float
    output: bytes = b""

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.mib:,.0f} MiB"


def resident_kib(root):
    """Of a process and all that it started. They share the pages of TensorFlow's libraries, which count once."""
    family, own, shared = {root}, 0, 0
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) >= root):
        with contextlib.suppress(OSError):  # it has ended
            if pid == root or int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]) in family:
                family.add(pid)
                resident, of_files = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
                own, shared = own + resident - of_files, max(shared, of_files)
    return (own + shared) * os.sysconf("SC_PAGE_SIZE") // 1024


def measure(*command):
    """Return a Run, or None if the command fails."""
    start, samples, finished = time.perf_counter(), [], threading.Event()

    def sample():
        while not finished.wait(0.1):
            samples.append(resident_kib(process.pid))

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=ENVIRONMENT) as process:
        threading.Thread(target=sample, daemon=True).start()
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    finished.set()
    return None if status else Run(time.perf_counter() - start, max([usage.ru_maxrss, *samples]) / 1024, output)


def required(*command):
    return measure(*command) or sys.exit(f"failed: {' '.join(map(str, command))}")


def median(runs):
    return Run(statistics.median(run.seconds for run in runs), statistics.median(run.mib for run in runs))


def compared(ours, peers):
    """Cells for k2sm, the fastest peer that finished, speed and memory. `peers` has each route's runs."""
    finished = {route: median(runs) for route, runs in peers.items() if None not in runs}
    if not finished:
        return [median(ours), "all fail", "", ""]
    route = min(finished, key=finished.get)
    speed = statistics.median(theirs.seconds / mine.seconds for mine, theirs in zip(ours, peers[route]))
    memory = median(ours).mib / finished[route].mib
    return [median(ours), f"{finished[route]} ({route})", f"{speed:.1f}x", f"{memory:.2f}"]


def table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
