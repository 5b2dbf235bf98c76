"""Reverse-mode automatic differentiation of log densities, without per-model compilation.

`tape` records a model's arithmetic, and `program` and `encoding` translate it to instructions. One
numba kernel, compiled once per installation, interprets them: a forward pass computes values and a
backward pass computes gradients, on SIMD vectors of plate elements (`kernel`, `interpreter`).
"""
