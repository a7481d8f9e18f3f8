"""What the writer of a file meant, and whose each name in it is. Nothing here imports TensorFlow."""
