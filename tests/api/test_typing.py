"""A type checker accepts each fit's methods on the result of `fit`, and still finds mistakes."""

import re
import subprocess
import sys
from pathlib import Path

import pyrelfac as prf

PROGRAM = """\
import pyrelfac as prf

fit = prf.fit("", {})
fit.omega(by="cluster", level="between")
fit.scores(level="between")
fit.scores(prob=0.9)
fit.compute_effects("word").scores
fit.model.add_terms(fit.suggest_modifications()).fit().plot_item_curves()
prf.load("fit.nc").plan_trials(target=0.9)
prf.compare_fits({"a": fit, "b": fit}).export_tables("tables.md")
factor: prf.Fit = fit
mixed: prf.MixedFit = fit
two_level: prf.TwoLevelFit = fit
fit.omgea()  # error: attr-defined
fit.omega(kind="alpha")  # error: arg-type
fit.plan_trials(targets=0.9)  # error: call-arg
"""


def test_mypy_accepts_every_method_and_rejects_mistakes(tmp_path):
    classes = (prf.Fit, prf.TwoLevelFit, prf.MixedFit)
    names = sorted({name for x in classes for name in dir(x) if not name.startswith("_")})
    program = PROGRAM + "".join(f"fit.{name}\n" for name in names)
    (tmp_path / "program.py").write_text(program)
    # Skipping the dependencies' types makes it several times faster.
    options = ["--no-site-packages", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *options, tmp_path / "program.py"],
        cwd=Path(prf.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    actual = re.findall(r"program\.py:(\d+): error: .*\[([\w-]+)\]", result.stdout)
    lines = enumerate(program.splitlines(), 1)
    expected = [(str(k), x.split("# error: ")[1]) for k, x in lines if "# error" in x]
    assert actual == expected, result.stdout + result.stderr
