"""A project file is read as people type it, and what is wrong with one is told with its line."""

import dataclasses
import os
from pathlib import Path

import pytest

import k2sm
from k2sm.jobs.project import document, settings
from k2sm.jobs.project.reading import read_project
from k2sm.options import ConvertOptions
from support import cli

PROJECT = """\
warmup: true
exports:
  served/cats:
    model: a.h5
    labels: a.txt
    model-version: next
  served/translate:
    signatures:
      encode: {model: a.h5}
      decode: {model: b.h5, custom-objects: [layers.py]}
  served/shapes:
    meta-graphs:
      serve: {model: a.h5}
      serve,small: {model: a.h5, quantize: float16}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "project"
    for name in ("a.h5", "b.h5", "a.txt", "layers.py", "sub/c.h5", "saved/saved_model.pb"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return folder


def read(folder, text, only=None, **given):
    (folder / "k2sm.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_project(Path("project/k2sm.yaml"), given, only and Path(only)).exports


def options_of(folder, line, **given):
    (export,) = read(folder, f"exports:\n  out:\n    model: a.h5\n    {line}\n", **given)
    return export.parts[0].options


def test_each_model_gets_its_place_its_options_and_those_further_out(folder):
    cats, translate, shapes = read(folder, PROJECT)

    def part(model, **options):
        return folder / model, ConvertOptions(warmup=True, **options)

    def parts(export):
        return [(one.model, one.options) for one in export.parts]

    assert cats.path == folder / "served/cats"
    assert parts(cats) == [part("a.h5", labels=str(folder / "a.txt"), model_version="next")]
    assert parts(translate) == [
        part("a.h5", signature="encode"),
        part("b.h5", signature="decode", custom_objects=[folder / "layers.py"]),
    ]
    assert parts(shapes) == [part("a.h5", tags=["serve"]), part("a.h5", tags=["serve", "small"], quantize="float16")]


def test_a_meta_graph_holds_signatures_which_inherit_its_model(folder):
    text = """
      quantize: int8
      exports:
        out:
          model: a.h5
          meta-graphs:
            serve, gpu:
              signatures: {whole: , cut: {output-layer: pool, quantize: null}, other: b.h5}
    """
    assert [
        (part.model.name, part.options.tags, part.options.signature, part.options.quantize)
        for part in read(folder, text)[0].parts
    ] == [
        ("a.h5", ["serve", "gpu"], "whole", "int8"),
        ("a.h5", ["serve", "gpu"], "cut", None),
        ("b.h5", ["serve", "gpu"], "other", "int8"),
    ]


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(ConvertOptions)])
def test_every_option_is_a_key(name):
    assert callable(settings.reader_for(name))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("target: 1.15", {"target": "1.15"}),
        ("signature: no", {"signature": "no"}),
        ("output-layer: [010, 1.10, on, 2020-01-02]", {"output_layer": ["010", "1.10", "on", "2020-01-02"]}),
        ("model-version: 010", {"model_version": "10"}),
        ("batch_size: 010", {"batch_size": 10}),
        ("--seed: '1_000'", {"seed": 1000}),
        ("rtol: 1e-3", {"rtol": 0.001}),
        ("warmup:\tYes\t# why", {"warmup": True}),
        ("warmup:\xa0on", {"warmup": True}),
        ("no-verify: true", {"verify": False}),
        ("verify: off", {"verify": False}),
        ("no_verify: no", {}),
        ("image-input: none", {"image_input": "none"}),
        ("output-layer: pool", {"output_layer": ["pool"]}),
        ("tags: serve, gpu", {"tags": ["serve", "gpu"]}),
        ("input-key: {old: new}", {"input_key": ["old=new"]}),
        ("assume: backend=theano", {"assume": {"backend": "theano"}}),
        ("input-shape: {x: [null, 3], y: [None, -1]}", {"input_shape": {"x": [None, 3], "y": [None, None]}}),
        ("input-shape: x=None,3", {"input_shape": {"x": [None, 3]}}),
        ("input-shape:\n      x: (1, 3)", {"input_shape": {"x": [1, 3]}}),
        ("python: python3", {"python": "python3"}),
        ("custom-objects: some.package", {"custom_objects": ["some.package"]}),
    ],
)
def test_a_value_is_read_as_its_key_says(folder, line, expected):
    assert options_of(folder, line) == ConvertOptions(**expected)


def test_paths_start_at_the_file_and_those_of_the_command_line_do_not(folder):
    assert options_of(folder, "architecture: layers.py:net(a='b:c')").architecture == f"{folder}/layers.py:net(a='b:c')"
    assert options_of(folder, "vocabulary: sub\\c.h5").vocabulary == [f"{folder}/sub/c.h5"]
    assert options_of(folder, "labels: gone.txt", labels="mine.txt").labels == os.path.abspath("mine.txt")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_alike(folder, encoding):
    assert read(folder, PROJECT.replace("\n", "\r\n").encode(encoding)) == read(folder, PROJECT)


def test_anchors_and_merge_keys(folder):
    text = """
      x-small: &small {quantize: int8, seed: 1}
      .other: &other {seed: 2, warmup: true, model: a.h5}
      exports:
        one: &one {quantize: float16, <<: [*small, *other]}
        two: *one
    """
    expected = ConvertOptions(quantize="float16", seed=1, warmup=True)
    assert [export.parts[0].options for export in read(folder, text)] == [expected] * 2


def test_how_to_read_keras_files_does_not_reach_a_saved_model(folder):
    exports = read(folder, "custom-objects: layers.py\nexports: {one: a.h5, two: saved}", trust_code=True)
    assert [export.parts[0].options.runs_code for export in exports] == [True, False]


BOMB = "x-0: &a0 [a, a]\n" + "".join(f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))
MISTAKES = {
    "exports:\n  out:\n    model: a.h5\n    quantise: int8": "Line 4: 'quantise' is not.* Did you mean 'quantize'",
    "exports:\n  out:\n  model: a.h5": "Line 2: This names no model",
    "export:\n  out: a.h5": "Line 1: .* Did you mean 'exports'",
    "warmup: true": "needs `exports`",
    "": "Line 1: Expected a project",
    "exports:\n  - model: a.h5": "Line 1: Expected the exports' paths.* found a list",
    "exports: {out: a.h5}\nwarmup: maybe": "Line 2: warmup takes true or false, and has 'maybe'",
    "exports: {out: a.h5}\nlabels:": "Line 2: labels takes one value, and has nothing",
    "exports: {out: a.h5}\nbatch-size: 1.5": "Line 2: batch-size takes a whole number",
    "batch-size: 0\nexports: {out: a.h5}\nseed: 1": "Line 1: A size must be 1 or more",
    "quantize: int4\nexports: {out: a.h5}": "Line 1: quantize takes one of: float16, int8",
    "warmup: yes\nexports:\n  out:\n    model: a.h5\n    format: graph-def": "Line 5: warmup cannot be combined",
    "exports: {out: a.h5}\ninput-shape: [1, 3]": "Line 2: input-shape takes a mapping",
    "exports: {out: a.h5}\njobs: 0": "Line 2: jobs must be",
    "exports: {out: a.h5}\nquiet: true": "Line 2: .* on the command line",
    "exports:\n  out: a.h5\n  out: b.h5": "Line 3: 'out' is already at line 2",
    "as-text: yes\nas_text: no": "Line 2: 'as_text' is already set at line 1",
    "verify: yes\nno-verify: yes": "Line 2: 'no-verify' is already set at line 1",
    "exports:\n  out: a.h5\n  ./sub/../Out/: b.h5": "Line 3: The export at line 2 has the same path",
    "exports:\n  out/in: a.h5\n  out: b.h5": "Line 2: This export lies inside out",
    "exports:\n  sub: a.h5\n  out: sub/c.h5": "Line 3: c.h5 would be replaced by sub",
    "exports:\n  saved/in: a.h5\n  out: saved": "Line 2: This export lies inside the model at line 3",
    "exports:\n  out: sub": "Line 2: This folder is no model",
    "exports:\n  out:\n    signatures:\n      a:\n        signature: b": "Line 5: signature is already given",
    "exports:\n  out:\n    meta-graphs: {a: a.h5}\n    signatures: {b: b.h5}": "Line 4: .* not both",
    "exports:\n  out:\n    meta-graphs: {'a,b': a.h5, 'b,a': b.h5}": "Line 2: .* two signatures",
    "exports:\n  out:\n    signatures: {a: a.h5, b: {model: b.h5, warmup: on}}": "Line 2: warmup differs",
    "exports:\n\tout: a.h5": "Line 2: YAML cannot be indented with tabs",
    "exports:\n  out: a.h5\n other: b.h5": "Line 3: This is not valid YAML",
    "exports: {out: a.h5}\n---\nexports: {}": "Line 2: .* single document",
    "exports:\n  out: !!python/object/apply:os.system [ls]": "Line 2: .* no YAML tag",
    "exports:\n  out: \x01": "Line 2: This holds a control character",
    b"exports:\n  caf\xe9: a.h5": "Line 2: This is not UTF-8",
    'exports: {out: "\\ud800.h5"}': "Line 1: File names are utf-8 here",
    "exports: &a {<<: *a}": "an anchor holds itself",
    "[" * 100_000: "Line 1: This is nested more than 20 deep",
    BOMB: "more than 200,000 values",
    "#" * (document.MAX_BYTES + 1): "may have 256 KiB",
}


@pytest.mark.parametrize("text", MISTAKES, ids=list(MISTAKES.values()))
def test_a_mistake_is_told_with_its_line(folder, text):
    with pytest.raises(k2sm.UsageError, match=MISTAKES[text]):
        read(folder, text)


def test_a_missing_file_stops_all_but_the_exports_that_are_picked(folder):
    text = "exports:\n  served/a: a.h5\n  served/b: b.h5\n  other: gone.h5"
    with pytest.raises(k2sm.K2smError, match=r"Line 4: There is no file .*gone\.h5"):
        read(folder, text)
    assert [export.name for export in read(folder, text, "served")] == ["served/a", "served/b"]
    assert [export.name for export in read(folder, text, "project/served/b")] == ["served/b"]
    with pytest.raises(k2sm.UsageError, match="no export at out"):
        read(folder, text, "out")


def test_the_command_line_overrides_the_file(folder):
    assert options_of(folder, "seed: 5", seed=0) == ConvertOptions()
    assert options_of(folder, "rtol: 0.1", verify=False) == ConvertOptions(verify=False)
    assert options_of(folder, "python: python3", quick=True) == ConvertOptions(quick=True)
    with pytest.raises(k2sm.UsageError, match="The command line does not fit line 2: --warmup cannot"):
        options_of(folder, "format: graph-def", warmup=True)
    with pytest.raises(k2sm.UsageError, match="--tags cannot be given"):
        options_of(folder, "", tags=["serve"])


@pytest.mark.parametrize("command", ["convert", "inspect", "verify"])
def test_nothing_is_built_from_a_wrong_file(folder, command):
    (folder / "k2sm.yml").write_text("exports:\n  one: a.h5\n  two: {modle: b.h5}")
    (folder / "net.yaml").write_text("backend: tensorflow\nclass_name: Sequential\nconfig: !!python/tuple []\n")

    project, architecture = (cli(command, f"project/{name}") for name in ("k2sm.yml", "net.yaml"))

    assert (project.code, architecture.code) == (2, 3)
    assert project.err == "Error: project/k2sm.yml: Line 3: 'modle' is not a key here.\nDid you mean 'model'?\n"
    assert "--architecture" in architecture.err
