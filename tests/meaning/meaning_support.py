"""Files as any writer would save them, and conversions with the user's source."""

import json

import h5py

import k2sm


def write_chain(path, writer, layers):
    """Save a Sequential of (class name, config, weights) as this writer would."""
    entries = [{"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 3]}}]
    with h5py.File(path, "w") as file:
        for number, (class_name, config, weights) in enumerate(layers):
            entries.append({"class_name": class_name, "config": {"name": f"own{number}", **config}})
            group = file.create_group(f"own{number}")
            group.attrs["weight_names"] = [name.encode() for name in weights]
            group.update(weights)
        config = json.dumps({"class_name": "Sequential", "config": {"layers": entries}})
        file.attrs.update(keras_version=writer[0], backend=writer[1], model_config=config)
        file.attrs["layer_names"] = [f"own{number}".encode() for number in range(len(layers))]
    return path


def converted(model, source, **options):
    model.with_name("own.py").write_text(source)
    return k2sm.convert(model, custom_objects=[model.with_name("own.py")], **options)
