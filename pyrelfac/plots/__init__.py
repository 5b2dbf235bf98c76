"""Figures. No other package imports Matplotlib."""
