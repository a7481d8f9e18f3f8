"""Small passes from Keras's forward pass to a clean, portable graph."""
