"""Passes that prepare a graph for the converter of another format."""
