"""One Python with its TensorFlow: its models, and k2sm and the peers run on them."""

import json
import os
import shutil

from measuring import HERE, measure, required

CHECKS = {"none": ["--no-verify"], "quick": ["--quick"], "default": []}


class Stack:
    def __init__(self, name, python, arguments, scratch):
        self.name, self.python, self.arguments = name, python, arguments
        self.folder, self.export = arguments.cache / name, scratch / "export"
        self.peers = ("recipe",) if name == "reference" else ("keras3", "tf_keras")
        self.freezing_peers = ("recipe",) if name == "reference" else ("freeze_v2",)
        self.folder.mkdir(parents=True, exist_ok=True)
        required(python, "-m", "compileall", "-q", HERE.parent / "k2sm")  # as pip does for an installed package

    def model(self, name):
        path = self.folder / f"{name}.h5"
        if not path.exists():
            required(self.python, HERE / "models.py", self.folder, name)
        return path

    def source(self, kind, name, *arguments):
        """What the function `kind` of sources.py makes."""
        path = self.folder / name
        if not path.exists():
            required(self.python, HERE / "sources.py", kind, path, *arguments)
        return path

    def has(self, package):
        script = f"import importlib.util; assert importlib.util.find_spec({package!r})"
        return bool(measure(self.python, "-c", script))

    def start_afresh(self, path):
        """No export is left, and no route pays for a cold cache. A child's peak memory starts at this process's."""
        if self.export.is_dir():
            shutil.rmtree(self.export)
        self.export.unlink(missing_ok=True)
        for file in filter(os.path.isfile, [path, *path.rglob("*")]):
            with file.open("rb") as model, open(os.devnull, "wb") as nowhere:
                shutil.copyfileobj(model, nowhere)

    def k2sm(self, path, *options):
        self.start_afresh(path)
        return required(self.python, "-m", "k2sm", "convert", path, self.export, "--json", *options)

    def api(self, path, *options):
        self.start_afresh(path)
        return _as_timed_inside(required(self.python, HERE / "calling.py", path, self.export, *options))

    def peer(self, route, path, *options):
        self.start_afresh(path)
        return _as_timed_inside(measure(self.python, HERE / "peers.py", route, path, self.export, *options))

    def repeated(self, run):
        return [run() for _ in range(self.arguments.repeats)]


def _as_timed_inside(run):
    """A script that is given --live says how long it took once it had its model."""
    if not run or not run.output.endswith(b"}\n"):
        return run
    said = run.output.splitlines()[-1]
    return run._replace(seconds=json.loads(said).get("seconds", run.seconds), output=said)


def own_check(report):
    """The options with which a peer checks its export on batches of the shapes that k2sm used."""
    verification = report["verification"]
    return ["--shapes", json.dumps([batch["shapes"][0] for batch in verification["batches"]])] if verification else []
