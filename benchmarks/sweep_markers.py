"""The sweep's markers: their units, trends and noise, with no code from the package."""

import numpy as np
from scipy.special import expit
from sweep_designs import Design, log_uniform, stream, tagged

_FEWEST_BINARY_VISITS = 3


class Marker:
    """One marker's true parameters, and its measurements.

    Attributes
    ----------
    sd : float
        The rough spread of its true value about the trend, on the link's scale.
    columns : dict
        The columns of its exposure or its trials, by the keyword that names them.
    """

    def __init__(self, design: Design, index: int) -> None:
        rng = stream(design.seed, f"marker {index}")
        self.name, self.family = f"y{index + 1}", design.families[index]
        self.tag = self.name if len(design.families) > 1 else None
        self.formula = f"{self.name} ~ t" + " + arm" * design.covariates
        self.columns, self.noise = {}, {}
        if self.family == "gaussian":
            self.sd = log_uniform(rng, 0.01, 1000)
            level = rng.uniform(-10, 10) * self.sd
            self.noise["sigma2"] = (log_uniform(rng, 0.1, 1.5) * self.sd) ** 2
        elif self.family == "binomial":
            self.sd, level = rng.uniform(0.7, 2.5), rng.uniform(-1.5, 1.5)
            if design.visits < _FEWEST_BINARY_VISITS or rng.random() < 0.5:
                self.columns["trials"] = f"trials_{self.name}"
        else:
            self.sd, level = rng.uniform(0.3, 1.2), rng.uniform(-1, 3)
            if rng.random() < 0.5:
                self.columns["exposure"] = f"exposure_{self.name}"
            if self.family == "negative-binomial":
                self.noise["dispersion"] = log_uniform(rng, 0.1, 1)
        if "cumulative" in design.association:
            # The integral of a level far from zero would put all deaths at one time.
            level = rng.uniform(-1, 1) * self.sd
        self.trend = {
            "Intercept": level,
            "t": rng.uniform(-1, 1) * self.sd / design.horizon,
        }
        if design.covariates:
            self.trend["arm"] = rng.uniform(-0.5, 0.5) * self.sd

    @property
    def truth(self) -> dict[str, float]:
        """The parameters, by the package's names."""
        named = self.trend | self.noise
        return {tagged(name, self.tag): value for name, value in named.items()}

    def trend_at(self, t, arm, association: str = "value"):
        """Return the trend's value, slope or integral from time 0."""
        level = self.trend["Intercept"] + self.trend.get("arm", 0) * arm
        slope = self.trend["t"]
        if association == "slope":
            return slope
        if association == "cumulative":
            return level * t + slope * t**2 / 2
        return level + slope * t

    def measure(self, rng: np.random.Generator, true_value) -> dict:
        """Return the columns of its measurements."""
        n, columns = len(true_value), {}
        if self.family == "gaussian":
            return {self.name: rng.normal(true_value, np.sqrt(self.noise["sigma2"]))}
        if self.family == "binomial":
            trials = 1
            if "trials" in self.columns:
                trials = columns[self.columns["trials"]] = rng.integers(2, 21, n)
            return columns | {self.name: rng.binomial(trials, expit(true_value))}
        mean = np.exp(true_value)
        if "exposure" in self.columns:
            columns[self.columns["exposure"]] = log_uniform(rng, 0.5, 5, n)
            mean *= columns[self.columns["exposure"]]
        if dispersion := self.noise.get("dispersion"):
            mean *= rng.gamma(1 / dispersion, dispersion, n)
        return columns | {self.name: rng.poisson(mean)}
