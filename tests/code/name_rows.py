"""How each listed name is tried. A row is: names | arguments ; other arguments ; ...

Arguments that hold a `$` are a whole expression, with `$` for the name. After `=>` comes what to compare with,
where the installed libraries no longer have the name or its old form.

x, y: (3, 4) floats. p: the same, between 0 and 1.
t: (3, 4, 2). image: (2, 4, 4, 3). i: (3,) integers. b: (3, 4) booleans.
"""

PYTHON = """
abs | -2 ; -2.5
all any | [1, 0] ; [] ; (1, 2)
bool float int | 2.7 ; 0 ; -2.7
dict | $(a=1)['a'] ; len($())
divmod pow | 7, 2 ; -7.5, 2
enumerate | list($([4, 5])) ; list($([4, 5], 1))
isinstance | 1, int ; [1], (tuple, float) ; x.shape.as_list(), list
len list tuple sorted max min sum | [3, 1, 2] ; (2.5, 1)
sorted | [3, 1, 2], reverse=True ; [3, -4], key=lambda v: -v
max min | 1, 2.5 ; [3, -4], key=abs
sum | [x, y] ; [1], 5
map | list($(abs, [-1, 2])) ; list($(lambda a, c: a * c, [1, 2], [3, 4]))
range | list($(3)) ; list($(7, 1, -2)) ; $(5)[1]
xrange | list($(1, 7, 2)) => [1, 3, 5] ; list($(2)) => [0, 1]
reversed | list($([1, 2])) ; list($(range(3)))
round | 2.5 ; 2.567, 2
slice | x[$(2)] ; x[$(None, None, -1)]
zip | list($([1, 2], [3, 4, 5])) ; list($([1]))
math.acos math.asin math.atan math.ceil math.cos math.cosh math.exp math.fabs math.floor math.log math.log10 | 0.3 ; 1
math.log1p math.log2 math.sin math.sinh math.sqrt math.tan math.tanh | 0.3 ; 1
math.atan2 math.pow math.log | 0.3, 2 ; 8, 2
math.e math.inf math.pi np.e np.inf np.nan np.pi | $ ; x * $
"""

NUMPY = """
np.bool np.float np.int | $(1) => 1 ; np.array([0, 1.0], $) => np.arange(2)
np.int8 np.int16 np.int32 np.int64 np.uint8 np.float16 np.float32 np.float64 | 2.7 ; np.array([2.7], $)
np.complex64 np.complex128 | 2.7 ; np.array([2.7], dtype=$)
np.abs np.ceil np.cos np.deg2rad np.exp np.floor np.log np.log10 np.log2 np.round np.sin np.sqrt | 2.5 ; [[1, 2.5]]
np.square np.tanh np.array np.asarray np.transpose | 2.5 ; [[1, 2.5]]
np.add np.divide np.maximum np.minimum np.multiply np.power np.subtract | 3, 2 ; [[1], [2]], [0.5, 4]
np.max np.mean np.min np.prod np.std np.sum | [[1, 2], [3, 5]] ; [[1, 2], [3, 5]], 1 ; [[1, 2]], axis=0, keepdims=True
np.arange | 3 ; 1, 2, 0.25 ; 4, dtype='float32' ; 4, step=2 ; start=1, stop=3
np.array np.asarray | [1.5], 'int32' ; [1], dtype=np.float32
np.clip | [1, 5], 2, 3 ; 4, None, 3 ; [1, 5], a_min=2, a_max=None
np.expand_dims | [1, 2], 0 ; [1, 2], axis=-1
np.eye | 2 ; 2, dtype='int32' ; 2, 3 ; 3, k=1
np.linspace | 0, 1 ; 0, 1, 4, False ; 0, 9, num=3, dtype='int32'
np.newaxis | x[$] ; x[:, $]
np.ones np.zeros | 2 ; (2, 1), 'int32' ; shape=[2], dtype=np.float32
np.reshape | [1, 2], (2, 1) ; [[1, 2]], -1
np.round | 2.567, 2 ; [25.0], decimals=-1
np.transpose | np.ones((1, 2, 3)), (1, 0, 2) ; [[1, 2]], axes=(0, 1)
"""

