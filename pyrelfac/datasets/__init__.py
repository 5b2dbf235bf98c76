"""Example datasets. README.md in this directory lists their sources."""

from importlib.resources import files

import pandas as pd

from pyrelfac.common.arguments import validate_choice

DATASET_NAMES = ("holzinger_swineford", "political_democracy", "questionnaire", "schools", "wavy")


def load_data(name: str) -> pd.DataFrame:
    """Load a bundled dataset as a new DataFrame.

    Parameters
    ----------
    name : str
        ``"holzinger_swineford"``
            Holzinger & Swineford (1939): 301 children's test scores ``x1`` to ``x9``, with
            ``id``, ``age`` in years, ``sex``, ``school`` and ``grade`` (one missing value).
        ``"political_democracy"``
            Bollen (1989): 75 countries' democracy in 1960 (``y1`` to ``y4``) and 1965 (``y5`` to
            ``y8``), and industrialization in 1960 (``x1`` to ``x3``).
        ``"questionnaire"``
            Simulated raw five-point responses of 500 people: ``anx1`` to ``anx6`` (``anx3``
            reverse-keyed) and ``soc1`` to ``soc5`` (``soc4`` reverse-keyed), with ``age`` and
            ``language``. Some responses are missing, and -99 is the code for a declined item.
        ``"schools"``
            Simulated: 4 to 16 pupils in each of 150 ``school``s, with the continuous items ``y1``
            to ``y5`` and the school-level predictor ``w``.
        ``"wavy"``
            Simulated: 300 people and items ``x1`` to ``x8``, whose reliability is a non-monotonic
            function of the trait.

    Returns
    -------
    pandas.DataFrame
    """
    validate_choice("name", name, DATASET_NAMES)
    with files(__name__).joinpath(f"{name}.csv").open("rb") as file:
        data = pd.read_csv(file)
    if name == "holzinger_swineford":
        data.insert(2, "age", data.pop("ageyr") + data.pop("agemo") / 12)
        data["sex"] = data["sex"].map({1: "male", 2: "female"})
    return data
