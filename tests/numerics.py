"""Numerical differentiation for gradient and Jacobian tests."""

import numpy as np


def finite_differences(function, point, step=1e-5):
    """Compute central differences of `function` at `point`, with a row for each coordinate."""
    shifts = step * np.eye(len(point))
    return np.array([function(point + s) - function(point - s) for s in shifts]) / (2 * step)
