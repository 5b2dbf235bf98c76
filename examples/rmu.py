"""How reliable is a Stroop effect? RMU from trial-level data.

Run it with ``python examples/rmu.py``. It writes ``rmu_people.png`` in the current folder.
"""

import pyrelfac as prf

# 80 simulated people, 40 trials in each condition. They differ in speed, in their Stroop effect,
# and in how much their times vary from trial to trial. Effects are in log units.
model = """
    rt ~ condition + (condition | id)
    rel(rt) ~ 1 + (1 | id)
"""
values = {"intercept": 5.7, "slope": 0.2, "rt ~ sd(1|id)": 0.2, "rt ~ sd(condition|id)": 0.1}
simulation = prf.simulate(
    model,
    80,
    trials=80,
    covariates={"condition": ["congruent", "incongruent"]},
    family="shifted_lognormal",
    values=values | {"error_sd": 0.35, "rel_sd": 0.2, "shift": 250},
    random_seed=1,
)
fit = prf.fit(model, simulation.data, family="shifted_lognormal", random_seed=1)
print(fit.summary())

# RMU estimates this squared correlation without knowing the truth.
estimates, truth = (
    x["score"].xs("condition|id", level="effect") for x in (fit.scores(), simulation.truth)
)
print(f"\nRMU of the Stroop effect: {fit.rmu().loc['condition|id', 'estimate']:.2f}")
print(f"Squared correlation with the truth: {estimates.corr(truth) ** 2:.2f}\n")

in_milliseconds = fit.compute_effects("condition")
print(in_milliseconds, fit.plan_trials(in_milliseconds, target=0.8), sep="\n\n")

fit.plot_people().savefig("rmu_people.png")
