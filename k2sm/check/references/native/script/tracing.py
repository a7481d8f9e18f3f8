# mypy: allow-untyped-defs
# ruff: noqa: UP004, UP010, UP032, RUF005
"""Have a live model's own Keras trace it into a SavedModel. Its keys are the places of the inputs and outputs."""

from __future__ import absolute_import

import importlib
import os

from . import network
from .kerases import Keras, flatten
from .network import Unsupported

_PACKAGES = {"keras": "keras", "tf_keras": "tf_keras", "tensorflow": "tensorflow.keras"}


def model_class(model):
    """The Model of the Keras that made `model`, or None."""
    bases = [base for base in type(model).__mro__ if base.__name__ == "Model" and _package(base)]
    return bases[-1] if bases else None


def _package(base):
    return _PACKAGES.get(base.__module__.split(".")[0])


def _key(place):
    return "k2sm_{:05d}".format(place)


class Traceable(object):
    """`inputs` has the name, dictionary key, shape and dtype of each input, in the order that all calls use."""

    def __init__(self, model):
        self.model, self.base = model, model_class(model)
        self.keras = Keras(_package(self.base), importlib.import_module(_package(self.base)))
        if " on " in self.keras.description:
            raise Unsupported("it runs on another backend than TensorFlow")
        if not model.built:
            raise Unsupported("it has not been built or called yet")
        if any(getattr(layer, "stateful", False) for layer in _all_layers(model)):
            raise Unsupported("it is stateful")
        self.tensors = list(getattr(network.functional(model), "inputs", None) or [])
        self.has_known_types = bool(self.tensors) or not self.keras.is_keras3
        if self.tensors:
            forms = [(one.shape, one.dtype) for one in self.tensors]
            self.structure = network.packed(model, list(range(len(forms))))
        else:
            forms = []
            self.structure = _numbered(self._first_call(), forms)
        if any(map(_is_composite, self.tensors)):
            raise Unsupported("an input is ragged or sparse")
        is_named = self.tensors and all(hasattr(one, "_keras_history") for one in self.tensors)
        names = [network.input_name(one) for one in self.tensors] if is_named else []
        self.inputs = _ends("input", names, self.structure)
        for end, (shape, dtype) in zip(self.inputs, forms):
            tf = self.keras.tf
            end.update(shape=tf.TensorShape(shape).as_list(), dtype=tf.as_dtype(dtype).name)
            if self.keras.is_eager and type(model).__name__ == "Sequential":  # it may have taken its first batch's size
                end["shape"][:1] = [None]

    def _first_call(self):
        """A subclassed model remembers what it was first given. Keras 3 keeps only the shapes."""
        if self.keras.is_keras3:
            arguments = list((self.model._build_shapes_dict or {}).values())
            arguments = [_specs(self.keras.tf, one, self.model.input_dtype) for one in arguments]
        else:
            arguments = (self.model.save_spec() or [[]])[0] if hasattr(self.model, "save_spec") else []
        if len(arguments) != 1 or arguments[0] is None or any(map(_is_composite, flatten(arguments[0]))):
            raise Unsupported("it does not say which plain tensors it takes")
        return arguments[0]

    def _packed(self, values):
        return network.map_leaves(values.__getitem__, self.structure)

    def predict(self, arrays):
        if self.keras.is_eager:
            arrays = [self.keras.tensor(one) if one.dtype.kind == "O" else one for one in arrays]
        elif self.tensors:
            return [self.keras.array(one) for one in flatten(self.model.predict_on_batch(list(arrays)))]
        return [self.keras.array(one) for one in flatten(self.model.predict_on_batch(self._packed(arrays)))]

    def save(self, folder, shapes):
        """Return the name and dictionary key of each output. A Keras that runs a graph keeps the shapes it has."""
        outputs = self._save_function(folder, shapes) if self.keras.is_eager else self._save_graph(folder)
        return _ends("output", getattr(self.model, "output_names", None) or [], _numbered(outputs, []))

    def _save_function(self, folder, shapes):
        tf, results = self.keras.tf, []

        def forward(*tensors):
            results.append(self.model(self._packed(tensors), training=False))
            outputs = flatten(results[-1])
            if any(one is None or _is_composite(one) for one in outputs):
                raise Unsupported("an output is ragged, sparse or None")
            outputs = [tf.cast(one, "float32") if one.dtype in (tf.float16, tf.bfloat16) else one for one in outputs]
            return {_key(place): one for place, one in enumerate(outputs)}

        specs = [tf.TensorSpec(shapes[place], end["dtype"], _key(place)) for place, end in enumerate(self.inputs)]
        function = tf.function(forward).get_concrete_function(*specs)
        # Given the model itself, TensorFlow would trace every layer for training too, and save the optimiser.
        owner = tf.Module()
        owner.used = list(function.graph.variables)
        if hasattr(tf.train, "TrackableView"):
            found = tf.train.TrackableView(self.model).descendants()
            owner.tables = [one for one in found if isinstance(one, tf.saved_model.experimental.TrackableResource)]
        else:
            owner.model = self.model
        tf.saved_model.save(owner, folder, signatures=function)
        return results[-1]

    def _save_graph(self, folder):
        """SavedModelBuilder would enter its init op into the user's graph, which takes only one."""
        from tensorflow.core.protobuf import saved_model_pb2

        tf = getattr(getattr(self.keras.tf, "compat", None), "v1", self.keras.tf)
        session = importlib.import_module(self.base.__module__.split(".engine")[0] + ".backend").get_session()
        wiring = network.functional(self.model)
        saved = saved_model_pb2.SavedModel()
        meta_graph = saved.meta_graphs.add()
        meta_graph.meta_info_def.tags.append("serve")
        signature = meta_graph.signature_def["serving_default"]
        for infos, tensors in ((signature.inputs, self.tensors), (signature.outputs, wiring.outputs)):
            for place, tensor in enumerate(tensors):
                infos[_key(place)].CopyFrom(tf.saved_model.utils.build_tensor_info(tensor))
        os.makedirs(os.path.join(folder, "variables"))
        with session.graph.as_default():
            used = _ancestors(wiring.outputs)
            variables = {_key(place): one for place, one in enumerate(tf.global_variables()) if one.op in used}
            if variables:
                saver = tf.train.Saver(variables, name="k2sm_save")
                prefix = os.path.join(folder, "variables", "variables")
                saver.save(session, prefix, write_meta_graph=False, write_state=False)
                meta_graph.saver_def.CopyFrom(saver.as_saver_def())
            for op in tf.get_collection(tf.GraphKeys.TABLE_INITIALIZERS):
                if op.inputs and op.inputs[0].op in used:
                    meta_graph.collection_def["saved_model_main_op"].node_list.value.append(op.name)
        meta_graph.graph_def.CopyFrom(session.graph.as_graph_def())
        with open(os.path.join(folder, "saved_model.pb"), "wb") as file:
            file.write(saved.SerializeToString())
        nested = getattr(wiring, "_nested_outputs", None)
        return nested if isinstance(nested, dict) else list(wiring.outputs)


