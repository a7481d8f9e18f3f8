"""Load an image model's export through the C loader and time its answers on one thread: serve.py EXPORT"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import c_loader

REQUESTS = 30

if __name__ == "__main__":
    export, feed, fetch = sys.argv[1:]
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    feeds = {feed: np.random.normal(size=(1, 224, 224, 3)).astype("float32")}
    start = time.perf_counter()
    with c_loader.loaded(export, config=config.SerializeToString()) as run:
        run(feeds, [fetch])
        first, later = time.perf_counter() - start, []
        for _ in range(REQUESTS):
            start = time.perf_counter()
            run(feeds, [fetch])
            later.append(time.perf_counter() - start)
    print(json.dumps({"first": first, "steady": statistics.median(later)}))
