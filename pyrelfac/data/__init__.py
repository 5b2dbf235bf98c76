"""Read and validate the columns of a table, independently of any model."""
