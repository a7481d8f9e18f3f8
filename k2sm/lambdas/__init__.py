"""Code in a model, read without running it: bytecode of any Python to an expression over allowed names."""

from k2sm.lambdas.errors import Untranslatable
from k2sm.lambdas.layers import CODE_LAYERS, check_code_layer, replacement_names
from k2sm.lambdas.translation import LambdaSpec, read_lambda

__all__ = [
    "CODE_LAYERS",
    "LambdaSpec",
    "Untranslatable",
    "check_code_layer",
    "read_lambda",
    "replacement_names",
]
