"""Reparameterization of mixed models."""
