"""From weights and the user's code to a description. Needs TensorFlow."""

from __future__ import annotations

from dataclasses import replace

from k2sm import stack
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
    writer, guesses = _writer_of(stored, recipe, assumptions)
    floats = {one.dtype.name for arrays in stored.by_owner().values() for one in arrays if one.dtype.kind == "f"}
    era = Era(writer, assumptions, "float64" if floats == {"float64"} else "float32")
    if writer.family == KERAS1:
        era = replace(era, shown_data_formats=_formats_of_kernels(stored))
    stack.kit_for(writer)  # it may refuse
    stack.import_tensorflow()
    from k2sm.build.builders import Builder

    source = Builder(recipe, era).describe(stored, options.input_shape, options.ignore_unused_weights)
    source.guesses = guesses
    if writer.family == KERAS1 and not any(one.name == "keras1-release" for one in assumptions.made):
        assumptions.assume("keras1-release", "1.2.2", "Keras 1's weights record no release; the last one is taken.")
    text = "A checkpoint of this form may be from TensorFlow 1 or 2."
    if writer is _ANY_TF_KERAS and assumptions.assume("tensorflow", "2", text) == "2":
        source.writer, source.guesses = _MIDDLE_TF_KERAS, [_read_as(_MIDDLE_TF_KERAS)]
    return source


def _read_as(writer: Writer) -> tuple[str, str, str]:
    release = "{}.{}".format(*writer.version)
    return "keras-version", "as-config", f"A checkpoint records no release; it is read as from TensorFlow {release}."


def _writer_of(stored: Stored, recipe: Recipe, assumptions: Assumptions) -> tuple[Writer, list[tuple[str, str, str]]]:
    if stored.objects:
        return (_LATE_TF_KERAS, [_read_as(_LATE_TF_KERAS)]) if stored.is_recent else (_ANY_TF_KERAS, [])
    if stored.version or stored.groups is not None:
        return _writer_of_h5(stored, assumptions)
    keras_3, keras_2 = Writer(KERAS3, (), "tensorflow", names_backend=False), _LATE_TF_KERAS
    if stored.names:
        return keras_3, []
    if any("_layer_checkpoint_dependencies" in path for path in stored.tree):
        return keras_2, []
    names_tf_keras = any(b"tf_keras" in source_file(name).read_bytes() for name in recipe.modules)
    usual = "keras3" if stack.has_keras_3() and not names_tf_keras else "tf.keras"
    reason = "The file records no Keras version, and tf.keras and early Keras 3 write alike."
    return keras_3 if assumptions.assume("weights-writer", usual, reason) == "keras3" else keras_2, []


def _writer_of_h5(stored: Stored, assumptions: Assumptions) -> tuple[Writer, list[tuple[str, str, str]]]:
    """Of weights alone, every Keras but the first records its version."""
    names = [weight.name for weights in (stored.groups or {}).values() for weight in weights]
    if not stored.version and any("/kernel" in name for name in names):  # another tool wrote it
        return identify(None, stored.backend, {}, names)
    release = stored.version or assumptions.given.get("keras1-release", "1.2.2")
    writer, guesses = identify(release, stored.backend, {}, names)
    if writer.family != KERAS1:
        return writer, guesses
    backend = assumptions.given.get("backend", writer.backend)
    if stored.version:
        assumptions.given = {**assumptions.given, "keras1-release": stored.version}
    return (Writer if stored.version else Unrecorded)(KERAS1, writer.version, backend), guesses


def _formats_of_kernels(stored: Stored) -> frozenset[str]:
    """Keras 1 has a kernel's filters first or last, as its dim_ordering has the channels. The bias counts them."""
    shown: dict[bool, set[str]] = {False: set(), True: set()}
    for arrays in stored.by_owner().values():
        for kernel, bias in zip((one.shape for one in arrays), (one.shape for one in arrays[1:])):
            if len(kernel) >= 4 and len(bias) == 1 and (kernel[0] == bias[0]) != (kernel[-1] == bias[0]):
                is_first = kernel[0] == bias[0]
                may_be_conv_1d = kernel[-1 if is_first else 1] == 1  # whose layout goes by the release
                shown[may_be_conv_1d].add("channels_first" if is_first else "channels_last")
    return frozenset(shown[False] or shown[True])
