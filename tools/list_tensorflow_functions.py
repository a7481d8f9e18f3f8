"""Write k2sm/code/tensorflow.json, the TensorFlow functions that a Lambda may call. Run it on the current stack.

A public function is taken if it is generated from an allowed op, or written in one of the modules below, whose
Python code does nothing but add ops to the graph. Which ops it adds is checked each time that it is called.
"""

import json
import re
import types
from pathlib import Path

import tensorflow as tf

from k2sm.code import allowed

MODULES = """
    array_ops array_ops_stack bincount_ops bitwise_ops check_ops clip_ops cond confusion_matrix control_flow_case
    control_flow_switch_case ctc_ops embedding_ops functional_ops histogram_ops image_ops_impl linalg_ops
    linalg.linalg_impl manip_ops map_fn math_ops nn_impl nn_ops numerics random_crop_ops random_ops sets_impl
    signal.dct_ops signal.fft_ops signal.mel_ops signal.mfcc_ops signal.reconstruction_ops signal.shape_ops
    signal.spectral_ops signal.window_ops sort_ops sparse_ops special_math_ops stateless_random_ops string_ops
    while_loop control_flow_assert parsing_ops ragged.ragged_array_ops ragged.ragged_concat_ops ragged.ragged_math_ops
    ragged.ragged_string_ops ragged.segment_id_ops
"""
ELSEWHERE = (".constant", ".convert_to_tensor", ".get_static_value", ".is_tensor")
# Their results come from outside the graph, or they serve training or debugging alone.
LEFT_OUT = re.compile(r".*\.(\w*placeholder\w*|is_numeric_tensor|add_check_numerics_ops|fake\w*_gradient|\w*_grad)")
SKIPPED_PACKAGES = ("compat", "experimental", "raw_ops")
PREFIX = "tensorflow.python.ops."


def is_module(value):
    """A lazy one, such as tf.keras, belongs to another package."""
    return issubclass(type(value), types.ModuleType) and "Lazy" not in type(value).__name__


def public_functions(module, path=""):
    for name in dir(module):
        value = None if name.startswith("_") or name in SKIPPED_PACKAGES else getattr(module, name, None)
        if type(value) is types.FunctionType:
            yield f"{path}.{name}", value
        elif is_module(value) and "._api." in value.__name__:
            yield from public_functions(value, f"{path}.{name}")


def derive():
    ops = {op.lower() for op in allowed.RAW_OPS}
    found = {}
    for major, root in ((2, tf.compat.v2), (1, tf.compat.v1)):
        for path, function in public_functions(root):
            home, name = str(function.__module__).replace(PREFIX, ""), function.__name__
            is_pure = name.replace("_", "") in ops if home.startswith("gen_") else home in MODULES.split()
            if (is_pure or path in ELSEWHERE) and not LEFT_OUT.fullmatch(path):
                found.setdefault(home, {}).setdefault(name, {}).setdefault(path, []).append(major)
    return {
        home: {
            name: [("tf" if len(majors) == 2 else f"tf.compat.v{majors[0]}") + path for path, majors in paths.items()]
            for name, paths in functions.items()
        }
        for home, functions in found.items()
    }


if __name__ == "__main__":
    lines = [
        f'"{home}":{json.dumps(one, separators=(",", ":"), sort_keys=True)}' for home, one in sorted(derive().items())
    ]
    Path(allowed.__file__).with_name("tensorflow.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