def _all_layers(layer):
    inner = layer._flatten_layers() if hasattr(layer, "_flatten_layers") else None
    return inner or [layer] + [one for each in getattr(layer, "layers", []) for one in _all_layers(each)]


def _is_composite(value):
    kind = type(getattr(value, "type_spec", value)).__name__
    return kind.startswith(("Ragged", "Sparse")) or True in (getattr(value, "sparse", 0), getattr(value, "ragged", 0))


def _specs(tf, shapes, dtype):
    if isinstance(shapes, dict):
        return {key: _specs(tf, one, dtype) for key, one in shapes.items()}
    if all(size is None or isinstance(size, int) for size in shapes):
        return tf.TensorSpec([None] + list(shapes[1:]), dtype)
    return [_specs(tf, one, dtype) for one in shapes]


def _numbered(nested, forms):
    """Put each leaf's place, in the order of `flatten`, in its stead, and its shape and dtype into `forms`."""

    def place(leaf):
        forms.append((leaf.shape, leaf.dtype))
        return len(forms) - 1

    return network.map_leaves(place, nested)


def _ends(side, names, structure):
    count = len(flatten(structure))
    keys = {}
    if isinstance(structure, dict):
        keys = {place: "{}".format(key) for key, place in structure.items() if isinstance(place, int)}
    if len(names) != count:
        names = ["{}_{}".format(side, place + 1) for place in range(count)]
    return [{"name": name, "key": keys.get(place)} for place, name in enumerate(names)]


def _ancestors(tensors):
    found, pending = set(), [tensor.op for tensor in tensors]
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            pending += [tensor.op for tensor in op.inputs] + list(op.control_inputs)
    return found
