"""Exports, opened so that they can be run."""
