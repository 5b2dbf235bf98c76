"""Tables and statistics computed from posterior draws."""
