"""Results that are specific to two-level models."""
