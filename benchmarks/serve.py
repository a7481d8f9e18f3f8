"""Load exports of one model through the C loader and time their answers on one thread: serve.py BATCH EXPORT...

The exports answer in turn, and a steady answer is counted in CPU time, so that a busy machine favours none.
"""

import contextlib
import functools
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from k2sm.export.reading import read_export

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
import c_loader

ROUNDS, SECONDS = 5, 2  # at least so many, and for so long


def request_for(end, batch):
    """Token ids end in padding of a length that varies, as in real batches."""
    random, shape = np.random.RandomState(0), [batch, *end.shape[1:]]
    if end.dtype.startswith("float"):
        return random.normal(size=shape).astype(end.dtype)
    lengths = random.randint(shape[1] // 2, shape[1] + 1, (batch, 1))
    return (random.randint(1, 1000, shape) * (np.arange(shape[1]) < lengths)).astype(end.dtype)


def seconds(call, clock):
    start = clock()
    call()
    return clock() - start


def serve(batch, exports):
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    with contextlib.ExitStack() as sessions:
        answers, firsts = [], []
        for export in exports:
            signature = read_export(Path(export)).meta_graphs[0].graph.signatures["serving_default"]
            feeds = {end.tensor: request_for(end, batch) for end in signature.inputs}
            start = time.perf_counter()
            run = sessions.enter_context(c_loader.loaded(export, config=config.SerializeToString()))
            answers.append(functools.partial(run, feeds, [end.tensor for end in signature.outputs]))
            answers[-1]()
            firsts.append(time.perf_counter() - start)
        rounds, end = [], time.process_time() + SECONDS
        while len(rounds) < ROUNDS or time.process_time() < end:
            rounds.append([seconds(answer, time.process_time) for answer in answers])
    return [{"first": first, "steady": statistics.median(times)} for first, times in zip(firsts, zip(*rounds))]


if __name__ == "__main__":
    print(json.dumps(serve(int(sys.argv[1]), sys.argv[2:])))
