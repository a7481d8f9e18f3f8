"""The names that a file may use. Anything else must come from the user's custom objects."""

from __future__ import annotations

import re
from typing import Any, Iterable, Iterator, Mapping

from k2sm.code import CODE_LAYERS
from k2sm.errors import K2smError
from k2sm.source.description import Layer, Model

# Layers that load other files or run foreign code, such as TFSMLayer, are left out on purpose.
_LAYERS = re.compile(
    r"""InputLayer | Dense | EinsumDense | TernaryDense | (Reversible)?Embedding | Identity | Layer
    | Activation | ActivityRegularization | (Leaky|P|Thresholded|S)?ReLU | ELU | Softmax | Masking
    | (Depthwise|Separable|Atrous)?Conv(olution)?\dD(Transpose)? | Deconvolution2D | LocallyConnected\dD
    | (Global|Adaptive)?(Max|Average)Pooling\dD | (ZeroPadding|Cropping|UpSampling)\dD
    | Flatten | Reshape | Permute | RepeatVector | (Spatial|Gaussian|Alpha)?Dropout(\dD)? | GaussianNoise
    | (SyncBatch|Batch|Layer|Group|Unit|RMS|Spectral)?Normalization(V\d)?
    | Merge | Add | Subtract | Multiply | Average | Maximum | Minimum | Concatenate | Dot
    | RNN | (SimpleRNN|GRU|LSTM|PeepholeLSTM|ConvLSTM\dD)(Cell)? | CuDNN(GRU|LSTM) | StackedRNNCells
    | Bidirectional | TimeDistributed(Dense)? | (Additive|MultiHead|Group(ed)?Query)?Attention
    | Highway | MaxoutDense | ParametricSoftplus | AddLoss | AddMetric
    | Rescaling | Resizing | CenterCrop | Discretization | Hashing | HashedCrossing | CategoryEncoding
    | (String|Integer)Lookup | TextVectorization | Pipeline | (Mel|STFT)Spectrogram
    | Random(Brightness|ColorDegeneration|ColorJitter|Contrast|Crop|ElasticTransform|Erasing|Flip|GaussianBlur
        |Grayscale|Height|Hue|Invert|Perspective|Posterization|Rotation|Saturation|Sharpness|Shear|Translation
        |Width|Zoom) | RandAugment | AugMix | CutMix | MixUp | Mosaic | AutoContrast | Equalization | Solarization
    | ContrastLimitedAdaptiveHistogramEqualization""",
    re.VERBOSE,
)
_ACTIVATIONS = re.compile(
    r"""linear | [cegs]?elu | glu | relu6? | leaky_relu | (hard_|log_|sparse_)?sigmoid | (hard_)?(silu|swish|tanh)
    | (hard|soft|tanh)_shrink | (log_)?softmax(_v2)? | soft(plus|sign) | sparse(max|_plus) | squareplus
    | exponential | mish | threshold""",
    re.VERBOSE,
)
_RUNS_FOREIGN_CODE = ("TFSMLayer", "KerasLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
ACTIVATION_KEYS = ("activation", "recurrent_activation", "inner_activation")
APPLICATION = "application>"  # before the name of a stand-in that a custom object of that name replaces
TEXT_STEPS = ("lower", "strip_punctuation", "lower_and_strip_punctuation", "whitespace", "character")


def is_builtin_layer(class_name: str) -> bool:
    return bool(_LAYERS.fullmatch(class_name))


def is_custom(layer: Layer) -> bool:
    """Whether the layer's code has to come from the user."""
    if layer.model or layer.is_operation or layer.class_name in CODE_LAYERS:
        return False
    if layer.class_name.startswith(APPLICATION):
        return False
    return ">" in layer.class_name or (layer.has_saved_class and not is_builtin_layer(layer.class_name))


def custom_object(name: str, custom_objects: Mapping[str, Any]) -> Any:
    """Look a name up with or without the package that `register_keras_serializable` puts before it."""
    return custom_objects.get(name, custom_objects.get(name.rpartition(">")[2]))


def function_name(saved: Any) -> str | None:
    """The name of a function that a config gives by name, in any of the ways that Keras writes it."""
    if isinstance(saved, dict) and saved.get("class_name") == "function":
        saved = saved["config"]
    return saved if isinstance(saved, str) else None


def missing_names(model: Model, custom_objects: Mapping[str, Any]) -> list[str]:
    """The layers and activations that neither Keras nor the custom objects define."""
    names = (name for layer in model.walk() for name in _foreign_names(layer))
    return sorted({name.rpartition(">")[2] for name in names if custom_object(name, custom_objects) is None})


def require_known(model: Model, custom_objects: Mapping[str, Any], also_missing: Iterable[str] = ()) -> None:
    for layer in model.walk():
        if layer.class_name in _RUNS_FOREIGN_CODE and layer.class_name not in custom_objects:
            raise K2smError(
                f"Layer '{layer.name}' is a {layer.class_name}, which loads code or another file.",
                "Rebuild that part from Keras layers, or cut it off with --output-layer.",
            )
    missing = sorted({*missing_names(model, custom_objects), *also_missing})
    if missing:
        raise K2smError(
            f"The model uses code that is not in the file: {', '.join(missing)}.",
            "Pass the Python file or module that defines these names with --custom-objects.",
        )


def _foreign_names(layer: Layer) -> Iterator[str]:
    if layer.model or layer.is_operation or layer.class_name in CODE_LAYERS:
        return
    if is_custom(layer):
        yield layer.class_name
        return
    for key in ("standardize", "split") if layer.class_name == "TextVectorization" else ():
        name = function_name(layer.config.get(key))
        if name and name not in TEXT_STEPS:
            yield name
    for key in ACTIVATION_KEYS if layer.has_saved_class else ():
        saved = layer.config.get(key)
        name = function_name(saved)
        if name and not _ACTIVATIONS.fullmatch(name):
            yield name
        elif not name and isinstance(saved, dict) and not is_builtin_layer(str(saved.get("class_name"))):
            yield str(saved.get("class_name"))
