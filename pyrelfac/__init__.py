"""Person-specific reliability: the reliability-factor model and RMU.

Start with `fit`. Each public name is imported on first use, so importing the package is fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pyrelfac.common.errors import ConvergenceWarning, DataError, DataWarning, ModelSyntaxError

_MODULES = {
    "Fit": "api.factor_fit",
    "FitComparison": "api.comparison",
    "InvarianceComparison": "api.invariance",
    "MixedFit": "api.mixed_fit",
    "TwoLevelFit": "api.two_level_fit",
    "Model": "api.model",
    "Prior": "common.priors",
    "alpha": "analysis.alpha",
    "compare_fits": "api.comparison",
    "compare_invariance": "api.invariance",
    "fit": "api.model",
    "load": "api.model",
    "load_data": "datasets",
    "parse": "syntax",
    "plan": "api.planning",
    "rmu": "analysis.rmu",
    "simulate": "api.simulation",
}

__all__ = [
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "Fit",
    "FitComparison",
    "InvarianceComparison",
    "MixedFit",
    "Model",
    "ModelSyntaxError",
    "Prior",
    "TwoLevelFit",
    "alpha",
    "compare_fits",
    "compare_invariance",
    "fit",
    "load",
    "load_data",
    "parse",
    "plan",
    "rmu",
    "simulate",
]

if TYPE_CHECKING:
    from pyrelfac.analysis.alpha import alpha
    from pyrelfac.analysis.rmu import rmu
    from pyrelfac.api.comparison import FitComparison, compare_fits
    from pyrelfac.api.factor_fit import Fit
    from pyrelfac.api.invariance import InvarianceComparison, compare_invariance
    from pyrelfac.api.mixed_fit import MixedFit
    from pyrelfac.api.model import Model, fit, load
    from pyrelfac.api.planning import plan
    from pyrelfac.api.simulation import simulate
    from pyrelfac.api.two_level_fit import TwoLevelFit
    from pyrelfac.common.priors import Prior
    from pyrelfac.datasets import load_data
    from pyrelfac.syntax import parse

    __version__: str
else:
    # Hidden from type checkers, so that they still catch a misspelled name.
    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _MODULES:
            hint = " Use pyrelfac.fit(text, data)." if name in ("cfa", "sem", "lavaan") else ""
            raise AttributeError(f"module 'pyrelfac' has no attribute {name!r}.{hint}", name=name)
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
