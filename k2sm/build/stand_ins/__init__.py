"""Keras layers from their descriptions, and stand-ins for what the installed Keras lacks."""
