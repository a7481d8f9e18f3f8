"""What is not a model gets its true name, whatever it holds."""

import bz2
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

from k2sm.errors import K2smError
from k2sm.source import sniff
from k2sm.stack import system
from support import SAMPLES

MODEL = SAMPLES / "housing.h5"


def write_tar(path, form):
    with tarfile.open(path, "w", format=form) as archive:
        archive.add(MODEL, "model.h5")


def write_zip(path, name):
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(MODEL, name)


def write_arrays(path, save):
    buffer = io.BytesIO()
    save(buffer, np.zeros(3))
    path.write_bytes(buffer.getvalue())


WRITERS = [
    ("tar archive", lambda path: write_tar(path, tarfile.PAX_FORMAT)),
    ("tar archive", lambda path: write_tar(path, tarfile.GNU_FORMAT)),
    ("gzip", lambda path: path.write_bytes(gzip.compress(MODEL.read_bytes()))),
    ("bzip2", lambda path: path.write_bytes(bz2.compress(MODEL.read_bytes()))),
    ("xz", lambda path: path.write_bytes(lzma.compress(MODEL.read_bytes()))),
    ("pickle", lambda path: path.write_bytes(pickle.dumps(MODEL.read_bytes(), 2))),
    ("pickle", lambda path: path.write_bytes(pickle.dumps({"class_name": "Sequential"}, 4))),
    ("npz", lambda path: write_arrays(path, np.savez)),
    ("NumPy array", lambda path: write_arrays(path, np.save)),
    ("unpack it", lambda path: write_zip(path, "model.h5")),
    ("unpack it", lambda path: write_zip(path, "config.json")),
    ("PyTorch", lambda path: write_zip(path, "archive/data.pkl")),
]


@pytest.mark.parametrize(("name", "write"), WRITERS, ids=[name for name, _ in WRITERS])
def test_other_formats_are_named_and_are_not_keras_files(tmp_path, name, write):
    write(tmp_path / "model")
    with pytest.raises(K2smError, match=name):
        sniff.kind_of(tmp_path / "model")
    assert not sniff.is_keras_file(tmp_path / "model")


def test_a_user_block_may_come_first(tmp_path):
    (tmp_path / "model").write_bytes(bytes(512) + MODEL.read_bytes())
    assert sniff.is_keras_file(tmp_path / "model")


def test_an_unreadable_file_is_not_a_keras_file(monkeypatch):
    def denied(path):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(system, "open_shared", denied)
    assert not sniff.is_keras_file(MODEL)
