"""Time k2sm and its peers in turn, as whole processes, and print the medians and their ratios as Markdown."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
MODELS = ("mlp", "mobilenetv2", "resnet50", "vgg16", "bilstm", "transformer")
SERVED = ("mobilenetv2", "resnet50")
PEERS = {"reference": ("recipe",), "current": ("keras3", "tf_keras")}
IMPORTS = {"reference": "import tensorflow, keras", "current": "import tensorflow, tf_keras"}
ENVIRONMENT = dict(os.environ, TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="-1", PYTHONPATH=str(HERE.parent))


def measure(*command):
    """Return the seconds, the peak MiB and the output of one process, or None if it fails."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=ENVIRONMENT) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    return None if status else (time.perf_counter() - start, usage.ru_maxrss / 1024, output)


def required(*command):
    return measure(*command) or sys.exit(f"failed: {' '.join(map(str, command))}")


def medians(runs):
    return [statistics.median(run[index] for run in runs) for index in (0, 1)]


class Stack:
    def __init__(self, name, python, arguments, scratch):
        self.name, self.python, self.repeats = name, python, arguments.repeats
        self.folder, self.export = arguments.cache / name, scratch / "export"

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
        for options in (["--no-verify"], []):
            ours, peers = [], {route: [] for route in PEERS[self.name]}
            for _ in range(self.repeats):
                ours.append(self.k2sm(path, *options))
                verification = json.loads(ours[-1][2])["verification"]
                shapes = [json.dumps([batch["shapes"][0] for batch in verification["batches"]])] if verification else []
                for route, runs in peers.items():
                    if None not in runs:  # a peer that cannot convert this model drops out
                        runs.append(self.peer(route, path, *shapes))
            row = [self.name, name, "no" if options else "yes", "{:.2f} s, {:,.0f} MiB".format(*medians(ours))]
            finished = {route: medians(runs) for route, runs in peers.items() if None not in runs}
            if not finished:
                yield [*row, "all fail", "", ""]
                continue
            route = min(finished, key=finished.get)
            speed = statistics.median(theirs[0] / mine[0] for mine, theirs in zip(ours, peers[route]))
            memory = medians(ours)[1] / finished[route][1]
            yield [*row, "{:.2f} s, {:,.0f} MiB ({})".format(*finished[route], route), f"{speed:.1f}x", f"{memory:.2f}"]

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

    def serving_rows(self, name):
        path = self.model(name)
        writers = {
            "k2sm": lambda: self.k2sm(path, "--no-verify"),
            "k2sm --keep-variables": lambda: self.k2sm(path, "--no-verify", "--keep-variables"),
            PEERS[self.name][-1]: lambda: self.peer(PEERS[self.name][-1], path),
        }
        exports = {writer: self.export.with_name(f"served-{index}") for index, writer in enumerate(writers)}
        for writer, write in writers.items():
            write()
            shutil.rmtree(exports[writer], ignore_errors=True)
            self.export.rename(exports[writer])
        results = {writer: [] for writer in writers}
        for _ in range(self.repeats):
            for writer, export in exports.items():
                report = json.loads(required(self.python, "-m", "k2sm", "inspect", export, "--json")[2])
                signature = report["meta_graphs"][0]["signatures"]["serving_default"]
                tensors = [signature[side][0]["tensor"] for side in ("inputs", "outputs")]
                _, memory, output = required(self.python, HERE / "serve.py", export, *tensors)
                results[writer].append({**json.loads(output), "memory": memory})
        for writer, runs in results.items():
            first, steady, memory = (
                statistics.median(run[key] for run in runs) for key in ("first", "steady", "memory")
            )
            yield [self.name, name, writer, f"{first:.2f} s", f"{steady * 1000:.1f} ms", f"{memory:,.0f} MiB"]


def table(headings, rows):
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", help="a Python with k2sm's reference stack")
    parser.add_argument("--current", help="a Python with k2sm's current stack")
    parser.add_argument("--models", nargs="+", default=MODELS, help="names from benchmarks/models.py")
    parser.add_argument("--parts", nargs="+", default=["conversion", "overhead", "serving"])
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
            table(["Stack", "Model", "Verified", "k2sm", "Fastest peer", "Speed", "Memory"], rows)
        if "overhead" in arguments.parts:
            table(["Stack", "What", "Cost"], (row for stack in stacks for row in stack.overhead_rows("vgg16")))
        if "serving" in arguments.parts:
            rows = (row for stack in stacks for name in SERVED for row in stack.serving_rows(name))
            table(["Stack", "Model", "Export", "First answer", "Steady", "Peak memory"], rows)


if __name__ == "__main__":
    main()
