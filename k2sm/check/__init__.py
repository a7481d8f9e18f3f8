"""Prove that an export gives Keras's numbers, say where it does not, and explain what keeps it from serving."""
