"""What a file cannot say: each such question has a name, and `--assume NAME=CHOICE` answers it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping, NamedTuple

from k2sm.errors import K2smError, UsageError


class Question(NamedTuple):
    about: str
    choices: tuple[str, ...]  # a single one can only be confirmed


_KERAS_1 = tuple(f"1.{minor}.{patch}" for minor, count in enumerate((9, 3, 3)) for patch in range(count))
QUESTIONS = {
    "backend": Question("The backend of a file that records none that k2sm knows", ("tensorflow", "theano")),
    "keras-version": Question("The Keras of a file that records no version", ("as-config",)),
    "keras1-release": Question("The release that wrote Keras 1's weights, where code makes the model", _KERAS_1),
    "weights-writer": Question("The Keras that wrote a `.weights.h5` without layer names", ("keras3", "tf.keras")),
    "tensorflow": Question("The major version of the writer's TensorFlow", ("1", "2")),
    "data-format": Question("The writer's default image data format", ("channels_last", "channels_first")),
    "namesakes": Question("Whose a layer or function is that both Keras and the user define", ("user", "keras")),
    "weight-order": Question(
        "How a nested model's weights pair with layers whose automatic names are from another run", ("saved", "numbers")
    ),
    "loop-variable": Question(
        "Whether Lambdas made in a loop all saw their variable's last value, or each its own", ("last", "counted")
    ),
    "single-input": Question("Whether a Lambda with one input got a list of it", ("list", "tensor")),
    "rnn-defaults": Question(
        "Whose default gates hold where weights and architecture come from different releases",
        ("architecture", "weights"),
    ),
    "constructor-arguments": Question("Arguments of a layer that its config lacks", ("defaults",)),
    "keras3-backend": Question("The backend of Keras 3, for a layer that differs between them", ("tensorflow",)),
    "installed-keras": Question("An installed Keras 3 that is older than the writer", ("alike",)),
    "saved-training": Question("A saved training=True, which predict() overrides", ("overridden", "kept")),
    "activation": Question("An activation that the writer's Keras did not have", ("usual",)),
    "application-layers": Question("A layer that looks like one of keras.applications", ("keras",)),
    "upsampling": Question("UpSampling2D's unsaved interpolation", ("nearest", "bilinear")),
    "causal-attention": Question("Attention's unsaved `causal`", ("no", "yes")),
    "inverted-normalization": Question("Normalization's unsaved `invert`", ("no", "yes")),
    "rms-scaling": Question("LayerNormalization's unsaved `rms_scaling`", ("no", "yes")),
    "nested-mask": Question("Whether a nested model passed its mask on", ("passed", "ended")),
    "masked-rnn": Question("Where an RNN of TensorFlow 2.0 or 2.1 ran its masked steps", ("cpu", "gpu")),
    "theano-version": Question("Theano's version, which decides the padding of Conv3D", ("0.9", "0.8")),
    "deconvolution-size": Question("The unsaved output size of Keras 1's Deconvolution2D", ("inferred",)),
    "conv-lstm-strides": Question("The unsaved strides of Keras 1's ConvLSTM2D", ("1", "2", "3", "4")),
}
# The writer's environment knows these. Its loader reads any other from the same file, so its agreement shows nothing.
_OF_THE_ENVIRONMENT = ("tensorflow", "data-format", "keras3-backend", "keras1-release")


@dataclass(frozen=True)
class Assumption:
    """An answer that k2sm chose itself."""

    name: str
    choice: str
    text: str

    @property
    def alternatives(self) -> list[str]:
        return [f"--assume {self.name}={one}" for one in QUESTIONS[self.name].choices if one != self.choice]

    def __str__(self) -> str:
        others = self.alternatives
        listed = f"{others[0]}, or another up to {others[-1].rpartition('=')[2]}" if others[3:] else " or ".join(others)
        otherwise = f"; otherwise pass {listed}" if others else ""
        return f"{self.text} ({self.name}={self.choice}{otherwise})"


@dataclass
class Assumptions:
    """The user's answers, and those that had to be made up.

    A comparison with recorded outputs (`has_expected`) settles a doubt too, and one with `--python` settles some.
    """

    given: Mapping[str, str] = field(default_factory=dict)
    has_expected: bool = False
    has_python: bool = False
    made: list[Assumption] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name, choice in self.given.items():
            if name not in QUESTIONS:
                raise UsageError(f"--assume knows no '{name}'.", f"The names are: {', '.join(QUESTIONS)}.")
            if choice not in QUESTIONS[name].choices:
                raise UsageError(f"--assume {name} takes one of: {', '.join(QUESTIONS[name].choices)}.")

    def assume(self, name: str, choice: str, text: str) -> str:
        """For a file that looks like any other: return the user's answer, or else report `choice` and return it."""
        assert choice in QUESTIONS[name].choices
        if name not in self.given and Assumption(name, choice, text) not in self.made:
            self.made.append(Assumption(name, choice, text))
        return self.given.get(name, choice)

    def doubt(self, name: str, choice: str, cause: str) -> str:
        """For a file that shows a sign against its plain reading: as `assume`, but refuse where nothing settles it."""
        python_knows = name in _OF_THE_ENVIRONMENT
        if name not in self.given and not self.has_expected and not (self.has_python and python_knows):
            raise Unsettled(
                cause,
                f"Say which with --assume {name}={'|'.join(QUESTIONS[name].choices)}, or have k2sm compare with the "
                f"model's own results: {'--python PATH, or ' if python_knows else ''}--inputs with --expected.",
            )
        return self.assume(name, choice, cause)


class Unsettled(K2smError):
    """A doubt that neither the file nor the user settles."""
