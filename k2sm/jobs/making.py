"""From weights and the user's code to a description. Needs TensorFlow."""

from __future__ import annotations

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.meaning.assumptions import Assumptions
from k2sm.meaning.era import Era
from k2sm.options import SharedOptions
from k2sm.source.description import Source
from k2sm.source.stored import Stored
from k2sm.source.writer import Unrecorded, identify
from k2sm.usercode.builders import Recipe
from k2sm.usercode.loader import source_file
from k2sm.writers import KERAS1, KERAS3, TF_KERAS, Writer

_LATE_TF_KERAS = Unrecorded(TF_KERAS, (2, 15), "tensorflow")
_MIDDLE_TF_KERAS = Unrecorded(TF_KERAS, (2, 4), "tensorflow")
_ANY_TF_KERAS = Writer(TF_KERAS, (), "tensorflow")  # code whose meaning depends on TensorFlow's version is a doubt


def made_by_code(stored: Stored, recipe: Recipe, options: SharedOptions, assumptions: Assumptions) -> Source:
    writer, guesses = _writer_of(stored, recipe)
    floats = {one.dtype.name for arrays in stored.by_owner().values() for one in arrays if one.dtype.kind == "f"}
    era = Era(writer, assumptions, "float64" if floats == {"float64"} else "float32")
    stack.kit_for(writer)  # it may refuse
    stack.import_tensorflow()
    from k2sm.build.builders import Builder

    source = Builder(recipe, era).describe(stored, options.input_shape, options.ignore_unused_weights)
    source.guesses = guesses
    text = "A checkpoint of this form may be from TensorFlow 1 or 2."
    if writer is _ANY_TF_KERAS and assumptions.assume("tensorflow", "2", text) == "2":
        source.writer, source.guesses = _MIDDLE_TF_KERAS, [_read_as(_MIDDLE_TF_KERAS)]
    return source


def _read_as(writer: Writer) -> tuple[str, str, str]:
    release = "{}.{}".format(*writer.version)
    return "keras-version", "as-config", f"A checkpoint records no release; it is read as from TensorFlow {release}."


def _writer_of(stored: Stored, recipe: Recipe) -> tuple[Writer, list[tuple[str, str, str]]]:
    if stored.objects:
        return (_LATE_TF_KERAS, [_read_as(_LATE_TF_KERAS)]) if stored.is_recent else (_ANY_TF_KERAS, [])
    if stored.version:
        writer, guesses = identify(stored.version, stored.backend, {}, [])
        if writer.family != KERAS1:
            return writer, guesses
    if stored.groups is not None:
        raise K2smError(
            "The weights are from Keras 1, whose layers k2sm cannot make from code.",
            "Call model.to_json() in that Keras, and pass the result with --architecture.",
        )
    keras_3, keras_2 = Writer(KERAS3, (), "tensorflow", names_backend=False), _LATE_TF_KERAS
    if stored.names:
        return keras_3, []
    is_keras_2 = any("_layer_checkpoint_dependencies" in path for path in stored.tree)
    if is_keras_2 or any(b"tf_keras" in source_file(name).read_bytes() for name in recipe.modules):
        return keras_2, []
    writer = keras_3 if stack.has_keras_3() else keras_2
    reason = f"The file records no Keras version, and tf.keras and early Keras 3 write alike; it is taken as {writer}."
    return writer, [("keras-version", "as-config", reason)]
