"""k2sm installed outside the checkout. It takes its dependencies from the running environment."""

import configparser
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import k2sm
from support import ROOT, SAMPLES

BUILD_FILES = (".gitignore", "LICENSE", "README.md", "pyproject.toml", "setup.cfg", "setup.py")
PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def run(*command, **options):
    finished = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def files_in(package):
    files = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in files if not path.name.startswith(".")}


def wheel_of(source):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", source / "dist", source)
    (wheel,) = (source / "dist").glob("k2sm-*-py3-none-any.whl")
    return wheel


def git_url_of(source):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Source"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("requirement_of", [wheel_of, git_url_of])
def test_installed_copy_is_whole_and_converts(requirement_of, tmp_path, monkeypatch):
    # Building in a copy keeps stale build files out, and lets both stacks do so at once.
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "k2sm", source / "k2sm", ignore=shutil.ignore_patterns("__pycache__"))
    for name in BUILD_FILES:
        shutil.copy(ROOT / name, source)
    for name in [name for name in os.environ if name.startswith("GIT_")]:  # in a hook, they point at the checkout
        monkeypatch.delenv(name)

    run(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement_of(source))

    assert files_in(site / "k2sm") == files_in(source / "k2sm")
    elsewhere = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    imported = run(sys.executable, "-c", "import k2sm; print(k2sm.__file__)", **elsewhere)
    assert Path(imported.strip()).samefile(site / "k2sm" / "__init__.py")
    model = shutil.copy(SAMPLES / "shapes.h5", tmp_path)
    run(site / "bin" / "k2sm", "convert", "shapes.h5", **elsewhere)
    assert k2sm.verify(model, tmp_path / "shapes_savedmodel")["passed"]


def test_the_command_that_spares_tensorflow_installs_every_other_requirement():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    required = {name.lower() for name in re.findall(r"^[\w-]+", setup["options"]["install_requires"], re.M)}
    # click brings importlib-metadata where it is needed.
    brought = {"tensorflow", "keras", "tf-keras", "h5py", "numpy", "protobuf", "importlib-metadata"}

    command = re.search(r"pip install (.*) && pip install --no-deps", (ROOT / "README.md").read_text(encoding="utf-8"))

    assert set(command.group(1).split()) == required - brought
