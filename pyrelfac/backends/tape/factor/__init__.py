"""Reparameterization of factor models."""
