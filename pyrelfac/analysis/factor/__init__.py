"""Results that are specific to factor models."""
