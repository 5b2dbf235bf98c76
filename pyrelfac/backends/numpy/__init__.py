"""Draw random variates from a model definition."""
