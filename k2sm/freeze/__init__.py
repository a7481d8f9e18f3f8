"""A graph that TensorFlow or Keras traced, to the graph that passes work on. Needs TensorFlow."""
