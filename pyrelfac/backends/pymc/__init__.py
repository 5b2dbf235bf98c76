"""Build a generative PyMC model. No other package imports PyMC."""
