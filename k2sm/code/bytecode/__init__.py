"""Bytecode of any Python to an expression, without running it."""
