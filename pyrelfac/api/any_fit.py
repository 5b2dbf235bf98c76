"""The static type of a fit, since a type checker can't tell its class from the model text."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from pyrelfac.api.mixed_fit import MixedFit
    from pyrelfac.api.two_level_fit import Level, TwoLevelFit

    class AnyFit(TwoLevelFit, MixedFit):  # type: ignore[misc]
        """Has the methods of `Fit`, `TwoLevelFit` and `MixedFit`, and is assignable to each."""

        def scores(
            self, newdata: Any = None, *, level: Level = "within", prob: float = 0.95
        ) -> pd.DataFrame:
            """See `Fit.scores`. Only `TwoLevelFit` takes `level`, and only `MixedFit` `prob`."""
            raise NotImplementedError
