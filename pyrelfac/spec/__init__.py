"""Combine parsed text and data into a validated, immutable specification."""
