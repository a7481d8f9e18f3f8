"""The allow-list: all that code in a model may use. Every entry is pure, or draws random numbers."""

from __future__ import annotations

import re

_DTYPES = "bool int8 int16 int32 int64 uint8 float16 float32 float64 complex64 complex128"
_TF_MATH = """
    abs acos acosh add add_n angle argmax argmin asin asinh atan atan2 atanh ceil conj cos cosh count_nonzero
    cumprod cumsum digamma divide equal erf erfc exp expm1 floor floordiv floormod greater greater_equal imag
    is_finite is_inf is_nan less less_equal lgamma log log1p log_sigmoid logical_and logical_not logical_or
    logical_xor maximum minimum mod multiply negative not_equal pow real reciprocal reduce_all reduce_any
    reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod reduce_sum rint round rsqrt scalar_mul
    segment_max segment_mean segment_min segment_sum sigmoid sign sin sinh sqrt square squared_difference
    subtract tan tanh truediv unsorted_segment_max unsorted_segment_sum
"""
_ACTIVATIONS = "elu hard_sigmoid relu sigmoid softmax softplus softsign tanh"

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
        in_test_phase in_train_phase int_shape l2_normalize learning_phase less less_equal lesser lesser_equal log
        logsumexp map_fn max maximum mean min minimum ndim not_equal one_hot ones ones_like permute_dimensions pool2d
        pow prod random_bernoulli random_binomial random_normal random_uniform repeat repeat_elements reshape
        resize_images resize_volumes reverse round shape sign sin slice spatial_2d_padding spatial_3d_padding sqrt
        square squeeze stack std stop_gradient sum switch temporal_padding tile transpose truncated_normal var
        variable zeros zeros_like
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
    "tf": f"""
        {_DTYPES} {_TF_MATH} TensorShape argsort batch_gather batch_matmul batch_to_space batch_to_space_nd
        boolean_mask broadcast_to cast clip_by_norm clip_by_value complex concat cond constant convert_to_tensor
        depth_to_space diag diag_part div div_no_nan einsum ensure_shape expand_dims extract_image_patches eye fill
        floor_div gather gather_nd identity inv linspace map_fn matmul matrix_band_part matrix_determinant matrix_diag
        matrix_diag_part matrix_inverse matrix_transpose meshgrid mul neg newaxis norm one_hot ones ones_like pack pad
        random_normal random_uniform range rank realdiv repeat reshape reverse reverse_sequence reverse_v2 roll
        saturate_cast scatter_nd select sequence_mask shape size slice sort space_to_batch space_to_batch_nd
        space_to_depth split squeeze stack stop_gradient strided_slice string sub tensor_scatter_nd_add
        tensor_scatter_nd_update tensordot tile to_double to_float to_int32 to_int64 trace transpose truncated_normal
        unpack unstack where where_v2 zeros zeros_like
    """,
    "tf.math": f"""
        {_TF_MATH} divide_no_nan l2_normalize log_softmax multiply_no_nan reduce_euclidean_norm reduce_std
        reduce_variance softmax softplus softsign top_k xdivy xlogy
    """,
    "tf.nn": """
        avg_pool avg_pool1d avg_pool2d avg_pool3d batch_normalization bias_add conv1d conv2d crelu depth_to_space
        depthwise_conv2d dropout elu embedding_lookup gelu l2_loss l2_normalize leaky_relu
        local_response_normalization log_softmax lrn max_pool max_pool1d max_pool2d max_pool3d moments relu relu6 selu
        sigmoid sigmoid_cross_entropy_with_logits silu softmax softmax_cross_entropy_with_logits
        softmax_cross_entropy_with_logits_v2 softplus softsign space_to_depth sparse_softmax_cross_entropy_with_logits
        swish tanh top_k
    """,
    "tf.image": """
        adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation central_crop convert_image_dtype
        crop_and_resize crop_to_bounding_box extract_patches flip_left_right flip_up_down grayscale_to_rgb hsv_to_rgb
        pad_to_bounding_box per_image_standardization resize resize_area resize_bicubic resize_bilinear
        resize_image_with_crop_or_pad resize_images resize_nearest_neighbor resize_with_crop_or_pad rgb_to_grayscale
        rgb_to_hsv rgb_to_yiq rgb_to_yuv rot90 sobel_edges transpose yiq_to_rgb yuv_to_rgb
    """,
    "tf.image.ResizeMethod": "AREA BICUBIC BILINEAR NEAREST_NEIGHBOR",
    "tf.linalg": """
        band_part cross det diag diag_part einsum eye inv l2_normalize matmul matrix_transpose matvec norm normalize
        tensordot trace
    """,
    "tf.random": "normal truncated_normal uniform",
    "tf.signal": "fft fft2d frame hamming_window hann_window ifft ifft2d irfft rfft stft",
    "tf.dtypes": f"{_DTYPES} cast complex saturate_cast",
    "tf.__operators__": "add eq getitem ne",
    # Attributes of tensors, arrays, shapes and dtypes.
    ".": """
        T as_list astype base_dtype dims dtype get_shape name ndim ndims rank reshape set_shape shape value values
        indices _keras_shape
    """,
    # The ops that a TensorFlowOpLayer may hold.
    "op": """
        Abs Acos Acosh Add AddN AddV2 AdjustContrastv2 AdjustHue AdjustSaturation All Angle Any ArgMax ArgMin Asin
        Asinh Atan Atan2 Atanh AvgPool AvgPool3D BatchMatMul BatchMatMulV2 BatchToSpaceND BiasAdd BroadcastTo Cast
        Ceil ClipByValue Complex ComplexAbs ConcatV2 Conj Conv2D Conv2DBackpropInput Conv3D Cos Cosh CropAndResize
        Cross Cumprod Cumsum DepthToSpace DepthwiseConv2dNative Diag DiagPart Digamma Div DivNoNan Einsum Elu
        EnsureShape Equal Erf Erfc EuclideanNorm Exp ExpandDims Expm1 ExtractImagePatches FFT FFT2D Fill Floor
        FloorDiv FloorMod GatherNd GatherV2 Greater GreaterEqual HSVToRGB IFFT IFFT2D IRFFT Identity Imag IsFinite
        IsInf IsNan L2Loss LRN LeakyRelu Less LessEqual Lgamma LinSpace Log Log1p LogSoftmax LogicalAnd LogicalNot
        LogicalOr MatMul MatrixBandPart MatrixDeterminant MatrixDiag MatrixDiagPart MatrixInverse Max MaxPool
        MaxPool3D Maximum Mean Min Minimum MirrorPad Mod Mul MulNoNan Neg NotEqual OneHot OnesLike Pack Pad PadV2 Pow
        Prod RFFT RGBToHSV RandomStandardNormal RandomUniform RandomUniformInt Range Rank Real RealDiv Reciprocal Relu
        Relu6 Reshape ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ReverseSequence ReverseV2 Rint
        Roll Round Rsqrt ScatterNd Select SelectV2 Selu Shape Sigmoid Sign Sin Sinh Size Slice Softmax
        SoftmaxCrossEntropyWithLogits Softplus Softsign SpaceToBatchND SpaceToDepth Split SplitV Sqrt Square
        SquaredDifference Squeeze StopGradient StridedSlice Sub Sum Tan Tanh TensorScatterAdd TensorScatterUpdate Tile
        TopKV2 Transpose TruncatedNormal Unpack UnsortedSegmentSum Where Xdivy Xlogy ZerosLike
    """,
}
ATTRIBUTES = frozenset(_TABLE["."].split())
RAW_OPS = frozenset(_TABLE["op"].split())
_LIBRARIES = {prefix: names.split() for prefix, names in _TABLE.items() if prefix not in (".", "op")}
NAMES = frozenset(f"{prefix}.{name}".lstrip(".") for prefix, names in _LIBRARIES.items() for name in names)
_MODULES = {*_LIBRARIES, "keras", "tf.compat", "tf.python", "tf.python.ops", "tf.contrib"} - {""}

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
    match = re.match(r"tf\.compat\.v([12])(?=\.|$)", name)
    return ("tf" + name[match.end() :], int(match[1])) if match else (name, None)


def is_name(name: str) -> bool:
    return split_api(name)[0] in NAMES


def is_module(name: str) -> bool:
    return split_api(name)[0] in _MODULES
