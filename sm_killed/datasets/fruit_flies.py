"""Simulated stand-ins for the 27 fruit flies of Pavlov (2010), which are not public."""

import numpy as np
import pandas as pd

from ..core import tables
from ..core.parallel import Seed
from ..joint import KilledAgingRate, KilledAR, KilledIntegratedAR, KilledRandomWalk

MODELS = {
    "I": KilledRandomWalk,
    "II": KilledAR,
    "III": KilledIntegratedAR,
    "IV": KilledAgingRate,
}

# The estimates in Table 6.2 of the thesis.
TABLE_6_2 = pd.DataFrame.from_dict(
    {
        "Intercept": [-3.27, -3.02, -3.01, -3.03],
        "day": [-0.0015, -0.0016, -0.0040, -0.0012],
        "ar": [0.52, 0.98, -0.21, 0.98],
        "loading.aging": [-0.14, -1.23, -0.25, -1.23],
        "loading.serial": [0.55, np.nan, np.nan, np.nan],
        "sigma2": [0.42, 0.60, 0.60, 0.60],
        "association.aging": [0.063, 0.40, 0.10, 0.0027],
        "gompertz.level": [0.0013, 0.0014, 0.0012, 0.0021],
        "gompertz.rate": [0.022, 0.020, 0.022, 0.016],
    },
    orient="index",
    columns=list(MODELS),
)


def simulate_fruit_flies(
    n: int = 27,
    model: str = "I",
    rng: Seed = None,
    *,
    params: dict[str, float] | None = None,
    censor: float | None = None,
) -> pd.DataFrame:
    """Simulate a cohort at the estimates of Table 6.2. These are not real flies.

    Parameters
    ----------
    n : int
        The number of flies.
    model : {"I", "II", "III", "IV"}
    params : dict, optional
        Parameters to change from the table's.
    censor : float or array_like, optional
        The last day of follow-up. It adds the column ``died``.

    Returns
    -------
    DataFrame
        ``fly``, ``day``, ``eating`` (the logit of the day's fraction of time spent
        eating) and ``lifespan``. ``attrs["simulated"]`` is True.
    """
    tables.choice("model", model, MODELS)
    # One fly that is seen daily, for the new ones to copy.
    template = pd.DataFrame(
        {"fly": 1, "day": np.arange(1, 201), "lifespan": 200, "died": 1}
    )
    template["eating"] = template["day"] % 2
    built = MODELS[model].from_formula(
        "eating ~ day",
        template,
        subject="fly",
        time="day",
        duration="lifespan",
        event=None if censor is None else "died",
    )
    values = TABLE_6_2[model].dropna().to_dict() | (params or {})
    return built.simulate(values, n, rng=rng, censor=censor)
