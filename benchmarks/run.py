"""Time k2sm and its peers in turn, as whole processes, and print the medians and their ratios as Markdown."""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
MODELS = ("mlp", "mobilenetv2", "resnet50", "vgg16", "bilstm", "transformer")
SERVED = ("mlp", "lstm", "gru", "bilstm", "transformer", "unet", "mobilenetv2", "resnet50", "densenet121")
STARTED = ("mobilenetv2", "resnet50")
CHECKS = {"none": ["--no-verify"], "quick": ["--quick"], "default": []}
BATCHES = (1, 32)
PEERS = {"reference": ("recipe",), "current": ("keras3", "tf_keras")}
IMPORTS = {"reference": "import tensorflow, keras", "current": "import tensorflow, tf_keras"}
ENVIRONMENT = dict(os.environ, TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="-1", PYTHONPATH=str(HERE.parent))


def resident_kib(root):
    """Of a process and all that it started."""
    family, pages = {root}, 0
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) >= root):
        with contextlib.suppress(OSError):  # it has ended
            status = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            if pid == root or int(status[1]) in family:
                family.add(pid)
                pages += int(status[21])
    return pages * os.sysconf("SC_PAGE_SIZE") // 1024


def measure(*command):
    """Return the seconds, the peak MiB over all its processes and the output of one command, or None if it fails."""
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
    return None if status else (time.perf_counter() - start, max([usage.ru_maxrss, *samples]) / 1024, output)


def required(*command):
    return measure(*command) or sys.exit(f"failed: {' '.join(map(str, command))}")


def medians(runs):
    return [statistics.median(run[index] for run in runs) for index in (0, 1)]


def compared(ours, peers):
    cost = "{:.2f} s, {:,.0f} MiB".format
    finished = {route: medians(runs) for route, runs in peers.items() if None not in runs}
    if not finished:
        return [cost(*medians(ours)), "all fail", "", ""]
    route = min(finished, key=finished.get)
    speed = statistics.median(theirs[0] / mine[0] for mine, theirs in zip(ours, peers[route]))
    memory = medians(ours)[1] / finished[route][1]
    return [cost(*medians(ours)), f"{cost(*finished[route])} ({route})", f"{speed:.1f}x", f"{memory:.2f}"]


