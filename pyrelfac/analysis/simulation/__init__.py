"""The specification and true parameter values of a simulated study."""
