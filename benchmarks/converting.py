"""The parts that time conversion, by each way in and out. Each yields rows."""

import functools
import json

from measuring import Run, compared, median, required
from stacks import CHECKS, own_check

WAYS = ("api", "saved-model", "builder", "live")
_FORMATS = {"onnx": "tf2onnx", "tflite": "ai_edge_litert"}  # with the package that each needs
_IMPORTS = {"reference": "import tensorflow, keras", "current": "import tensorflow, tf_keras"}


def _in_turn(stack, convert, peer, routes):
    """Yield cells for each check. Where k2sm checks its export, so do the peers."""
    for group in (["none"], ["quick", "default"]):
        ours = {check: [] for check in group if check in stack.arguments.checks}
        peers = {route: [] for route in routes}
        for _ in range(stack.arguments.repeats if ours else 0):
            for check, runs in ours.items():
                runs.append(convert(*CHECKS[check]))
                options = own_check(json.loads(runs[-1].output))
            for route, runs in peers.items():
                if None not in runs:  # a peer that cannot convert this model drops out
                    runs.append(peer(route, *options))
        for check, runs in ours.items():
            yield [check, *compared(runs, peers)]


def _rows(stack, labels, convert, routes, path, ours=(), theirs=()):
    def peer(route, *options):
        return stack.peer(route, path, *theirs, *options)

    for cells in _in_turn(stack, functools.partial(convert, path, *ours), peer, routes):
        yield [*labels, *cells]


def from_files(stack):
    for name in stack.arguments.models:
        yield from _rows(stack, [name], stack.k2sm, stack.peers, stack.model(name))


def by_other_ways(stack):
    for name in stack.arguments.other_models:
        file, freezing = stack.model(name), stack.freezing_peers
        for way in stack.arguments.ways:
            rows = functools.partial(_rows, stack, [name, way])
            if way == "api":
                yield from rows(stack.api, stack.peers, file)
            elif way == "live":
                yield from rows(stack.api, freezing, file, ["--live"], ["--live"])
            elif way == "saved-model":
                yield from rows(stack.k2sm, freezing, stack.source("saved_model", f"{name}-saved", file))
            else:
                folder = stack.source("builder", f"{name}-builder", file)
                code = ["--architecture", f"{folder / 'net.py'}:build"]
                yield from rows(stack.k2sm, freezing, folder / "weights.h5", code)


def to_other_formats(stack):
    for form, package in _FORMATS.items():
        if not stack.has(package):
            yield ["", form, "", f"needs k2sm[{form}]", "", "", ""]
            continue
        for name in stack.arguments.other_models:
            yield from _rows(stack, [name, form], stack.k2sm, [form], stack.model(name), ["--format", form])


def of_a_folder(stack):
    """The loop takes the faster peer for each model. The first five models are one of each kind."""
    folder = stack.source("small_models", "small")
    files, count = sorted(folder.glob("*.h5")), stack.arguments.looped
    for check in stack.arguments.checks:
        ours = {
            jobs: stack.repeated(functools.partial(stack.k2sm, folder, "--jobs", jobs, *CHECKS[check])) for jobs in "12"
        }
        reports = {one["model"]: one for one in json.loads(ours["1"][0].output)["models"]}
        steps = []
        for file in files[:count]:
            runs = [stack.peer(route, file, *own_check(reports[str(file)])) for route in stack.peers]
            steps.append(min(filter(None, runs)))
        loop = Run(sum(step.seconds for step in steps) * len(files) / len(steps), max(step.mib for step in steps))
        scaled = f" (scaled from {len(steps)})" if len(steps) < len(files) else ""
        one, two = (median(runs) for runs in ours.values())
        speeds = (f"{slow.seconds / fast.seconds:.1f}x" for slow, fast in ((loop, one), (loop, two), (one, two)))
        yield [check, f"{loop}{scaled}", one, two, *speeds]


def of_deep_models(stack):
    """The import is what the same command takes for five layers."""
    paths = [stack.source("deep_model", f"chain-{count}.h5", str(count)) for count in (5, 500, 5000)]
    commands = {"`inspect`": lambda path: required(stack.python, "-m", "k2sm", "inspect", path)}
    for check in stack.arguments.checks:
        commands[f"`convert`, check {check}"] = lambda path, check=check: stack.k2sm(path, *CHECKS[check])
    for what, command in commands.items():
        tiny, shallow, deep = (median(stack.repeated(functools.partial(command, path))) for path in paths)
        yield [what, tiny, shallow, deep, f"{(deep.seconds - tiny.seconds) / (shallow.seconds - tiny.seconds):.1f}x"]


def fixed_costs(stack):
    path = stack.model("resnet50")
    stack.k2sm(path)
    commands = {
        "importing TensorFlow and Keras": ["-c", _IMPORTS[stack.name]],
        "`--help`": ["-m", "k2sm", "--help"],
        "`inspect` of resnet50": ["-m", "k2sm", "inspect", path],
        "`convert` of resnet50, up to date": ["-m", "k2sm", "convert", path, stack.export],
    }
    for what, command in commands.items():
        yield [what, median(stack.repeated(functools.partial(required, stack.python, *command)))]
