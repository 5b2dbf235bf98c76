"""Validate the option names of public calls, and translate those of other packages."""

from collections.abc import Collection, Iterable

from pyrelfac.common.messages import format_list, suggest_name

GROUP_OPTIONS = ("group", "group_equal", "group_partial", "group_label", "cluster")
MODEL_OPTIONS = (
    *("ordered", "censored", "reverse", "missing", "errors", "response_style"),
    *GROUP_OPTIONS,
    *("std_lv", "orthogonal", "family", "priors"),
)
FIT_OPTIONS = ("draws", "tune", "chains", "cores", "target_accept", "random_seed", "progressbar")


# Options of lavaan, blavaan, Stan and PyMC, with dots and case ignored.
_OPTION_HINTS = {
    "sampling_weights sampling_weights_normalization weights sample_weight": (
        "Sampling weights are not supported: each row counts once. Put the variables that the "
        "weights came from in the model, as in f ~ age and rel(f) ~ age."
    ),
    "estimator se test information bootstrap likelihood optim_method": (
        "Estimation is always Bayesian, with posterior intervals. For what WLSMV is used for, "
        "pass ordered=True; every observed response is used, as with FIML."
    ),
    "sample_cov sample_mean sample_nobs": "Pass the raw responses, with a row for each person.",
    "orthogonal_x orthogonal_y": "Pass orthogonal=True, or fix a covariance at 0: f ~~ 0*g.",
    "meanstructure int_ov_free int_lv_free": "Items' intercepts are always estimated.",
    "std_ov standardized standardize": "fit.parameters() always has the column std_all.",
    "fixed_x conditional_x": "The model always conditions on the covariates.",
    "parameterization link": "Ordered items take a probit link, in the theta parameterization.",
    "auto_fix_first effect_coding": "Set a factor's scale with std_lv=, or a marker such as 1*x1.",
    "constraints": "Write equal loadings with one label, as in f =~ a*x1 + a*x2.",
    "rotation": "There is no exploratory factor analysis. Write out each factor's items.",
    "start init initvals inits": "Initial values are always estimated from the data.",
    "nuts_sampler inference_method step target": (
        "There is no choice of sampler. For another, pass Model.pymc to pymc.sample."
    ),
    "model syntax formula": "Pass the model text first, as in pyrelfac.fit(text, data).",
    "seed random_state": "Write random_seed=.",
    "iter sample samples": "Write draws=, the number kept from each chain.",
    "warmup burnin adapt": "Write tune=.",
    "n_chains nchains": "Write chains=.",
    "adapt_delta control": "Write target_accept=.",
    "dp prior": "Write priors=, with a dict of pyrelfac.Prior.",
    "verbose refresh": "Write progressbar=.",
}


def validate_option_names(names: Iterable[str], known: Collection[str], caller: str) -> None:
    """Raise a TypeError for the first name that `caller` doesn't accept."""
    for name in (name for name in names if name not in known):
        raise TypeError(f"{caller} has no option {name}=. {_get_option_hint(name, known)}")


def _get_option_hint(name: str, known: Collection[str]) -> str:
    if name in MODEL_OPTIONS:
        return "Pass it to Model()."
    if name in FIT_OPTIONS:
        return "Pass it to the model's .fit()."
    if (spelling := name.replace(".", "_")) in known:
        return f"Write {spelling}=."
    for names, hint in _OPTION_HINTS.items():
        if name.lower().replace(".", "_") in names.split():
            return hint
    return suggest_name(name, known).strip() or f"Its options are {format_list(known, 20)}."
