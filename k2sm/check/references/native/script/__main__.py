# mypy: allow-untyped-defs
# ruff: noqa: UP020
"""Take the standard streams for the protocol, before anything can print, and serve."""

import importlib
import io
import os
import sys
import types

PACKAGE = "_keras_reference"


def private_stream(descriptor, mode, substitute):
    stream = io.open(os.dup(descriptor), mode, buffering=0)  # noqa: SIM115
    os.dup2(substitute, descriptor)
    return stream


def main():
    requests = private_stream(0, "rb", os.open(os.devnull, os.O_RDONLY))
    replies = private_stream(1, "wb", 2)
    # As a package, this folder's modules can hide none of the user's.
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != folder]
    sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    sys.modules[PACKAGE].__path__ = [folder]
    sys.dont_write_bytecode = True
    importlib.import_module(PACKAGE + ".serving").serve(requests, replies)


if __name__ == "__main__":
    main()
