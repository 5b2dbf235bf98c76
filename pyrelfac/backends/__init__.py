"""Interpreters of the model definitions: PyMC, the tape and NumPy."""
