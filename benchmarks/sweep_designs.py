"""The sweep's designs: which model is fitted to what kind of study.

A design is a function of its seed alone. Each trait has its own random stream, so a new
option leaves the other traits of every seed as they were. To add one, give `Design` a
field, draw it in `draw_design`, and act on it in `sweep_simulator`.

Only these are left out, since no number of subjects would identify them:

- With one visit a subject: a fixed time for that visit; a rate or an autocorrelation,
  which takes pairs of visits, so the thesis's models get two; and Brownian motion
  beside a random intercept and slope, whose covariance adds the same kind of variance.
- Regular visits that are fewer than a marker's variance parameters. Their few lags
  cannot separate the parameters, so such visits are irregular.
- In whole steps, regular visits that skip steps, which can hide the sign of ``ar``.
- A binary marker at fewer than three visits. It gets several trials.
- An association with a slope that the paths do not have.
"""

import zlib
from dataclasses import dataclass

import numpy as np

DESIGNS = 1000
SUBJECTS, VISITS, CENSORING = (20, 2000), (1, 200), (0.05, 0.95)
STEPS = (10, 200)  # of follow-up, in discrete time
STRENGTH_BANDS = ((0, 1), (1, 2), (2, 4), (4, 6))
# Of subjects times visits times markers, so that the sweep takes minutes.
MOST_MEASUREMENTS = 20_000

THESIS_MODELS = (
    "KilledRandomWalk",
    "KilledAR",
    "KilledIntegratedAR",
    "KilledAgingRate",
)
INITIALS = {"zero": 2, "stationary": 1, "estimated": 1}
# Each option's weight. A sum is written with "+".
MODELS = {"JointModel": 16} | dict.fromkeys(THESIS_MODELS, 1)
PROCESSES = {
    "intercept": 2,
    "slope": 1,
    "brownian": 1,
    "ou": 3,
    "integrated-ou": 1,
    "intercept+slope": 6,
    "intercept+brownian": 3,
    "intercept+ou": 1,
    "intercept+integrated-ou": 2,
    "intercept+slope+brownian": 1,
    "intercept+slope+ou": 1,
}
PROCESSES_FOR_ONE_VISIT = (
    "intercept",
    "slope",
    "brownian",
    "intercept+slope",
    "intercept+brownian",
)
ASSOCIATIONS = {
    "value": 10,
    "slope": 3,
    "cumulative": 2,
    "value+slope": 3,
    "value+cumulative": 1,
    "value+slope+cumulative": 1,
}
FAMILIES = {"gaussian": 7, "poisson": 1, "negative-binomial": 1, "binomial": 1}
BASELINES = {
    "weibull": 3,
    "gompertz": 3,
    "gompertz-makeham": 1,
    "piecewise": 2,
    "spline": 1,
}
MARKERS = {1: 7, 2: 2, 3: 1}

# Those of one marker. A slope's include its covariance with the intercept.
_VARIANCE_PARAMETERS = {
    "intercept": 1,
    "slope": 2,
    "brownian": 1,
    "ou": 2,
    "integrated-ou": 2,
}
_OVERSHOOT = 0.03  # of a range, past each end, so that the ends themselves are drawn


@dataclass(frozen=True)
class Design:
    """The traits of one study. The simulator draws the parameters' values.

    Attributes
    ----------
    visits : int
        Those planned for a subject who is followed throughout.
    censoring : float
        The share aimed at. With delayed entry it may be out of reach.
    strength : float
        The first cause's log hazard ratio for each SD of the linked signal, which is
        the sum of all the associations' terms. A second cause's is smaller.
    horizon : float
        The end of follow-up, in the design's unit of time.
    """

    seed: int
    model: str
    subjects: int
    visits: int
    regular: bool
    horizon: float
    censoring: float
    strength: float
    baseline: str
    entry: bool
    covariates: bool
    families: tuple[str, ...] = ("gaussian",)
    process: tuple[str, ...] = ()
    association: tuple[str, ...] = ()
    shared: bool = False
    causes: int = 1
    intervals: bool = False
    initial: str | None = None

    @property
    def is_discrete(self) -> bool:
        """Whether time runs in whole steps."""
        return self.model in THESIS_MODELS


