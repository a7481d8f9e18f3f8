"""The packages that provide well-known custom layers."""

from __future__ import annotations

import re
from typing import Iterable

# The name for pip, the name for --custom-objects, and a pattern of the classes.
_PROVIDERS = (
    (
        "tensorflow-model-optimization",
        "tensorflow_model_optimization",
        r"PruneLowMagnitude|ClusterWeights|Quantize(Wrapper(V2)?|Layer|Annotate)",
    ),
    ("keras-tcn", "tcn", "TCN"),
    ("deepctr", "deepctr", "DNN|FM|CIN|CrossNet|NoMask|PredictionLayer|(Attention)?SequencePoolingLayer"),
    ("efficientnet", "efficientnet.tfkeras", "FixedDropout"),
    ("keras-hub", "keras_hub", r"FNetEncoder|ReversibleEmbedding|SinePositionEncoding"),
    ("'transformers<5'", "transformers", r"TF[A-Z]\w*(MainLayer|Model|For[A-Z]\w+)"),
    ("tensorflow-addons", "tensorflow_addons", "InstanceNormalization|WeightNormalization|FilterResponseNormalization"),
    ("keras-self-attention", "keras_self_attention", "Seq(Self|Weighted)Attention"),
)


def advice_for(classes: Iterable[tuple[str, str | None]]) -> str:
    """Name the packages of these classes, each of which comes with the module that the file records, if any."""
    advice: dict[str, str] = {}
    for name, module in classes:
        for package, option, pattern in _PROVIDERS:
            is_recorded = (module or "").partition(".")[0] == option.partition(".")[0]
            if is_recorded or (not module and re.fullmatch(pattern, name)):
                text = f"For {name}, try `pip install {package}` and --custom-objects {option}."
                advice.setdefault(package, text)
    return " ".join(advice.values())
