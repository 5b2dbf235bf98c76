"""Render the tables of a report as a file for a paper."""
