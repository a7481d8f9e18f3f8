"""Code in a model, read without running it: bytecode of any Python to an expression over allowed names."""

from k2sm.code.errors import Untranslatable
from k2sm.code.layers import check_code_layer, check_code_layers
from k2sm.code.replacing import replacement_names
from k2sm.code.translation import LambdaSpec, read_lambda

__all__ = [
    "LambdaSpec",
    "Untranslatable",
    "check_code_layer",
    "check_code_layers",
    "read_lambda",
    "replacement_names",
]
