"""Results that are specific to mixed models."""
