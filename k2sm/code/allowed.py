"""The allow-list: all that code in a model may use. Every entry is pure, or draws random numbers."""

from __future__ import annotations

import json
import re
from pathlib import Path

from k2sm.stack import KERAS_SHAPE, pure_ops

_DTYPES = "bool int8 int16 int32 int64 uint8 float16 float32 float64 complex64 complex128"
_ACTIVATIONS = "elu hard_sigmoid relu sigmoid softmax softplus softsign tanh"

# How each of keras.applications scales its images.
PREPROCESSING = {
    application: mode
    for mode, applications in {
        "caffe": "resnet resnet50 vgg16 vgg19",
        "torch": "densenet",
        "tf": "inception_resnet_v2 inception_v3 mobilenet mobilenet_v2 nasnet resnet_v2 xception",
        "none": "convnext efficientnet efficientnet_v2 mobilenet_v3",
    }.items()
    for application in applications.split()
}

# Each prefix, with the names under it. `tf.compat.v1` and `tf.compat.v2` have those of `tf`.
_TABLE = {
    "": """
        abs all any bool dict divmod enumerate float int isinstance len list map max min pow range reversed round
        slice sorted sum tuple xrange zip
    """,
    "math": """
        acos asin atan atan2 ceil cos cosh e exp fabs floor inf log log10 log1p log2 pi pow sin sinh sqrt tan tanh
    """,
    "np": f"""
        {_DTYPES} abs add arange array asarray ceil clip cos deg2rad divide e exp expand_dims eye float floor inf int
        linspace log log10 log2 max maximum mean min minimum multiply nan newaxis ones pi power prod reshape round sin
        sqrt square std subtract sum tanh transpose zeros
    """,
    "K": f"""
        {_ACTIVATIONS} abs all any arange argmax argmin backend batch_dot batch_flatten batch_normalization bias_add
        binary_crossentropy cast cast_to_floatx categorical_crossentropy clip concatenate constant conv1d conv2d cos
        cumprod cumsum dot dropout dtype epsilon equal exp expand_dims eye flatten floatx gather greater greater_equal
        image_data_format in_test_phase in_train_phase int_shape l2_normalize learning_phase less less_equal
        lesser lesser_equal log logsumexp map_fn max maximum mean min minimum ndim not_equal one_hot ones ones_like
        permute_dimensions pool2d pow prod random_bernoulli random_binomial random_normal random_uniform
        repeat repeat_elements reshape resize_images resize_volumes reverse round shape sign sin slice
        spatial_2d_padding spatial_3d_padding sqrt square squeeze stack std stop_gradient sum switch temporal_padding
        tile transpose truncated_normal var variable zeros zeros_like
    """,
    "keras.activations": f"{_ACTIVATIONS} exponential gelu linear selu swish",
    "keras.ops": f"""
        {_ACTIVATIONS} abs absolute add all amax amin any append arange arccos arccosh arcsin arcsinh arctan arctan2
        arctanh argmax argmin argsort array average average_pool batch_normalization binary_crossentropy bitwise_and
        bitwise_invert bitwise_not bitwise_or bitwise_xor broadcast_to cast categorical_crossentropy cbrt ceil celu
        clip concatenate cond conv convert_to_tensor copy cos cosh count_nonzero cross cumprod cumsum deg2rad
        depthwise_conv diag diagonal diff divide divide_no_nan dot einsum equal erf exp exp2 expand_dims expm1 eye fft
        flip floor floor_divide full full_like gelu get_item glu greater greater_equal hard_shrink hard_silu
        hard_swish hard_tanh hstack inner isclose isfinite isinf isnan layer_normalization leaky_relu less less_equal
        linspace log log10 log1p log2 log_sigmoid log_softmax logaddexp logical_and logical_not logical_or logical_xor
        logsumexp matmul max max_pool maximum mean median min minimum mod moments moveaxis multi_hot multiply
        nan_to_num ndim negative norm normalize not_equal one_hot ones ones_like outer pad power prod quantile ravel
        reciprocal relu6 repeat reshape rfft rms_normalization roll round rsqrt selu shape sign silu sin sinh size
        slice slice_update soft_shrink sort sparse_categorical_crossentropy sparse_plus split sqrt square squareplus
        squeeze stack std stop_gradient subtract sum swapaxes swish take take_along_axis tan tanh_shrink tensordot
        threshold tile top_k trace transpose tril triu true_divide trunc unstack var vdot vstack where zeros
        zeros_like
    """,
    "keras.ops.image": "crop_images extract_patches hsv_to_rgb pad_images resize rgb_to_grayscale rgb_to_hsv",
    "keras.random": "dropout normal truncated_normal uniform",
    **{f"keras.applications.{name}": "preprocess_input" for name in (*PREPROCESSING, "imagenet_utils")},
    # What TensorFlow has beside its functions, and the functions that it no longer has.
    "tf": f"{_DTYPES} TensorShape batch_matmul inv mul neg newaxis pack select string sub unpack",
    "tf.dtypes": _DTYPES,
    "tf.image.ResizeMethod": "AREA BICUBIC BILINEAR NEAREST_NEIGHBOR",
    "tf.__operators__": "add eq getitem ne",
}
LISTED = frozenset(f"{prefix}.{name}".lstrip(".") for prefix, names in _TABLE.items() for name in names.split())

