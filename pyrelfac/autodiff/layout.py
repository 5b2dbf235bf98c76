"""The binary format of a program, which `Program` writes and the kernel reads."""

from enum import IntEnum

import numpy as np

# Plate elements per instruction: enough to amortize decoding, and few enough to stay in cache.
SIMD_WIDTH = 64


# An instruction holds its opcode, the index of its first extra row, and a (value, adjoint) pair of
# locations for its result and for each of three operands.
INSTRUCTION_SIZE = 10
# In a plate, a value is a row, or ~slot for a scalar in memory. An adjoint is a row to add to,
# FIRST_WRITE + a row to overwrite, ~slot for a scalar, or NO_ADJOINT.
FIRST_WRITE = 1 << 30
NO_ADJOINT = -(1 << 31)


class Op(IntEnum):
    """Operations on the operands a, b and c."""

    MULTIPLY_ADD = 0  # c + a b
    MULTIPLY_SUBTRACT = 1  # c - a b
    MULTIPLY = 2
    ADD = 3
    SUBTRACT = 4
    RECIPROCAL = 5
    EXP = 6
    LOG = 7
    SQRT = 8
    MAXIMUM = 9
    SIN = 10  # NaN outside [-π/2, π/2]
    SOFTPLUS = 11
    LOG_INTERVAL = 12  # log(Φ(b) - Φ(a))
    CHEBYSHEV = 13  # Σ w_k U_k(a); b is the code offset of the slots of w, and c is their count


# These operations store their partial derivatives in extra rows during the forward pass.
EXTRA_ROWS = {Op.LOG_INTERVAL: 2}

# Arrays are stored as addresses, since the sampler passes the kernel a single pointer.
PLATE_DTYPE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "length",
            "n_rows",
            "code",
            "n_code",
            # Data, gathered values and variables occupy the first value rows and adjoint rows.
            "data",  # (block, column, lane) constants
            "n_data",
            "gathered",  # (block, column, lane) memory slots
            "n_gathered",
            "variables",  # the offset of each variable in the position
            "n_variables",
            "exports",  # (row, first memory slot) pairs, which occupy the next rows
            "n_exports",
            "feeds_later_plate",
            "total",  # the row that is summed into the log density, or -1
            "n_pinned",  # the number of rows above, which are never reused
        )
    ]
)

HEADER_DTYPE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "n_inputs",
            "n_memory",
            "memory",
            "memory_adjoint",
            "rows",
            "rows_adjoint",
            "code",
            "n_code",
            "total",
            "plates",
            "n_plates",
            # The `AffinePreconditioner`. The transpose of `matrix` is stored after it.
            "preconditioned",
            "n_preconditioned",
            "offset",
            "matrix",
            "scratch",
        )
    ]
)
