"""The specification of a mixed model."""
