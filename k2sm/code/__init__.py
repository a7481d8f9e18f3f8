"""Code in a model, read without running it: bytecode of any Python to an expression over allowed names."""

from k2sm.code.errors import Untranslatable
from k2sm.code.layers import CODE_LAYERS, check_code_layer, replacement_names
from k2sm.code.translation import LambdaSpec, read_lambda

__all__ = [
    "CODE_LAYERS",
    "LambdaSpec",
    "Untranslatable",
    "check_code_layer",
    "read_lambda",
    "replacement_names",
]
