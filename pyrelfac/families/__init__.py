"""Error distributions and response types."""