# Attributes of tensors, arrays, shapes, dtypes and results with named parts.
ATTRIBUTES = frozenset(
    f"""
    T as_list astype base_dtype dims dtype get_shape name ndim ndims rank reshape set_shape shape value {KERAS_SHAPE}
    values indices y idx count output argmax nmsed_boxes nmsed_scores nmsed_classes valid_detections
    """.split()
)
# The ops that a TensorFlowOpLayer may hold, and those that a function may add to the graph.
RAW_OPS = pure_ops.PURE | pure_ops.CHECKS | {op for op in pure_ops.RANDOM if not re.match("Stateful|Rng|Cudnn", op)}
ADDED_OPS = RAW_OPS | pure_ops.CONTROL_FLOW | pure_ops.PLACEHOLDERS  # a loop's body takes its inputs by these

# TensorFlow's pure functions, from tools/list_tensorflow_functions.py: by module and own name, each one's public names.
TENSORFLOW: dict[str, dict[str, list[str]]] = json.loads(Path(__file__).with_name("tensorflow.json").read_bytes())
_API = re.compile(r"^tf\.compat\.v([12])(?=\.|$)")
DERIVED = frozenset(
    [_API.sub("tf", name) for functions in TENSORFLOW.values() for names in functions.values() for name in names]
    + [f"tf.raw_ops.{op}" for op in RAW_OPS]
)
NAMES = LISTED | DERIVED
_MODULES = {name.rpartition(".")[0] for name in NAMES if "." in name}
_MODULES |= {"keras", "keras.applications", "tf.compat", "tf.python", "tf.python.ops", "tf.contrib"}

PACKAGES = ("keras", "math", "numpy", "tensorflow", "tf_keras")
# A file does not say what its globals were. These are taken to mean what they mean by convention.
GLOBAL_MODULES = (*PACKAGES, "K", "KB", "backend", "ktf", "np", "ops", "tf", "array_ops", "math_ops")

# Other spellings of a prefix, replaced in this order.
_SPELLINGS = (
    (r"tensorflow|ktf|array_ops", "tf"),
    (r"numpy", "np"),
    (r"math_ops", "tf.math"),
    (r"ops", "keras.ops"),
    (r"tf(\.compat\.v[12]|\.python|\.contrib)?\.keras|tf_keras", "keras"),
    (r"keras\.ops\.(nn|numpy|linalg)", "keras.ops"),
    (r"keras\.backend|backend|KB|K\.backend(?=\.)", "K"),
    (r"K\.tensorflow_backend", "K"),
    (r"K\.tf", "tf"),
    (r"K\.ops", "keras.ops"),
    (r"tf\.python\.ops\.array_ops", "tf"),
    (r"tf\.python\.ops\.math_ops", "tf.math"),
)


def canonical(path: str) -> str:
    for spelling, prefix in _SPELLINGS:
        path = re.sub(rf"^({spelling})(?=\.|$)", prefix, path)
    return path


def split_api(name: str) -> tuple[str, int | None]:
    """Split `tf.compat.v1.log` into `tf.log` and the major version that it asks for."""
    match = _API.match(name)
    return ("tf" + name[match.end() :], int(match[1])) if match else (name, None)


def is_name(name: str) -> bool:
    return split_api(name)[0] in NAMES


def is_module(name: str) -> bool:
    return split_api(name)[0] in _MODULES
