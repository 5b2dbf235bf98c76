"""The generative definition of each model type, and its equations."""
