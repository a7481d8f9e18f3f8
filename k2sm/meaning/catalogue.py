"""Which layers and activations each release of Keras had. Any other name is the user's."""

from __future__ import annotations

from typing import Mapping

from k2sm.meaning.releases import EVERY, KERAS_1, Releases, from_tf_keras, keras3, standalone, tf_keras


def names(words: str) -> tuple[str, ...]:
    """Spell out a list in which `Conv#D` stands for Conv1D, Conv2D and Conv3D."""
    return tuple(dict.fromkeys(word.replace("#", rank) for word in words.split() for rank in "123"))


def _table(*rows: tuple[Releases, str]) -> Mapping[str, Releases]:
    return {name: releases for releases, words in rows for name in names(words)}


def _from_standalone(*since: int) -> Releases:
    return standalone(since) | from_tf_keras()


_KERAS_2 = standalone((2,)) | tf_keras()

AUGMENTATIONS = names(
    """RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast RandomElasticTransform RandomErasing
    RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective
    RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear RandomTranslation RandomWidth
    RandomZoom RandAugment AugMix CutMix MixUp Mosaic"""
)
# tf.keras makes the last three for ragged and sparse tensors alone.
CODE_LAYERS = frozenset(
    names("Lambda TensorFlowOpLayer TFOpLambda SlicingOpLambda InstanceProperty InstanceMethod ClassMethod")
)
# These load other files or run foreign code, so no file gets them from Keras or from a mere import.
FOREIGN_LAYERS = names("TFSMLayer KerasLayer TorchModuleWrapper JaxLayer FlaxLayer SequenceFeatures")

LAYERS = _table(
    (
        EVERY,
        """InputLayer Activation ActivityRegularization BatchNormalization Bidirectional ConvLSTM2D Dense Dropout ELU
        Embedding Flatten GRU GaussianDropout GaussianNoise LSTM Lambda LeakyReLU Masking PReLU Permute RepeatVector
        Reshape SimpleRNN ThresholdedReLU TimeDistributed MaxPooling#D AveragePooling#D GlobalMaxPooling#D
        GlobalAveragePooling#D Cropping#D SpatialDropout#D UpSampling#D ZeroPadding#D""",
    ),
    (
        KERAS_1,
        """Convolution#D AtrousConvolution1D AtrousConvolution2D Deconvolution2D SeparableConvolution2D
        ParametricSoftplus SReLU TimeDistributedDense""",
    ),
    (standalone(), "Highway MaxoutDense Merge"),
    (KERAS_1 | _KERAS_2, "LocallyConnected1D LocallyConnected2D"),
    (_KERAS_2, "CuDNNGRU CuDNNLSTM ConvLSTM2DCell"),
    (
        _from_standalone(2),
        """Add AlphaDropout Average Concatenate Conv#D Conv2DTranspose Conv3DTranspose DepthwiseConv2D Dot GRUCell
        LSTMCell Layer Maximum Multiply RNN SeparableConv1D SeparableConv2D SimpleRNNCell StackedRNNCells""",
    ),
    (_from_standalone(2, 0, 7), "Subtract"),
    (_from_standalone(2, 0, 9), "Minimum"),
    (_from_standalone(2, 1, 3), "Softmax"),
    (_from_standalone(2, 2), "ReLU"),
    (
        tf_keras(),
        """AddLoss AddMetric BatchNormalizationV1 BatchNormalizationV2 DenseFeatures PeepholeLSTMCell
        SyncBatchNormalization TensorFlowOpLayer""",
    ),
    (tf_keras((2, 4)), "TFOpLambda SlicingOpLambda InstanceProperty InstanceMethod ClassMethod"),
    (from_tf_keras(), "AdditiveAttention Attention LayerNormalization Normalization TextVectorization"),
    (tf_keras((2, 3)), "RandomHeight RandomWidth"),
    (
        from_tf_keras(2, 3),
        """CenterCrop RandomContrast RandomCrop RandomFlip RandomRotation RandomTranslation RandomZoom Rescaling
        Resizing""",
    ),
    (
        from_tf_keras(2, 4),
        """CategoryEncoding Conv1DTranspose Discretization EinsumDense Hashing IntegerLookup MultiHeadAttention
        StringLookup""",
    ),
    (from_tf_keras(2, 6), "ConvLSTM1D ConvLSTM3D"),
    (from_tf_keras(2, 7), "DepthwiseConv1D"),
    (from_tf_keras(2, 8), "HashedCrossing"),
    (from_tf_keras(2, 9), "RandomBrightness UnitNormalization"),
    (from_tf_keras(2, 11), "GroupNormalization"),
    (from_tf_keras(2, 12), "Identity"),
    (from_tf_keras(2, 13), "SpectralNormalization"),
    (keras3(), "GroupQueryAttention GroupedQueryAttention"),
    (keras3((3, 1)), "MelSpectrogram"),
    (keras3((3, 6)), "AutoContrast Solarization"),
    (keras3((3, 7)), "STFTSpectrogram"),
    (
        keras3((3, 8)),
        """Equalization MixUp RandAugment RandomColorDegeneration RandomColorJitter RandomGrayscale RandomHue
        RandomPosterization RandomSaturation RandomSharpness RandomShear""",
    ),
    (keras3((3, 9)), "AugMix CutMix RandomErasing RandomGaussianBlur RandomInvert RandomPerspective RMSNormalization"),
    (keras3((3, 10)), "RandomElasticTransform"),
    (keras3((3, 12)), "ReversibleEmbedding"),
    (keras3((3, 13)), "AdaptiveAveragePooling#D AdaptiveMaxPooling#D"),
    (keras3((3, 14)), "ContrastLimitedAdaptiveHistogramEqualization"),
    (keras3((3, 16)), "Mosaic TernaryDense"),
)
# One that reads its vocabulary from a file is made one with a list first.
FEATURE_COLUMNS = names(
    """NumericColumn BucketizedColumn EmbeddingColumn IndicatorColumn CrossedColumn HashedCategoricalColumn
    IdentityCategoricalColumn VocabularyListCategoricalColumn WeightedCategoricalColumn"""
)
# Where Keras exports a class under another name than it saves.
PUBLIC_NAMES = {"GroupedQueryAttention": "GroupQueryAttention"}

