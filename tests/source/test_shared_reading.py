"""Reading obstructs no writer, and no HDF5 file hangs or crashes the reader. These tests run on Windows too."""

import contextlib
import functools
import io
import os
import shutil
import struct
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import k2sm
from k2sm.errors import InternalError
from k2sm.source.archive import read_archive
from k2sm.source.hdf5 import Hdf5File
from k2sm.stack import isolation
from support import SAMPLES

MODEL = SAMPLES / "housing.h5"


def save(path, value):
    """Truncate and write, as Keras does."""
    is_h5 = path.suffix == ".h5"
    weights = str(path) if is_h5 else io.BytesIO()
    with h5py.File(weights, "w") as file:
        file["layers/dense/vars/0"] = np.full(50_000 * value, value, "float32")
    if not is_h5:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("metadata.json", "{}")
            archive.writestr("config.json", "{}")
            archive.writestr("model.weights.h5", weights.getvalue())


def arrays_of(path, files):
    return (Hdf5File(path, path.stat().st_size, files) if path.suffix == ".h5" else read_archive(path, files)).arrays


@pytest.fixture(params=["best.h5", "best.keras"])
def being_read(request, tmp_path):
    path = tmp_path / request.param
    save(path, 1)
    with contextlib.ExitStack() as files:
        (array,) = arrays_of(path, files).values()
        yield path, array


@pytest.mark.parametrize("write", [lambda path: save(path, 2), lambda path: path.write_bytes(b"")], ids=["save", "cut"])
def test_a_save_in_place_succeeds_and_is_noticed(being_read, write):
    path, array = being_read
    write(path)
    for read in (array.read, lambda: array.read_rows(slice(0, 5))):
        with pytest.raises(k2sm.K2smError, match="changed"):
            read()


@pytest.mark.parametrize("deletes_first", [False, True])
def test_a_save_by_rename_or_delete_succeeds_and_is_never_mixed_in(being_read, deletes_first):
    path, array = being_read
    if deletes_first:
        path.unlink()
        save(path, 2)
    else:
        save(path.with_name(f"next{path.suffix}"), 2)
        os.replace(path.with_name(f"next{path.suffix}"), path)
    try:
        assert set(array.read()) == {1}
    except k2sm.K2smError as error:
        assert "changed" in error.cause


def test_another_process_saves_while_we_read(tmp_path):
    path = shutil.copyfile(MODEL, tmp_path / "best.h5")
    with contextlib.ExitStack() as files:
        arrays_of(path, files)
        trainer = "import h5py, sys; h5py.File(sys.argv[1], 'w').close()"
        assert subprocess.run([sys.executable, "-c", trainer, str(path)]).returncode == 0


def test_a_file_left_open_does_not_crash_the_exit():
    script = (
        "import contextlib, sys; from k2sm.source.hdf5 import Hdf5File; "
        "sys.kept = Hdf5File(sys.argv[1], 10**6, contextlib.ExitStack()); sys.kept.cycle = sys.kept"
    )
    assert subprocess.run([sys.executable, "-c", script, str(MODEL)]).returncode == 0


def zeroed_heap(content):
    start = content.index(b"GCOL") + 16
    content[start : start + 512] = bytes(512)


def tree_that_holds_itself(content):
    node = content.index(b"TREE")
    content[node + 5] = 1  # its level
    struct.pack_into("<Q", content, node + 32, node)  # its first child


def endless_free_list(content):
    _, free, data = struct.unpack_from("<3Q", content, content.index(b"HEAP") + 8)
    struct.pack_into("<Q", content, data + free, free)


@pytest.mark.parametrize("damage", [zeroed_heap, tree_that_holds_itself, endless_free_list])
def test_damage_that_traps_hdf5_is_reported(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(isolation, "_STALL_CPU_SECONDS", 0.2)
    monkeypatch.setattr(isolation, "_STALL_SECONDS_ON_WINDOWS", 2)
    content = bytearray(MODEL.read_bytes())
    damage(content)
    (tmp_path / "model.h5").write_bytes(content)
    with pytest.raises(k2sm.K2smError, match="HDF5 file is damaged"):
        k2sm.inspect(tmp_path / "model.h5")


@pytest.mark.skipif(not isolation.FORKS, reason="only a forked child sees the lowered limit")
def test_a_large_file_may_take_longer_than_any_one_step(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "_STALL_CPU_SECONDS", 0.1)
    with h5py.File(tmp_path / "model.h5", "w") as file:
        for number in range(2500):
            file[f"layers/dense_{number}/vars/0"] = np.zeros(1)
    with contextlib.ExitStack() as files:
        assert len(arrays_of(tmp_path / "model.h5", files)) == 2500


@pytest.mark.skipif(not isolation.FORKS, reason="only a fork copies another thread's locks")
def test_threads_read_side_by_side():
    def total(_):
        with contextlib.ExitStack() as files:
            return sum(array.read().sum() for array in arrays_of(MODEL, files).values())

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(total, range(12))) == {total(0)}


def test_without_fork_a_stream_is_read_and_our_bug_is_not_the_files(monkeypatch):
    monkeypatch.setattr(isolation, "FORKS", False)
    with contextlib.ExitStack() as files:
        streamed = Hdf5File(io.BytesIO(MODEL.read_bytes()), MODEL.stat().st_size, files)
        assert list(streamed.arrays) == list(arrays_of(MODEL, files))
    with pytest.raises(InternalError, match="TypeError"):
        isolation.run_apart(len)


def test_only_the_optimisers_own_arrays_are_skipped(tmp_path):
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file.attrs["layer_names"] = [b"optimizer_head", b"optimizer"]
        file["optimizer_head/kernel"] = file["optimizer/kernel"] = np.zeros(1)
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["model_weights/optimizer/kernel"] = file["optimizer_weights/step"] = np.zeros(1)
    with contextlib.ExitStack() as files:
        assert sorted(arrays_of(tmp_path / "weights.h5", files)) == ["optimizer/kernel", "optimizer_head/kernel"]
        assert list(arrays_of(tmp_path / "model.h5", files)) == ["model_weights/optimizer/kernel"]


def test_a_long_answer_comes_back_from_a_child():
    assert isolation.run_apart(functools.partial(long_answer, 300_000)) == "x" * 300_000


def long_answer(length, advance):
    return "x" * length


def test_groups_that_hold_each_other_and_split_lists_are_surveyed(tmp_path):
    path = tmp_path / "loop.h5"
    with h5py.File(path, "w") as file:
        file["a/b/values"] = np.zeros((2, 3), ">f4")
        file["a/b/back"], file["a/top"] = file["a"], file["/"]
        file["a"].attrs.update(weight_names0=np.array([b"one", b"two"]), weight_names1=np.array([b"three"]))
    with contextlib.ExitStack() as files:
        found = Hdf5File(path, path.stat().st_size, files)
    assert [(one.name, one.shape, one.dtype) for one in found.arrays.values()] == [("a/b/values", (2, 3), "float32")]
    assert found.lists["a"] == found.lists["a/b/back"] == {"weight_names": ["one", "two", "three"]}
