"""Write k2sm/graph/tf115_ops.json from an installed TensorFlow 1.15.

For each op with a CPU kernel it lists the attributes and, for those that are types, the types with a kernel.
"""

import json
from collections import defaultdict
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

assert tf.__version__.startswith("1.15"), "run this on the reference stack"

cpu_kernels = defaultdict(list)
for kernel in kernels.get_all_registered_kernels().kernel:
    if kernel.device_type in ("CPU", "DEFAULT") and not kernel.label:
        cpu_kernels[kernel.op].append({one.name: one.allowed_values.list.type for one in kernel.constraint})

lines = []
for op, definition in sorted(op_def_registry.get_registered_ops().items()):
    if cpu_kernels[op] and not op.startswith("_"):
        attributes = {}
        for attribute in definition.attr:
            allowed = [constraints.get(attribute.name) for constraints in cpu_kernels[op]]
            attributes[attribute.name] = sorted({t for types in allowed for t in types}) if all(allowed) else []
        lines.append(f"{json.dumps(op)}:{json.dumps(attributes, separators=(',', ':'), sort_keys=True)}")
target = Path(__file__).resolve().parents[1] / "k2sm" / "graph" / "tf115_ops.json"
target.write_text("{\n" + ",\n".join(lines) + "\n}\n")
