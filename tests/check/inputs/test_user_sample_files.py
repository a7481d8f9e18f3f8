import tracemalloc

import numpy as np
import pytest

from k2sm import K2smError
from k2sm.check.inputs.user_samples import UserSamples
from k2sm.export.keys import Keys
from k2sm.graph.frozen import Endpoint, Signature

WRITERS = {
    "x.npy": np.save,
    "columns.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "x.npz": np.savez,
    "packed.npz": np.savez_compressed,
    "columns.npz": lambda path, x: np.savez(path, np.asfortranarray(x)),
}


def samples_of(path, shape, expected=None):
    signature = Signature([Endpoint("x", "x:0", "float32", shape)], [Endpoint("y", "y:0", "float32", None)])
    return UserSamples(path, expected, signature, Keys(["x"], ["y"]), 0)


@pytest.mark.parametrize("name", WRITERS)
def test_every_row_comes_once_with_its_output(tmp_path, name):
    x = np.arange(70 * 3, dtype=">i2").reshape(70, 3)
    WRITERS[name](tmp_path / name, x)
    np.save(tmp_path / "y.npy", -x)

    batches = list(samples_of(tmp_path / name, [None, 3, 1], tmp_path / "y.npy").batches())

    assert [trial.rows for trial, _ in batches] == [range(32), range(32, 64), range(64, 70)]
    np.testing.assert_array_equal(np.concatenate([trial.inputs[0] for trial, _ in batches]), x[..., None])
    np.testing.assert_array_equal(np.concatenate([recorded[0] for _, recorded in batches]), -x)


@pytest.mark.parametrize("name", ["x.npy", "packed.npz"])
def test_the_file_is_never_held_whole(tmp_path, name):
    x = np.zeros((4096, 2048), "float32")
    WRITERS[name](tmp_path / name, x)
    tracemalloc.start()
    count = sum(len(trial.rows) for trial, _ in samples_of(tmp_path / name, [None, 2048]).batches())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(x)
    assert peak < x.nbytes / 8


def test_a_fixed_batch_is_filled_and_can_be_split(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(5.0))
    samples = samples_of(tmp_path / "x.npy", [3], tmp_path / "x.npy")
    _, (last, recorded) = samples.batches()

    assert last.inputs[0].tolist() == [3, 4, 3]
    assert [(one.rows[0], one.inputs[0].tolist(), y.tolist()) for one, (y,) in samples.singly(last, recorded)] == [
        (3, [3, 3, 3], [3, 3, 3]),
        (4, [4, 4, 4], [4, 4, 4]),
    ]


def test_short_and_pickled_files_are_refused_at_once(tmp_path):
    np.save(tmp_path / "short.npy", np.ones(100))
    (tmp_path / "short.npy").write_bytes((tmp_path / "short.npy").read_bytes()[:-8])
    np.save(tmp_path / "objects.npy", np.array([{}]))
    for name, cause in (("short.npy", "cut short"), ("objects.npy", "pickled")):
        with pytest.raises(K2smError, match=cause):
            samples_of(tmp_path / name, [None])
