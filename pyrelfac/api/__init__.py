"""The public classes and functions. This is the only layer that refits a model."""
