"""Call a signature of an export with its inputs by key, and get its outputs by key."""

import tensorflow as tf

import c_loader


def through_c_loader(path, signature, feeds):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        definition = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def[signature]
    by_tensor = {definition.inputs[key].name: value for key, value in feeds.items()}
    keys = list(definition.outputs)
    return dict(zip(keys, c_loader.run(path, by_tensor, [definition.outputs[key].name for key in keys])))


def through_saved_model_load(path, signature, feeds):
    loaded = tf.saved_model.load(str(path))
    return loaded.signatures[signature](**{key: tf.constant(value) for key, value in feeds.items()})
