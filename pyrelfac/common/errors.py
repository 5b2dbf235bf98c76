"""Public exception and warning classes."""


class ModelSyntaxError(ValueError):
    """The model text is invalid, or specifies an unsupported model."""


class DataError(ValueError):
    """The data are invalid for the model, or ambiguous."""


class ConvergenceWarning(UserWarning):
    """The draws failed a convergence diagnostic, and may not represent the posterior."""


class DataWarning(UserWarning):
    """Some of the data were dropped or modified."""
