"""Files as people have them, and files that try to do more than describe a model."""

import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import k2sm
from k2sm.source import limits
from k2sm.source.architecture import read_architecture
from support import SAMPLES, cli, edit_config, edit_weight

MODEL = SAMPLES / "housing.h5"


def config_of(path):
    with h5py.File(path, "r") as file:
        return json.loads(file.attrs["model_config"])


def edited(tmp_path, change):
    path = shutil.copyfile(MODEL, tmp_path / "model.h5")
    with h5py.File(path, "r+") as file:
        change(file)
    return path


def first_kernel(file):
    names = []
    file["model_weights"].visit(names.append)
    return "model_weights/" + next(name for name in names if name.endswith("kernel:0"))


def assert_refused(path, cause, *options):
    result = cli("convert", path, path.parent / "export", *options)
    assert result.code == 3
    assert cause in result.err
    assert "Internal error" not in result.err
    assert not (path.parent / "export").exists()
    return result


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (MODEL.read_bytes()[:5000], "truncated"),
        (MODEL.read_bytes()[:6], "truncated"),
        (MODEL.read_bytes().replace(b"\r\n", b"\n"), "text mode"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS"),
        (b"\n\n<!DOCTYPE html><html>", "HTML"),
        (b'{"class_name": "Sequential"}', "--architecture"),
        (b"PK\x03\x04 and no more", "zip archive is truncated"),
        (b"\x01\x02\x00class_name", "neither"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model_is_named(tmp_path, content, cause):
    (tmp_path / "model.h5").write_bytes(content)
    assert str(tmp_path / "model.h5") in assert_refused(tmp_path / "model.h5", cause).err


def test_other_hdf5_and_saved_models_are_named(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["images"] = np.zeros(3)
    assert_refused(tmp_path / "data.h5", "not written by Keras")
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "saved_model.pb").write_bytes(b"\x08\x01")
    assert_refused(tmp_path / "saved", "holds no MetaGraph")


def test_weights_alone_are_described_but_need_an_architecture(tmp_path):
    path = edited(tmp_path, lambda file: file.attrs.pop("model_config"))
    assert_refused(path, "--architecture")
    report = k2sm.inspect(path)
    assert report["parameters"] == k2sm.inspect(MODEL)["parameters"]
    assert "--architecture" in report["needs"][0]["remedy"]


@pytest.mark.parametrize(
    "text", ['{"class_name": "Model", "conf', "[]", '{"class_name": "Model"}', "[" * 100_000], ids=len
)
def test_a_damaged_config_is_named(tmp_path, text):
    assert_refused(edited(tmp_path, lambda file: file.attrs.update(model_config=text)), "config is damaged")


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(text).encode(),
    ],
    ids=["bom-crlf", "utf-16", "dumped-twice"],
)
def test_an_architecture_reads_the_same_however_it_was_saved(tmp_path, encode):
    (tmp_path / "model.json").write_bytes(encode(json.dumps(config_of(MODEL), indent=1)))
    assert read_architecture(tmp_path / "model.json") == config_of(MODEL)


def test_yaml_tags_never_run(tmp_path):
    marker = tmp_path / "ran"
    (tmp_path / "model.yaml").write_text(f"class_name: !!python/object/apply:os.mkdir ['{marker}']\n")
    assert_refused(shutil.copyfile(MODEL, tmp_path / "model.h5"), "YAML tag", "--architecture", tmp_path / "model.yaml")
    assert not marker.exists()


def test_yaml_aliases_cannot_expand_without_bound(tmp_path):
    lines = ["a0: &a0 [1, 1]"] + [f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60)]
    (tmp_path / "model.yaml").write_text("\n".join(lines))
    with pytest.raises(k2sm.K2smError, match="limit"):
        read_architecture(tmp_path / "model.yaml")


@pytest.mark.parametrize("kind", ["link", "external", "virtual"])
def test_hdf5_cannot_reach_another_file(tmp_path, kind):
    def redirect(file):
        name = first_kernel(file)
        values, other = file[name][()], str(tmp_path / "other")
        del file[name]
        if kind == "external":
            values.tofile(other)
            file.create_dataset(name, values.shape, values.dtype, external=[(other, 0, values.nbytes)])
            return
        with h5py.File(other, "w") as outside:
            outside["values"] = values
        if kind == "link":
            file[name] = h5py.ExternalLink(other, "values")
        else:
            layout = h5py.VirtualLayout(values.shape, values.dtype)
            layout[:] = h5py.VirtualSource(other, "values", values.shape)
            file.create_virtual_dataset(name, layout)

    assert_refused(edited(tmp_path, redirect), "another file")


