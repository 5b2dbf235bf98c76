"""Simulate questionnaire.csv: ``python -m pyrelfac.datasets.make_questionnaire`` writes it."""

from pathlib import Path

import numpy as np
import pandas as pd

PERSON_COUNT = 500
LOADINGS = {
    "anx": (1.3, 1.1, -1.0, 1.4, 1.2, 0.9),
    "soc": (1.2, 1.0, 1.3, -1.1, 0.9),
}
REL_LOADING = -0.4
THRESHOLDS = np.array([-1.7, -0.55, 0.55, 1.7])


def simulate_questionnaire() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Simulate the raw responses, and each person's true factor and reliability scores."""
    rng = np.random.default_rng(1)
    age = rng.integers(18, 76, PERSON_COUNT)
    second_language = rng.random(PERSON_COUNT) < 0.3
    anx, soc = rng.multivariate_normal(
        [0, 0], [[1, -0.35], [-0.35, 1]], PERSON_COUNT, method="cholesky"
    ).T
    true_scores = pd.DataFrame({"anx": anx, "soc": soc})
    true_scores["rel(anx)"] = 0.7 * anx - 1.0 * second_language + rng.normal(size=PERSON_COUNT)
    true_scores["rel(soc)"] = -0.6 * (age - age.mean()) / age.std() + rng.normal(size=PERSON_COUNT)
    true_scores["rel(anx)"] -= true_scores["rel(anx)"].mean()

    data = pd.DataFrame({"age": age, "language": np.where(second_language, "second", "first")})
    for scale, loadings in LOADINGS.items():
        error_sd = np.exp(REL_LOADING * true_scores[f"rel({scale})"])
        for item_number, loading in enumerate(loadings, start=1):
            latent_response = loading * true_scores[scale] + error_sd * rng.normal(
                size=PERSON_COUNT
            )
            responses = pd.Series(
                1 + np.digitize(latent_response, THRESHOLDS + rng.normal(0, 0.3)), dtype="Int64"
            )
            uniform_draws = rng.random(PERSON_COUNT)
            data[f"{scale}{item_number}"] = responses.mask(uniform_draws < 0.02).mask(
                uniform_draws > 0.997, -99
            )
    return data, true_scores


if __name__ == "__main__":
    simulate_questionnaire()[0].to_csv(Path(__file__).with_name("questionnaire.csv"), index=False)
