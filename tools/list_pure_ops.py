"""Add the pure ops of the installed TensorFlow to k2sm/stack/pure_op_names.py, and print those that are new.

Run it on each stack, and on each new TensorFlow. The registry cannot prove an op pure, so read what it prints, and
enter into REJECTED whatever touches a file, a device, another process, or memory that is not its own.
"""

import re
import textwrap
from pathlib import Path

import tensorflow as tf

from k2sm import stack
from k2sm.stack import pure_ops

REJECTED = re.compile(
    # These read or name files, call out or end the process, though the registry gives them no state.
    r"File|ImmutableConst|Remap|(De|En)codeProto|PyFunc|Rpc|Abort|Debug|Summary|Mlir|Reader|^Copy|^Fact$"
    # These change their input, or keep state in the session.
    r"|Inplace|^(Unb|B)atch(Grad)?$|TensorArray|Accumulator|Sdca|ControlTrigger"
    # Input pipelines, trees, other devices and other hosts are no part of a model's forward pass.
    r"|Dataset|Iterator|Options|Window|ompressElement|ComputeBatchSize|GetElementAtIndex|BoostedTrees|TensorForest"
    r"|TPU|Tpu|Xla|Risc|Nccl|Collective|AllToAll|CrossReplica|Infeed|Prelinearize|Relayout|SparseCore|Dedup|CheckPinned"
)
HEAD = '''"""Written by tools/list_pure_ops.py."""\n\nNAMES = """\n'''


def looks_pure(definition):
    arguments = [*definition.input_arg, *definition.output_arg]
    return not (
        definition.is_stateful
        or any(one.is_ref or one.type == tf.resource.as_datatype_enum for one in arguments)
        or any("func" in attribute.type for attribute in definition.attr)
    )


definitions = filter(None, map(stack.op_definition, dir(tf.raw_ops)))
found = {one.name for one in definitions if looks_pure(one)} - pure_ops.HARMLESS
print(*sorted(name for name in found if not REJECTED.search(name)))
names = sorted(name for name in found | pure_ops.PURE if not REJECTED.search(name))
target = Path(pure_ops.__file__).with_name("pure_op_names.py")
target.write_text(HEAD + textwrap.fill(" ".join(names), 120) + '\n"""\n')
