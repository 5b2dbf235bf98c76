"""Errors, messages, priors and numerical helpers that every layer may use."""