def stream(seed: int, name: str) -> np.random.Generator:
    """Return a design's random numbers for one purpose."""
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


def log_uniform(rng: np.random.Generator, low: float, high: float, size=None):
    """Draw numbers whose logs are uniform."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def tagged(name: str, *tags: str | None) -> str:
    """Return a parameter's name, with its marker and cause where there are several."""
    shown = ", ".join(tag for tag in tags if tag)
    return f"{name}[{shown}]" if shown else name


def draw_design(seed: int) -> Design:
    """Return the design of a seed. Seeds take the bands of strength in turn."""
    model = _choose(seed, "model", MODELS)
    markers = 1 if model in THESIS_MODELS else _choose(seed, "markers", MARKERS)
    subjects, visits = _draw_size(seed, markers)
    band = STRENGTH_BANDS[seed % len(STRENGTH_BANDS)]
    if model in THESIS_MODELS:
        traits = _discrete_traits(seed, subjects, visits)
    else:
        traits = _continuous_traits(seed, markers, visits)
    return Design(
        seed=seed,
        model=model,
        subjects=subjects,
        censoring=_within(seed, "censoring", *CENSORING),
        strength=stream(seed, "strength").uniform(*band),
        baseline=_choose(seed, "baseline", BASELINES),
        entry=_chance(seed, "entry", 0.25),
        covariates=_chance(seed, "covariates", 0.4),
        **traits,
    )


def _discrete_traits(seed: int, subjects: int, visits: int) -> dict:
    visits = max(visits, 2)
    regular = visits >= STEPS[0] and _chance(seed, "regular", 0.7)
    fewest = max(visits, STEPS[0])
    most = max(fewest, min(STEPS[1], MOST_MEASUREMENTS // subjects))
    return {
        "visits": visits,
        "regular": regular,
        "horizon": visits if regular else _count(seed, "steps", fewest, most),
        "initial": _choose(seed, "initial", INITIALS),
    }


def _continuous_traits(seed: int, markers: int, visits: int) -> dict:
    processes = PROCESSES
    if visits == 1:
        processes = {name: PROCESSES[name] for name in PROCESSES_FOR_ONE_VISIT}
    process = tuple(_choose(seed, "process", processes).split("+"))
    has_slope = {"slope", "integrated-ou"} & {*process}
    is_rough = {"brownian", "ou"} & {*process}
    associations = {
        name: weight
        for name, weight in ASSOCIATIONS.items()
        if "slope" not in name or (has_slope and not is_rough)
    }
    variances = 1 + sum(_VARIANCE_PARAMETERS[name] for name in process)
    return {
        "visits": visits,
        "regular": visits >= variances and _chance(seed, "regular", 0.5),
        "horizon": float(log_uniform(stream(seed, "horizon"), 0.1, 10_000)),
        "families": tuple(
            _choose(seed, f"family {k}", FAMILIES) for k in range(markers)
        ),
        "process": process,
        "association": tuple(_choose(seed, "association", associations).split("+")),
        "shared": markers > 1 and _chance(seed, "shared", 0.35),
        "causes": 1 + _chance(seed, "causes", 0.2),
        "intervals": _chance(seed, "intervals", 0.12),
    }


def _draw_size(seed: int, markers: int) -> tuple[int, int]:
    """Return the subjects and the visits. If they are too many, either gives way."""
    subjects = _count(seed, "subjects", *SUBJECTS)
    visits = _count(seed, "visits", *VISITS)
    rows = MOST_MEASUREMENTS // markers
    if _chance(seed, "keep subjects", 0.5):
        return subjects, min(visits, rows // subjects)
    return min(subjects, rows // visits), visits


def _choose(seed: int, name: str, weights: dict):
    chances = np.array([*weights.values()]) / sum(weights.values())
    return [*weights][stream(seed, name).choice(len(weights), p=chances)]


def _chance(seed: int, name: str, chance: float) -> bool:
    return stream(seed, name).random() < chance


def _within(seed: int, name: str, low: float, high: float) -> float:
    share = stream(seed, name).uniform(-_OVERSHOOT, 1 + _OVERSHOOT)
    return float(np.clip(low + share * (high - low), low, high))


def _count(seed: int, name: str, low: int, high: int) -> int:
    return round(np.exp(_within(seed, name, np.log(low), np.log(high))))