def test_declared_sizes_are_limited(tmp_path):
    assert_refused(edited(tmp_path, lambda file: file.create_dataset("huge", (2**20, 2**13), "f4")), "limit")
    with zipfile.ZipFile(tmp_path / "model.keras", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("config.json", "{}")
        archive.writestr("metadata.json", "{}")
        archive.writestr("model.weights.h5", bytes(limits.EXPANSION_FREE_BYTES + 2**21))
    assert_refused(tmp_path / "model.keras", "limit")


def test_a_flipped_bit_in_an_archive_is_noticed(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive, h5py.File(tmp_path / "weights.h5", "w") as weights:
        weights["layers/dense/vars/0"] = np.full((1, 5000), 1.5, "float32")
        weights.close()
        dense = {"class_name": "Dense", "config": {"units": 5000, "use_bias": False, "batch_input_shape": [None, 1]}}
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": [dense]}}))
        archive.writestr("metadata.json", '{"keras_version": "2.15.0"}')
        archive.write(tmp_path / "weights.h5", "model.weights.h5")
    assert k2sm.convert(tmp_path / "model.keras", tmp_path / "intact")["verification"]["passed"]

    content = (tmp_path / "model.keras").read_bytes()
    (tmp_path / "model.keras").write_bytes(content.replace(np.float32(1.5).tobytes(), np.float32(1.75).tobytes(), 1))
    assert_refused(tmp_path / "model.keras", "damaged")


def test_nesting_cannot_multiply_calls_without_bound(tmp_path):
    def twice(inner, depth):
        inner = {**inner, "name": "inner", "inbound_nodes": [[["x", 0, 0]], [["inner", 0, 0]]]}
        start = {"class_name": "InputLayer", "name": "x", "config": {"batch_input_shape": [None, 1]}}
        config = {
            "name": f"m{depth}",
            "layers": [start, inner],
            "input_layers": [["x", 0, 0]],
            "output_layers": [["inner", 1, 0]],
        }
        return {"class_name": "Model", "config": config}

    model = {"class_name": "Activation", "config": {"activation": "relu"}}
    for depth in range(30):
        model = twice(model, depth)
    assert_refused(edit_config(MODEL, tmp_path / "model.h5", lambda config: config.update(model)), "layer calls")


def test_every_weight_is_accounted_for(tmp_path):
    layer = next(layer["name"] for layer in k2sm.inspect(MODEL)["layers"] if layer["class"] == "Dense")

    def names(change):
        def edit(file):
            attributes = file["model_weights"][layer].attrs
            attributes["weight_names"] = change(list(attributes["weight_names"]))

        return edit

    assert_refused(edited(tmp_path, names(lambda saved: saved[:1])), f"'{layer}' needs 2 weights, but the file has 1")
    assert_refused(edited(tmp_path, names(lambda saved: saved * 2)), f"'{layer}' needs 2 weights, but the file has 4")
    assert_refused(
        edit_weight(MODEL, tmp_path / "model.h5", layer, "kernel", lambda kernel: kernel[1:]), f"layer '{layer}'"
    )


def test_all_missing_names_come_in_one_error(tmp_path):
    def rename(config):
        dense = [layer for layer in config["config"]["layers"] if layer["class_name"] == "Dense"]
        dense[0]["class_name"], dense[1]["config"]["activation"] = "Mine", "my_activation"

    assert_refused(edit_config(MODEL, tmp_path / "model.h5", rename), "Mine, my_activation")


def test_a_file_cannot_call_what_the_custom_objects_merely_hold(tmp_path):
    def disguise(config):
        inner = {"class_name": "Activation", "config": {"activation": "relu"}}
        config["config"]["layers"][-1].update(class_name="helper", config={"layer": inner})

    (tmp_path / "mine.py").write_text(f"def helper(**options): open({str(tmp_path / 'ran')!r}, 'w')")
    path = edit_config(MODEL, tmp_path / "model.h5", disguise)
    assert_refused(path, "is not a layer", "--custom-objects", tmp_path / "mine.py")
    assert not (tmp_path / "ran").exists()


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else []
    return [place for key, item in items for place in [(*path, key), *places(item, (*path, key))]]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


@settings(max_examples=200)
@given(st.sampled_from(places(config_of(MODEL))), st.sampled_from([None, -1, 7, "x", [], {}, [[]], True, [None, "x"]]))
def test_any_damage_to_a_config_is_harmless_or_refused_cleanly(scratch, place, value):
    def damage(config):
        for key in place[:-1]:
            config = config[key]
        config[place[-1]] = value

    path = edit_config(MODEL, scratch / "model.h5", damage)
    for result in (cli("inspect", path), cli("convert", path, "--no-verify", "--quick")):
        assert result.code in (0, 3)
        assert "Internal error" not in result.err
