"""Size limits of the model text, each far above practical use."""

MAX_CHARACTER_COUNT = 100_000
MAX_NESTING_DEPTH = 30
MAX_PARAMETER_COUNT = 10_000  # rows of the parameter table
MAX_TERM_COUNT = 500  # per formula, after expanding `*` and `:`
MAX_INTERACTION_ORDER = 8  # variables per interaction
MAX_TRANSFORM_LENGTH = 500  # characters; an interaction repeats a transform in many terms
MAX_BASIS_SIZE = 200  # m of a gp()
MAX_DEGREE = 10  # of poly() and bs()
MAX_SPLINE_DF = 50
