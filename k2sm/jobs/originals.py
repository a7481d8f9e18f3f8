"""A SavedModel as what is converted, or what an export is compared with. Needs TensorFlow."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

from k2sm import stack
from k2sm.check.candidates.exports import choose_meta_graph, loadable_graph, open_graph
from k2sm.check.runnable import RunError
from k2sm.errors import K2smError, UsageError
from k2sm.export.keys import Keys
from k2sm.export.reading import read_export
from k2sm.export.variables import CHECKPOINT, restorable
from k2sm.freeze.freezing import freeze, with_input_shapes
from k2sm.graph.frozen import Asset, Endpoint, Signature
from k2sm.graph.nodes import Node
from k2sm.jobs.tracing import Tracing, asked_shapes, keys_of
from k2sm.options import DEFAULT_SIGNATURE, SharedOptions

_PREDICT_METHODS = ("tensorflow/serving/predict", "")
_KERAS_3_NAMES = {"serve", DEFAULT_SIGNATURE}  # of one function
_CHOOSE = "Choose another signature with --signature."


class Original:
    """The chosen signatures, gated and frozen. `signatures` has the original's tensors and the export's keys."""

    def __init__(
        self, path: Path, options: SharedOptions, resources: contextlib.ExitStack, tracing: Tracing | None = None
    ) -> None:
        export = read_export(path)
        self.export = replace(export, path=resources.enter_context(restorable(export.path)))
        tags = options.tags if len(export.meta_graphs) > 1 else ()  # with no choice to make, they name the export's
        self.meta_graph = choose_meta_graph(export, tags, "The SavedModel")
        self.tracing = tracing
        self.names: dict[str, Keys] = {}  # what the inputs and outputs are called in the model
        self.sources: list[str] = []  # the original names of the signatures
        saved = self._chosen(options.signature)
        if len(saved) > 1 and (options.input_key or options.output_key):
            raise UsageError(
                f"Keys can be renamed in one signature, and the SavedModel has several: {', '.join(saved)}.",
                "Choose one with --signature.",
            )
        self.signatures = {name: self._with_keys(name, signature, options) for name, signature in saved.items()}
        try:
            self.graph = loadable_graph(self.export, self.meta_graph, self.signatures)
            restore_op = self.meta_graph.saver and self.meta_graph.saver.restore_op_name
            self.frozen = freeze(self.graph, self.export.path / CHECKPOINT, restore_op, self._fetch)
        except RunError as error:
            raise not_loadable(error) from error
        self._narrow(options)

    def _chosen(self, name: str | None) -> dict[str, Signature]:
        """The default signature comes first. `name` chooses one of several, and renames an only one."""
        saved = dict(sorted(self.meta_graph.graph.signatures.items(), key=lambda one: one[0] != DEFAULT_SIGNATURE))
        if self.tracing:
            return {name or DEFAULT_SIGNATURE: saved[DEFAULT_SIGNATURE]}
        for part in self.export.recorded.parts if self.export.recorded else []:
            if set(part.tags) == set(self.meta_graph.tags):
                saved.pop(part.image_signature or "", None)  # k2sm derives it from another
        if not saved:
            raise K2smError(
                "The SavedModel has no signature, so it does not say what to compute.",
                "Call the model on data and save it again, or pass signatures= to tf.saved_model.save.",
            )
        if name and name not in saved and len(saved) > 1 and set(saved) != _KERAS_3_NAMES:
            raise UsageError(
                f"The SavedModel has no signature {name}.", f"Give --signature one of: {', '.join(saved)}."
            )
        kept = {name: name if name in saved else next(iter(saved))} if name else {one: one for one in saved}
        for old in kept.values():
            _require_plain(old, saved[old], self.meta_graph.methods[old])
        self.sources = list(kept.values())
        return {new: saved[old] for new, old in kept.items()}

    def _with_keys(self, name: str, signature: Signature, options: SharedOptions) -> Signature:
        def renamed(side: str, ends: list[Endpoint]) -> tuple[list[str], list[Endpoint]]:
            own = [{"name": end.key, "key": end.key} for end in ends]
            described = getattr(self.tracing, f"{side}s") if self.tracing else own
            chosen = getattr(options, f"{side}_key")
            keys = keys_of(side, described, chosen) if chosen or self.tracing else [end.key for end in ends]
            return [one["name"] for one in described], [replace(end, key=key) for end, key in zip(ends, keys)]

        input_names, inputs = renamed("input", signature.inputs)
        output_names, outputs = renamed("output", signature.outputs)
        self.names[name] = Keys(input_names, output_names)
        return Signature(inputs, outputs)

    def _fetch(self, readers: Sequence[Node], tensors: Sequence[str]) -> list[Any]:
        graph = self.graph.with_nodes([*self.graph.graph_def.node, *readers])
        with contextlib.closing(open_graph(self.export, self.meta_graph, graph)) as runner:
            return runner.run(tensors, {})

    def _narrow(self, options: SharedOptions) -> None:
        known = dict.fromkeys(end.key for signature in self.signatures.values() for end in signature.inputs)
        for key in options.input_shape.keys() - known.keys():
            raise UsageError(f"The model has no input '{key}'.", f"Its inputs are: {', '.join(known)}.")
        shapes = {}
        for signature in self.frozen.signatures.values():
            asked = asked_shapes({end.key: end.shape for end in signature.inputs}, options)
            shapes.update({end.tensor: asked[end.key] for end in signature.inputs if asked[end.key] != end.shape})
        self.frozen = with_input_shapes(self.frozen, shapes)
        for name, signature in self.frozen.signatures.items():
            saved = self.signatures[name]
            inputs = [replace(end, shape=now.shape) for end, now in zip(saved.inputs, signature.inputs)]
            self.signatures[name] = replace(saved, inputs=inputs)

    def asset_files(self) -> list[Asset]:
        """The files in assets/ that its tables may have read."""
        readers = [node for node in self.graph.graph_def.node if node.op.startswith("InitializeTableFromTextFile")]
        folder = (self.export.path / "assets").resolve()
        paths = [
            (folder / name).resolve() for name in dict.fromkeys(self.meta_graph.assets.values()) if "\0" not in name
        ]
        return [
            Asset(one.name, one.read_bytes()) for one in paths if readers and folder in one.parents and one.is_file()
        ]


def _require_plain(name: str, signature: Signature, method: str) -> None:
    if method not in _PREDICT_METHODS:
        raise K2smError(f"The signature {name} is for {method}, and k2sm writes only those for predict.", _CHOOSE)
    if not signature.inputs or not signature.outputs:
        raise K2smError(f"The signature {name} has no {'outputs' if signature.inputs else 'inputs'}.", _CHOOSE)
    for end in (*signature.inputs, *signature.outputs):
        if not end.tensor or end.dtype in ("unknown", "resource", "variant"):
            raise K2smError(f"In the signature {name}, '{end.key}' is sparse, ragged or no plain tensor.", _CHOOSE)


def not_loadable(error: RunError) -> K2smError:
    remedy = "Convert it with the TensorFlow that wrote it or a later one, and check that the folder is complete."
    return K2smError(
        f"TensorFlow {stack.versions()['tensorflow']} cannot load this SavedModel: {str(error).rstrip('.')}.",
        f"If TensorFlow 2 wrote it: {stack.USE_CURRENT_STACK}" if stack.is_reference_stack() else remedy,
    )