# Names without their prefix.
BACKEND = """
abs cos exp hard_sigmoid round sigmoid sign sin softplus softsign sqrt square stop_gradient tanh transpose | x ; p
elu relu softmax log flatten batch_flatten shape int_shape ndim dtype ones_like zeros_like | p ; t * t
cast_to_floatx | $(i) => tf.cast(i, 'float32') ; $([1, 2]) => tf.constant([1.0, 2.0])
elu | x, 0.3
relu | x, 0.1 ; x, max_value=0.5 ; x, alpha=0.2, max_value=1.0, threshold=0.3
softmax | t, axis=1
ones_like zeros_like | x, 'int32' ; x, dtype='float64', name='a' ; i ; x, None, 'a'
all any | b ; b, 1 ; x, axis=0, keepdims=True
max mean min prod std sum var | x ; x, 1 ; t, axis=[0, 2], keepdims=True
logsumexp | $(x) => tf.reduce_logsumexp(x) ; $(t, [0, 2], keepdims=True) => tf.reduce_logsumexp(t, [0, 2], True)
argmax argmin cumprod cumsum l2_normalize expand_dims | x ; x, 0 ; t, axis=1
expand_dims | $(x, dim=1) => K.expand_dims(x, 1)
equal not_equal greater greater_equal less less_equal maximum minimum | x, y ; x, 0.1
lesser | $(x, y) => x < y ; $(x, 0.1) => x < 0.1
lesser_equal | $(x, y) => x <= y ; $(x, x) => x <= x
arange | 3 ; 1, 7, 2 ; 3, dtype='float32'
backend epsilon floatx image_data_format | $()
learning_phase | $() => 0
batch_dot | t[:, :2], t[:, 2:] ; x, y, 1 ; t, t, axes=(1, 1) ; t, t, (2, 2) ; x, t, 1
batch_dot | t, x, (1, 1) ; image, image, (3, 3)
batch_normalization | x, y[0], p[0], y[1], y[2] ; x, y[0], p[0], None, None, epsilon=0.5
bias_add | x, y[0] ; t, y[0], 'channels_first' ; image, x[:, 0], data_format=None
binary_crossentropy categorical_crossentropy | p * p, p ; p, x, from_logits=True ; p, x, True
categorical_crossentropy | p * p, p, axis=0
cast | x * 9, 'int32' ; x, dtype='float16' ; b, K.floatx()
clip | x, -0.5, 0.5 ; x, 0.1, None ; x, min_value=1, max_value=0
concatenate stack | [x, y] ; [x, y], 0 ; (t, t), axis=1
constant | [1, 2] ; 2, 'int32', (2, 1) ; 2, shape=(2,), name='a' ; 2, None, None, 'a'
variable | $([1, 2]) => K.constant([1, 2]) ; $([1.0], dtype='float64', name='a') => K.constant([1], 'float64')
zeros | $((2, 1)) => tf.zeros((2, 1)) ; $(K.shape(x), 'int32') => tf.zeros((3, 4), 'int32')
ones | $((2, 1)) => tf.ones((2, 1)) ; $(shape=[2], dtype='int32') => tf.ones(2, 'int32')
eye | $(2) => tf.eye(2) ; $((2, 3), 'int32') => tf.eye(2, 3, dtype='int32')
conv1d | t, K.reshape(x, (2, 2, 3)) ; t, K.reshape(x, (2, 2, 3)), padding='causal', dilation_rate=2
conv2d | image, K.reshape(x, (2, 2, 3, 1)) ; image, K.reshape(x, (1, 1, 4, 3)), (2, 2), 'same', 'channels_first'
pool2d | image, (2, 2) ; image, (3, 3), (2, 2), 'same', pool_mode='avg' ; image, (2, 2), data_format='channels_first'
dot | x, K.transpose(y) ; x, t
gather | x, [2, 0] ; t, i
in_train_phase | $(x, y) => y ; $(x, lambda: y, training=False) => y ; $(lambda: x, y, True) => x
in_test_phase | $(x, y) => x ; $(x, y, training=True) => y
map_fn | lambda v: v * 2, x ; lambda v: K.argmax(v), x, dtype='int64'
one_hot | i, 3 ; i, num_classes=4
permute_dimensions | t, (0, 2, 1) ; x, pattern=[1, 0]
pow | x, 2 ; p, a=y
repeat | x, 2 ; x, n=1
repeat_elements | x, 2, 1 ; t, rep=3, axis=0 ; t, 2, 2
reshape | x, (-1, 2) ; t, shape=[K.shape(t)[0], -1]
resize_images | image, 2, 3, 'channels_last' ; image, 2, 1, data_format='channels_first'
resize_volumes | image[None], 2, 1, 3, 'channels_last' ; image[None], 1, 2, 3, 'channels_first'
reverse | x, 1 ; t, axes=[0, 2]
slice | $(x, [1, 0], [2, -1]) => x[1:] ; $(x, start=(0, 1), size=(1, 2)) => x[:1, 1:3]
spatial_2d_padding | image ; image, ((0, 1), (2, 0)), 'channels_first'
spatial_3d_padding | image[None] ; image[None], ((0, 1), (2, 0), (0, 0)), data_format='channels_first'
temporal_padding | t ; t, (0, 2)
squeeze | x[None], 0 ; x[..., None], axis=-1
switch | b, x, y ; b[:, 0], x[:, :3], y[:, :3] ; b, t, -t ; K.sum(x) > 0, lambda: x, lambda: y
tile | x, [1, 2] ; i, 2 ; x, n=K.shape(x)
"""
# These two are compared by their mean and spread.
RANDOM_BACKEND = """
random_normal truncated_normal random_uniform | (9000,) ; (9000,), 2.0, 3.0 ; shape=[9000], dtype='float64', seed=3
random_binomial | (9000,) ; (9000,), p=0.3, dtype='float64'
random_bernoulli | $((9000,)) => tf.zeros(9000) ; $((9000,), 0.3) => K.random_binomial((9000,), 0.3)
dropout | tf.ones(9000), 0.2 ; tf.ones((9000, 2)), level=0.4, noise_shape=(9000, 1)
"""
RANDOM_KERAS_3 = """
normal truncated_normal uniform | (9000,), seed=1 ; (9000,), 2.0, 3.0, seed=1
dropout | tf.ones(9000), 0.2, seed=1 ; tf.ones((9000, 2)), rate=0.4, noise_shape=(9000, 1), seed=1
"""

