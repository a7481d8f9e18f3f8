"""All that decides an export's bytes, in a form that holds no path and needs no TensorFlow."""

from __future__ import annotations

import functools
import hashlib
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

import google.protobuf
import h5py
import numpy as np

from k2sm import stack
from k2sm.errors import K2smError
from k2sm.export import manifest
from k2sm.export.manifest import Manifest, recorded_options, sha256
from k2sm.options import ConvertOptions, SharedOptions
from k2sm.source import sniff
from k2sm.usercode.loader import source_file
from k2sm.version import __version__

_PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Fingerprint:
    """With the source's hash, the key under which an export is up to date."""

    options: ConvertOptions  # files among them are given by their hashes
    versions: dict[str, str]
    toolchain_sha256: str | None  # None where outside evidence had a say, which no later run can match

    @classmethod
    def of(cls, options: ConvertOptions, is_live: bool = False) -> Fingerprint:
        code = dict.fromkeys(sha256(source_file(name)) for name in options.custom_objects)
        file = architecture_file(options)
        architecture = sha256(file) if file else None
        if options.architecture_code:  # its arguments may hold a path
            call = hashlib.sha256(options.architecture_code[1].encode()).hexdigest()
            architecture = f"{architecture}:call_{call}"
        return cls(
            replace(
                options,
                architecture=architecture,
                custom_objects=list(code),
                vocabulary=[f"{Path(name).name} {sha256(Path(name))}" for name in options.vocabulary],
                labels=options.labels and sha256(Path(options.labels)),
            ),
            {"k2sm": __version__, **stack.versions()},
            None if options.expected or options.python or is_live else toolchain_sha256(),
        )

    @property
    def is_conclusive(self) -> bool:
        """The user's code may read anything, so only running it again shows what it gives."""
        return not self.options.runs_code

    def fits(self, recorded: Manifest) -> bool:
        return (
            not (self.options.force or self.options.inputs or not self.toolchain_sha256)
            and (recorded.versions, recorded.toolchain_sha256) == (self.versions, self.toolchain_sha256)
            and recorded_options(recorded.options) == recorded_options(self.options)
        )


def matching_export(folder: Path, fingerprints: Sequence[Fingerprint], sources: Sequence[Path]) -> Manifest | None:
    """Return the manifest of the export in `folder` if it is intact, and each part was made from the same things."""
    options = fingerprints[0].options
    recorded = None if options.force else manifest.load(folder)
    if (
        recorded is None
        or len(recorded.parts) != len(fingerprints)
        or not all(map(Fingerprint.fits, fingerprints, recorded.parts))
        or (options.verify and not recorded.verification)  # only the user's samples verified it
    ):
        return None
    with ThreadPoolExecutor(1) as background:
        is_intact = background.submit(recorded.is_intact, folder)
        is_same = all(source_sha256(path) == part.source_sha256 for path, part in zip(sources, recorded.parts))
        return recorded if is_same and is_intact.result() else None


def source_sha256(model: Path) -> str:
    """The hash of a model's file or, where it has several, of their names and hashes."""
    files = sniff.files_of(model)
    if files == [model]:
        return sha256(model)
    folder = model if model.is_dir() else model.parent
    parts = [f"{file.relative_to(folder).as_posix()!a} {sha256(file)}" for file in files]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


def architecture_file(options: SharedOptions) -> Path | None:
    if not options.architecture_code:
        return Path(options.architecture) if options.architecture else None
    try:
        return source_file(options.architecture_code[0])
    except K2smError:  # loading it will say why
        return None


@functools.lru_cache(maxsize=None)
def toolchain_sha256() -> str:
    """Hash k2sm's own code, and what it runs on besides TensorFlow and Keras."""
    files = sorted(path for path in _PACKAGE.rglob("*") if path.suffix in (".py", ".json"))
    parts = [f"{path.relative_to(_PACKAGE).as_posix()} {sha256(path)}" for path in files]
    parts += [platform.python_version(), sys.platform, platform.machine()]
    parts += [library.__version__ for library in (np, h5py, google.protobuf)]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()