# People write their own layers of these names. Keras's own always saves the key.
TELLING_KEYS = {
    **dict.fromkeys(["Attention", "AdditiveAttention"], "use_scale"),
    **dict.fromkeys(["LayerNormalization", "GroupNormalization"], "gamma_initializer"),
    **dict.fromkeys(["Normalization", "RMSNormalization", "UnitNormalization"], "axis"),
    **dict.fromkeys(["GroupQueryAttention", "GroupedQueryAttention"], "num_key_value_heads"),
    **dict.fromkeys(["Highway", "MaxoutDense"], "W_constraint"),
    **dict.fromkeys(["CenterCrop", "RandomCrop", "Resizing"], "height"),
    "Merge": "concat_axis",
    "MultiHeadAttention": "attention_axes",
    "SpectralNormalization": "power_iterations",
}

# keras.applications and FeatureSpace define these for their own models from 2.9 on, with these keys alone.
APPLICATION_LAYERS = {
    "CustomScaleLayer": {"scale"},
    "LayerScale": {"init_values", "projection_dim"},
    "StochasticDepth": {"drop_path_rate"},
    "TFDConcat": {"axis"},
    "TFDIdentity": set(),
}
APPLICATIONS = from_tf_keras(2, 9)

ACTIVATIONS = _table(
    # relu6 came with keras.applications.
    (EVERY, "elu exponential hard_sigmoid linear relu relu6 selu sigmoid softmax softplus softsign tanh"),
    # tf.keras saves `activation=tf.nn.log_softmax` and the like by name alone.
    (from_tf_keras(), "leaky_relu log_softmax log_softmax_v2 silu softmax_v2"),
    (from_tf_keras(2, 3), "swish"),
    (from_tf_keras(2, 4), "gelu"),
    (from_tf_keras(2, 13), "mish"),
    (keras3(), "hard_silu hard_swish"),
    (keras3((3, 7)), "celu glu hard_shrink hard_tanh log_sigmoid soft_shrink squareplus tanh_shrink"),
    (keras3((3, 8)), "sparse_plus sparsemax threshold"),
    (keras3((3, 10)), "sparse_sigmoid"),
)
# Where tf.keras did not have these yet, people nearly always meant the same by them. Not so gelu, which they
# wrote with tanh as often as with erf.
USUAL_ACTIVATIONS = {
    "leaky_relu": tf_keras(before=(2, 6)),
    "mish": tf_keras(before=(2, 13)),
    "relu6": tf_keras(before=(2, 6)),
    "swish": tf_keras(before=(2, 3)),
}
ACTIVATION_LAYERS = names("ELU LeakyReLU ReLU Softmax ThresholdedReLU")
TEXT_STEPS = names("lower strip_punctuation lower_and_strip_punctuation whitespace character")