ACTIVATIONS = """
elu exponential hard_sigmoid linear relu selu sigmoid softmax softplus softsign tanh | x ; t * 4
elu relu | x, 0.3
softmax | t, axis=1
swish | $(x) => x * tf.sigmoid(x) ; $(x=t) => t * tf.sigmoid(t)
gelu | $(x) => x * (1 + tf.math.erf(x / 2 ** 0.5)) / 2
gelu | $(x, approximate=True) => x * (1 + tf.tanh(0.7978845608 * (x + 0.044715 * x ** 3))) / 2
"""

APPLICATIONS = """
convnext densenet efficientnet efficientnet_v2 inception_resnet_v2 inception_v3 imagenet_utils mobilenet | image * 99
mobilenet_v2 mobilenet_v3 nasnet resnet resnet50 resnet_v2 vgg16 vgg19 xception | image * 99
densenet imagenet_utils mobilenet vgg16 | tf.transpose(image, (0, 3, 1, 2)), 'channels_first' ; image[0] * 99
imagenet_utils | image, mode='torch' ; image, None, 'tf'
"""

OPS = """
abs absolute arccos arcsin arcsinh arctan arctanh cbrt ceil celu copy cos cosh deg2rad elu erf exp exp2 | p ; x / 4
expm1 floor gelu glu hard_shrink hard_sigmoid hard_silu hard_swish hard_tanh isfinite isinf isnan | p ; x * 4
leaky_relu log log10 log1p log2 log_sigmoid nan_to_num negative ones_like ravel reciprocal relu relu6 | p ; x * 4
round rsqrt selu sigmoid sign silu sin sinh size soft_shrink softplus softsign sparse_plus sqrt square | p ; x * 4
squareplus stop_gradient swish tan tanh tanh_shrink transpose trunc zeros_like arccosh shape ndim | p + 1 ; x * 4
array convert_to_tensor ones_like zeros_like | x ; x * 4, 'int32'
celu elu leaky_relu hard_shrink soft_shrink squareplus | x, 0.3
gelu | x, approximate=False
all any | b ; b, 1, True
amax amin max mean median min prod std sum var logsumexp | x ; x, 1 ; t, axis=(0, 2), keepdims=True
argmax argmin argsort average count_nonzero cumprod cumsum flip normalize softmax log_softmax sort | x ; x, axis=0
norm | x ; x, 1, axis=1, keepdims=True
add arctan2 divide divide_no_nan equal floor_divide greater greater_equal isclose less less_equal | x, y ; 0.5, x
logaddexp maximum minimum mod multiply not_equal power subtract true_divide | x, y ; 0.5, x
logical_and logical_or logical_xor | b, x > 0.5 ; b, b[0]
logical_not | b ; x
bitwise_and bitwise_or bitwise_xor | i, i + 1 ; i, 3
bitwise_invert bitwise_not | i ; i + 7
append | x, y ; x, y, axis=1
arange | 3 ; 1, 7, 2, 'float32'
average | x, 1, p
average_pool max_pool | image, 2 ; image, (3, 2), 1, 'same' ; image, 2, data_format='channels_first'
batch_normalization | x, y[0], p[0], -1 ; x, y[0], p[0], 1, y[1], y[2], 0.5
binary_crossentropy categorical_crossentropy | p * p, p ; p, x, from_logits=True
sparse_categorical_crossentropy | i, p ; i, x, from_logits=True
broadcast_to | x, (2, 3, 4) ; x[:1], shape=[5, 4]
cast | x * 9, 'int32' ; x, dtype='float16'
clip | x, -0.5, 0.5 ; x, x_min=0.0, x_max=9.0
concatenate stack | [x, y] ; [x, y], axis=1
hstack vstack | [x, y] ; [i, i]
cond | ops.sum(x) > 0, lambda: x, lambda: y ; ops.sum(x) <= 0, lambda: x, lambda: y
conv depthwise_conv | image, ops.reshape(x, (2, 2, 3, 1)) ; image, ops.reshape(x, (2, 2, 3, 1)), 2, 'same'
cross | x[:, :3], y[:, :3] ; x, y, axis=0
diag tril triu | x ; x, k=1
diagonal trace | x ; t, 1, 1, 2
diff | x ; x, 2, axis=0
dot matmul | x, ops.transpose(y) ; x, y[0]
inner outer vdot | x, y ; x[0], y[0]
tensordot | x, y ; x, y, axes=[[0], [0]]
einsum | 'ij,kj->ik', x, y ; 'ijk->ki', t
expand_dims | x, 1 ; x, axis=-1
eye | 2 ; 2, 3, 1, 'int32'
fft | (x, y) ; [t, t]
rfft | x ; x, fft_length=8
full | (2,), 3.0 ; [2, 1], 3, dtype='int32'
full_like | x, 3.0 ; x, 3, dtype='int32'
ones zeros | (2,) ; [2, 1], dtype='int32'
get_item | x, 1 ; x, (slice(None, None, -1), None, 2)
layer_normalization rms_normalization | x ; x, y[0], epsilon=0.5
linspace | 0, 1 ; 0.0, 1.0, 4, False
moments | x, [1] ; t, axes=[0, 1], keepdims=True
moveaxis swapaxes | t, 0, 2 ; t, -1, 1
multi_hot one_hot | i, 4 ; i, num_classes=4, dtype='int32'
pad | x, [[0, 1], [2, 0]] ; x, [[0, 1], [2, 0]], 'reflect' ; x, [[0, 1], [2, 0]], constant_values=2
quantile | x, 0.3 ; x, 0.3, axis=1, method='lower'
repeat roll | x, 2 ; x, 2, axis=1
reshape | x, (-1, 2) ; t, [3, -1]
round | x, 1
slice | x, [1, 0], [2, 2] ; t, (0, 1, 0), (1, 1, 2)
slice_update | x, [1, 0], y[:1] ; x, (0, 2), y[:, :2]
split | x, 3 ; x, [1, 3], axis=1
squeeze | x[None] ; x[None, None], axis=1
take | x, i ; x, i, axis=1
take_along_axis | x, i[:, None], 1 ; x, i[:, None], axis=0
threshold | x, 0.1, -2.0 ; x, threshold=1.0, default_value=0.0
tile | x, [1, 2] ; i, 2
top_k | x, 2 ; x, k=1, sorted=True
transpose | t, (0, 2, 1)
unstack | x ; x, 4, axis=1
where | b, x, y ; b, 1.0, x
image.crop_images image.pad_images | image, 1, 0, 0, 1 ; image, 0, 1, 2, 0
image.extract_patches | image, 2 ; image, (2, 3), 1, padding='same'
image.hsv_to_rgb image.rgb_to_hsv image.rgb_to_grayscale | ops.sigmoid(image) ; image[:, 1:] ** 2, 'channels_first'
image.resize | image, (3, 5) ; image, (8, 8), 'nearest'
"""

