"""The reliability-factor model."""
