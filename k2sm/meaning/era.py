"""What the writer's libraries meant. Rules, Lambdas, op layers and custom code all ask here."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Sequence

from k2sm.meaning.assumptions import Assumptions
from k2sm.source.description import Layer, Source
from k2sm.source.topology import dtype_name
from k2sm.writers import KERAS1, KERAS3, STANDALONE, TF_KERAS, Writer

HALF_PRECISION = ("float16", "bfloat16", "mixed_float16", "mixed_bfloat16")
DATA_FORMATS = {"th": "channels_first", "tf": "channels_last"}  # by Keras 1's names

# Keras 1.0.0 to 1.0.3 recorded no version; the others do, unless a config was saved by other means.
_UNRECORDED = {KERAS1: (1, 0, 3), STANDALONE: (2, 2, 4), TF_KERAS: (2, 2, 4), KERAS3: (3, 0, 0)}
_ON_BOTH_TENSORFLOWS = {STANDALONE: (2, 3), TF_KERAS: (2, 2, 4)}  # the first version that ran on TensorFlow 2


@dataclass(frozen=True)
class Era:
    """The writer, and what its model's layers give away about the rest of its environment."""

    writer: Writer
    assumptions: Assumptions = field(default_factory=Assumptions)
    floatx: str = "float32"
    shown_tensorflow: int | None = None
    shown_data_formats: frozenset[str] = frozenset()
    has_half_layers: bool = False
    architecture_writer: Writer | None = None

    @classmethod
    def of(cls, source: Source, assumptions: Assumptions) -> Era:
        writer, layers = source.writer, source.model.walk()
        for name, guess, reason in source.guesses:
            choice = assumptions.assume(name, guess, reason)
            writer = replace(writer, backend=choice) if name == "backend" else writer
        described = source.architecture_writer or writer
        # Older files record their float type nowhere but in their weights.
        floats = {weight.dtype.name for layer in layers for weight in layer.weights if weight.dtype.kind == "f"}
        formats = {str(layer.config.get("data_format") or layer.config.get("dim_ordering")) for layer in layers}
        return cls(
            writer,
            assumptions,
            "float64" if floats == {"float64"} else "float32",
            tensorflow_shown_by(layers) if described.family == TF_KERAS else None,
            frozenset({DATA_FORMATS.get(one, one) for one in formats} & set(DATA_FORMATS.values())),
            any(not one.is_operation and dtype_name(one.config.get("dtype")) in HALF_PRECISION for one in layers),
            source.architecture_writer,
        )

    @property
    def version(self) -> tuple[int, ...]:
        return self.writer.version or _UNRECORDED[self.writer.family]

    @property
    def is_theano(self) -> bool:
        return self.writer.backend == "theano"

    def standalone_before(self, *version: int) -> bool:
        """Whether the writer is Keras 1, or a standalone Keras 2, older than this."""
        return self.writer.is_standalone and self.version < version

    @property
    def tensorflow(self) -> int | None:
        """The major version of the writer's TensorFlow, or None where neither the file nor the user says."""
        family = self.writer.family
        if family == KERAS3 or (family == TF_KERAS and self.version >= (2, 3)):
            return 2
        if family == KERAS1 or self.is_theano or self.version < _ON_BOTH_TENSORFLOWS[family]:
            return 1
        shown = self.shown_tensorflow if self.architecture_writer in (None, self.writer) else None
        return int(self.assumptions.given.get("tensorflow", 0)) or shown

    def tensorflow_for(self, what: str) -> int:
        """The same, for something that cannot be converted without it."""
        cause = f"The meaning of {what} differs between TensorFlow 1 and 2, and {self.writer} ran on both."
        return self.tensorflow or int(self.assumptions.doubt("tensorflow", "2", cause))

    @property
    def data_format(self) -> str:
        """The default in the writer's keras.json, which is not in the file: as in its layers, or as Keras came."""
        shown = list(self.shown_data_formats)
        default = shown[0] if len(shown) == 1 else DATA_FORMATS["th" if self.standalone_before(1, 1) else "tf"]
        return self.assumptions.given.get("data-format", default)

    def data_format_for(self, what: str) -> str:
        """The same, for something that depends on it."""
        reason = (
            "as in the model's other layers" if len(self.shown_data_formats) == 1 else "the default of that release"
        )
        text = f"{what} depends on the writer's image data format; it is taken as {self.data_format}, {reason}."
        return self.assumptions.assume("data-format", self.data_format, text)

    def passes_training(self, what: str) -> bool:
        """Whether predict() gave training=False to code whose own default is another."""
        return not self.writer.is_standalone and self.tensorflow_for(what) == 2

    @property
    def casts_inputs(self) -> bool:
        """Whether a layer cast its float inputs to its own dtype."""
        return not self.writer.is_standalone and self.tensorflow == 2

    def cast_target(self, dtype: str) -> str:
        """What a cast to `dtype` becomes.

        Half-precision layers compute in float32 here, so a cast that served to meet them must follow.
        In any other model, such a cast rounds on purpose.
        """
        return "float32" if self.has_half_layers and dtype in HALF_PRECISION else dtype


def tensorflow_shown_by(layers: Sequence[Layer]) -> int | None:
    """In tf.keras, TensorFlow 1's initialisers save a dtype and TensorFlow 2's do not. The defaults tell best."""
    saved = [
        value
        for layer in layers
        for key, value in layer.config.items()
        if key.endswith("_initializer") and isinstance(value, dict) and isinstance(value.get("config"), dict)
    ]
    defaults = [one for one in saved if one.get("class_name") in ("Zeros", "Ones", "GlorotUniform")]
    shown = {1 if "dtype" in one["config"] else 2 for one in defaults or saved}
    return shown.pop() if len(shown) == 1 else None
