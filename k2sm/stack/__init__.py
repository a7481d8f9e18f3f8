"""What is installed and what differs: a class for each Keras, every private API and patch, the operating systems.

Importing this is cheap: TensorFlow is imported by `import_tensorflow` and not before.
"""

from k2sm.stack.installed import (
    USE_CURRENT_STACK,
    has_keras_3,
    is_older_than,
    is_reference_stack,
    release,
    remedy_for_unknown,
    versions,
)
from k2sm.stack.keras_api import (
    KERAS_SHAPE,
    enlist_weight,
    fold_steps,
    mask_of,
    own_weights,
    weight_list,
    with_mask,
    with_mask_of,
)
from k2sm.stack.kits import Kit, kit_for
from k2sm.stack.patching import patch
from k2sm.stack.tensorflow_api import import_tensorflow, op_definition

__all__ = [
    "KERAS_SHAPE",
    "USE_CURRENT_STACK",
    "Kit",
    "enlist_weight",
    "fold_steps",
    "has_keras_3",
    "import_tensorflow",
    "is_older_than",
    "is_reference_stack",
    "kit_for",
    "mask_of",
    "op_definition",
    "own_weights",
    "patch",
    "release",
    "remedy_for_unknown",
    "versions",
    "weight_list",
    "with_mask",
    "with_mask_of",
]
