"""The parts that time the answers of exports. Each yields rows."""

import functools
import json
import shutil
import statistics

from measuring import HERE, median, required

_STARTED = ("mobilenetv2", "resnet50")
_BATCHES = (1, 32)


def _exports(stack, name, option):
    """Write the model with k2sm, plainly and with the option, and with every peer that can convert it."""
    path, written = stack.model(name), {}

    def keep(writer):
        written[writer] = stack.export.with_name(f"served-{len(written)}")
        shutil.rmtree(written[writer], ignore_errors=True)
        stack.export.rename(written[writer])

    for chosen in ([], [option]):
        stack.k2sm(path, "--no-verify", *chosen)
        keep(" ".join(["k2sm", *chosen]))
    for route in stack.peers:
        if stack.peer(route, path):
            keep(route)
    return written


def first_answers(stack):
    for name in _STARTED:
        for writer, export in _exports(stack, name, "--keep-variables").items():
            runs = stack.repeated(functools.partial(required, stack.python, HERE / "serve.py", "1", export))
            first = statistics.median(json.loads(run.output)[0]["first"] for run in runs)
            yield [name, writer, f"{first:.2f} s", f"{median(runs).mib:,.0f} MiB"]


def steady_answers(stack):
    speeds = []
    for name in stack.arguments.served:
        exports = _exports(stack, name, "--fuse")
        for batch in _BATCHES:
            results = json.loads(required(stack.python, HERE / "serve.py", str(batch), *exports.values()).output)
            times = {writer: result["steady"] * 1000 for writer, result in zip(exports, results)}
            ours = [times.pop("k2sm"), times.pop("k2sm --fuse")]
            if not times:
                yield [name, batch, "all fail", *(f"{one:.2f} ms" for one in ours)]
                continue
            peer = min(times, key=times.get)
            speeds.append([times[peer] / one for one in ours])
            cells = (f"{one:.2f} ms, {speed:.2f}x" for one, speed in zip(ours, speeds[-1]))
            yield [name, batch, f"{times[peer]:.2f} ms ({peer})", *cells]
    if speeds:
        yield ["geometric mean", "", "", *(f"{statistics.geometric_mean(column):.2f}x" for column in zip(*speeds))]
