"""Sessions that run a graph exactly as it is written, on the CPU."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def open_session(graph: Any) -> Any:
    """Open a session on a tf.Graph or a GraphDef.

    Optimisers are off: they would change what is being checked, and cost more than a few runs gain.
    """
    if not isinstance(graph, tf.Graph):
        graph_def, graph = graph, tf.Graph()
        with graph.as_default():
            tf.import_graph_def(graph_def, name="")
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return tf.compat.v1.Session(graph=graph, config=config)
