"""Any Keras file to one description, with every input guard. Nothing here imports TensorFlow."""
