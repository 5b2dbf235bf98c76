"""The specification of a factor model."""