class Stack:
    def __init__(self, name, python, arguments, scratch):
        self.name, self.python, self.repeats = name, python, arguments.repeats
        self.folder, self.export = arguments.cache / name, scratch / "export"
        required(python, "-m", "compileall", "-q", HERE.parent / "k2sm")  # as pip does for an installed package

    def model(self, name):
        path = self.folder / f"{name}.h5"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            required(self.python, HERE / "models.py", self.folder, name)
        return path

    def start_afresh(self, path):
        """No export is left, and no route pays for a cold cache. A child's peak memory starts at this process's."""
        shutil.rmtree(self.export, ignore_errors=True)
        with path.open("rb") as model, open(os.devnull, "wb") as nowhere:
            shutil.copyfileobj(model, nowhere)

    def k2sm(self, path, *options):
        self.start_afresh(path)
        return required(self.python, "-m", "k2sm", "convert", path, self.export, "--json", *options)

    def peer(self, route, path, *shapes):
        self.start_afresh(path)
        return measure(self.python, HERE / "peers.py", route, path, self.export, *shapes)

    def conversion_rows(self, name):
        path = self.model(name)
        for checks in (["none"], ["quick", "default"]):
            ours, peers = {check: [] for check in checks}, {route: [] for route in PEERS[self.name]}
            for _ in range(self.repeats):
                for check, runs in ours.items():
                    runs.append(self.k2sm(path, *CHECKS[check]))
                verification = json.loads(ours[checks[-1]][-1][2])["verification"]
                shapes = [json.dumps([batch["shapes"][0] for batch in verification["batches"]])] if verification else []
                for route, runs in peers.items():
                    if None not in runs:  # a peer that cannot convert this model drops out
                        runs.append(self.peer(route, path, *shapes))
            for check, runs in ours.items():
                yield [self.name, name, check, *compared(runs, peers)]

    def overhead_rows(self, name):
        path = self.model(name)
        self.k2sm(path)
        commands = {
            "importing TensorFlow and Keras": ["-c", IMPORTS[self.name]],
            "`--help`": ["-m", "k2sm", "--help"],
            f"`inspect` of {name}": ["-m", "k2sm", "inspect", path],
            f"`convert` of {name}, up to date": ["-m", "k2sm", "convert", path, self.export],
        }
        for what, command in commands.items():
            runs = [required(self.python, *command) for _ in range(self.repeats)]
            yield [self.name, what, "{:.2f} s, {:,.0f} MiB".format(*medians(runs))]

    def exports(self, name, *options):
        """Write the model with k2sm, plainly and with each option, and with every peer that can convert it."""
        path, written = self.model(name), {}

        def keep(writer):
            written[writer] = self.export.with_name(f"served-{len(written)}")
            shutil.rmtree(written[writer], ignore_errors=True)
            self.export.rename(written[writer])

        for chosen in ([], *([option] for option in options)):
            self.k2sm(path, "--no-verify", *chosen)
            keep(" ".join(["k2sm", *chosen]))
        for route in PEERS[self.name]:
            if self.peer(route, path):
                keep(route)
        return written

    def start_rows(self, name):
        for writer, export in self.exports(name, "--keep-variables").items():
            runs = [required(self.python, HERE / "serve.py", "1", export) for _ in range(self.repeats)]
            first = statistics.median(json.loads(run[2])[0]["first"] for run in runs)
            yield [self.name, name, writer, f"{first:.2f} s", f"{medians(runs)[1]:,.0f} MiB"]

    def serving_rows(self, names):
        speeds = []
        for name in names:
            exports = self.exports(name, "--fuse")
            for batch in BATCHES:
                results = json.loads(required(self.python, HERE / "serve.py", str(batch), *exports.values())[2])
                times = {writer: result["steady"] * 1000 for writer, result in zip(exports, results)}
                ours = [times.pop("k2sm"), times.pop("k2sm --fuse")]
                row = [self.name, name, str(batch)]
                if not times:
                    yield [*row, "all fail", *(f"{one:.2f} ms" for one in ours)]
                    continue
                peer = min(times, key=times.get)
                speeds.append([times[peer] / one for one in ours])
                cells = (f"{one:.2f} ms, {speed:.2f}x" for one, speed in zip(ours, speeds[-1]))
                yield [*row, f"{times[peer]:.2f} ms ({peer})", *cells]
        if speeds:
            yield [self.name, "geometric mean", "", "", *(f"{statistics.geometric_mean(s):.2f}x" for s in zip(*speeds))]


def table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", help="a Python with k2sm's reference stack")
    parser.add_argument("--current", help="a Python with k2sm's current stack")
    parser.add_argument("--models", nargs="+", default=MODELS, help="names from benchmarks/models.py")
    parser.add_argument("--served", nargs="+", default=SERVED, help="the models of the serving part")
    parser.add_argument("--parts", nargs="+", default=["conversion", "overhead", "start", "serving"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--cache", type=Path, default=HERE.parent / ".envs" / "models", help="where the models are kept"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stacks = [
            Stack(name, vars(arguments)[name], arguments, Path(scratch)) for name in PEERS if vars(arguments)[name]
        ]
        if "conversion" in arguments.parts:
            rows = (row for stack in stacks for name in arguments.models for row in stack.conversion_rows(name))
            table(["Stack", "Model", "Check", "k2sm", "Fastest peer", "Speed", "Memory"], rows)
        if "overhead" in arguments.parts:
            table(["Stack", "What", "Cost"], (row for stack in stacks for row in stack.overhead_rows("vgg16")))
        if "start" in arguments.parts:
            rows = (row for stack in stacks for name in STARTED for row in stack.start_rows(name))
            table(["Stack", "Model", "Export", "First answer", "Peak memory"], rows)
        if "serving" in arguments.parts:
            rows = (row for stack in stacks for row in stack.serving_rows(arguments.served))
            table(["Stack", "Model", "Batch", "Fastest peer", "k2sm", "k2sm --fuse"], rows)


if __name__ == "__main__":
    main()
