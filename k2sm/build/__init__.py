"""From a description to the inference graph that Keras builds for it."""
