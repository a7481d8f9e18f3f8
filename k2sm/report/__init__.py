"""Reports as text. Nothing here imports TensorFlow."""