# The listed names, and the derived ones that k2sm does not simply hand to TensorFlow.
TENSORFLOW = """
bool int8 int16 int32 int64 uint8 float16 float32 float64 complex64 complex128 | tf.cast(p * 9, $) ; $.name
dtypes.bool dtypes.int8 dtypes.int16 dtypes.int32 dtypes.int64 dtypes.uint8 dtypes.float16 | tf.cast(p * 9, $) ; $.name
dtypes.float32 dtypes.float64 dtypes.complex64 dtypes.complex128 | tf.cast(p * 9, $) ; $.name
string | $.name ; tf.zeros(2, $)
newaxis | x[$] ; x[:, $]
TensorShape | $([None, 2]).as_list() ; $(x.shape).ndims
__operators__.add | $(x, y) => x + y ; $(1, y=x) => 1 + x
__operators__.eq | $(x, x) => tf.equal(x, x) ; $(i, other=1) => tf.equal(i, 1)
__operators__.ne | $(x, x) => tf.not_equal(x, x) ; $(i, other=1) => tf.not_equal(i, 1)
__operators__.getitem | $(x, 1) => x[1] ; $(x, slice_spec=[slice(1, None), None]) => x[1:, None]
batch_matmul | $(t[:, :2], t[:, 2:]) => t[:, :2] @ t[:, 2:] ; $(t, t, adj_y=True) => tf.matmul(t, t, False, True)
inv | $(p) => 1 / p ; $(x=t) => 1 / t
mul | $(x, y) => x * y ; $(2, x) => 2 * x
neg | $(x) => -x ; $(i) => -i
sub | $(x, y) => x - y ; $(1, x) => 1 - x
pack | $([x, y]) => tf.stack([x, y]) ; $([x, y], axis=2) => tf.stack([x, y], 2)
unpack | $(x) => tf.unstack(x) ; $(x, axis=1) => tf.unstack(x, axis=1)
select | $(b, x, y) => tf.where(b, x, y) ; $(b[:, 0], x, y) => tf.compat.v1.where(b[:, 0], x, y)
image.ResizeMethod.AREA | tf.compat.v1.image.resize(image, (3, 5), $) => v1.image.resize_area(image, (3, 5))
image.ResizeMethod.BICUBIC | tf.compat.v1.image.resize(image, (3, 5), $) => v1.image.resize_bicubic(image, (3, 5))
image.ResizeMethod.BILINEAR | tf.compat.v1.image.resize(image, (3, 5), $) => v1.image.resize_bilinear(image, (3, 5))
image.ResizeMethod.NEAREST_NEIGHBOR | tf.compat.v1.image.resize(image, (3, 5), $) => v1.image.resize(image, (3, 5), 1)
compat.v1.image.resize compat.v1.image.resize_images | image, (3, 5) ; image, (3, 5), 2, True
compat.v1.image.resize | image, (9, 6), preserve_aspect_ratio=True
compat.v2.image.resize | image, (3, 5) ; image, (3, 5), 'nearest'
compat.v2.image.resize | image, (2, 2), tf.compat.v2.image.ResizeMethod.BICUBIC
concat | [x, y], 1 ; values=[x, y], axis=0 ; $(1, [x, y]) => tf.concat([x, y], 1)
split | x, 3 ; x, [1, -1], 1 ; x, num_or_size_splits=2, axis=-1 ; $(1, 2, x) => tf.split(x, 2, 1) ; x, i[:2] + 1, 1, 2
unstack | x ; x, 4, 1 ; value=t, axis=-1 ; x, None, 0, 'a'
reverse | x, [1] ; t, axis=(0, -1) ; $(x, [False, True]) => x[:, ::-1] ; x, [] ; x, [0], 'a'
nn.gelu | $(x) => x * (1 + tf.math.erf(x / 2 ** 0.5)) / 2
nn.gelu | $(x, True) => x * (1 + tf.tanh(0.7978845608 * (x + 0.044715 * x ** 3))) / 2
nn.swish nn.silu | $(x) => x * tf.sigmoid(x) ; $(x, beta=2.0) => x * tf.sigmoid(2 * x)
compat.v1.angle math.angle | tf.complex(x, y) ; input=tf.complex(-p, y)
linalg.diag compat.v1.matrix_diag | x ; x, 'a' ; x, padding_value=0, num_rows=-1
linalg.diag | $(x, padding_value=-1) => tf.linalg.diag(x + 1) - 1 ; $(x[0, :1], k=1) => x[0, 0] * [[0, 1], [0, 0]]
linalg.diag_part | $(x, k=1) => tf.linalg.diag_part(x[:, 1:]) ; $(x, 'a', -1) => tf.linalg.diag_part(x[1:])
linalg.set_diag compat.v1.matrix_set_diag | x, y[:, 0] ; $(x[:1, :2], y[0, :1], k=1) => tf.stack([[x[0, 0], y[0, 0]]])
linalg.diag_part compat.v1.matrix_diag_part | t ; x, 'a' ; x, k=0, padding_value=-1
eye linalg.eye | 2 ; 2, 3, dtype='int32' ; 2, batch_shape=[3] ; 2, None, tf.shape(x) ; 2, batch_shape=[]
linalg.trace compat.v1.trace | x ; t, 'a'
compat.v1.mod math.mod | x, p ; i, -2 ; x=5, y=i + 1
nn.sigmoid_cross_entropy_with_logits nn.softmax_cross_entropy_with_logits | labels=p, logits=x ; labels=y, logits=x
compat.v1.nn.softmax_cross_entropy_with_logits_v2 | p, x ; labels=p, logits=x, axis=0
nn.sparse_softmax_cross_entropy_with_logits | labels=i, logits=x ; logits=y, labels=i
divide pow truediv math.floordiv maximum | p, y ; 2.0, p
pow maximum math.atan2 | $(0.1, tf.cast(p, 'float64')) => $(tf.constant(0.1, 'float64'), tf.cast(p, 'float64'))
"""
