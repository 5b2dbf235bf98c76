"""Omega: of scales, groups and people, and conditional on predictors."""
