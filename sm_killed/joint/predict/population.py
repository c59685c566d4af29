"""The population's survival, hazard and remaining life, modeled and observed."""

import numpy as np
import pandas as pd

from ...core.kaplan_meier import kaplan_meier
from ...core.tables import Floats, Integers
from ..data.outcomes import Outcomes
from ..data.time_axis import TimeAxis
from .aging import MAX_LOG_HAZARD
from .forecast import TOLERANCE, Forecast
from .lifespan import far_future, summarize_life
from .posterior import Posterior

_PATTERNS = 32  # of covariates, that stand for the cohort
_NODES = 32  # at least, in the hazard's integral from time 0
_PAIRS, _LEAST_PAIRS = 4096, 64  # of importance draws: in all, and for each pattern


def describe(
    posterior: Posterior, times: Floats, restrict: float | None, life: bool = True
) -> pd.DataFrame:
    """Return the model's curves and the cohort's, at sorted times.

    Without `life`, the model's remaining life, which is the slow part, is left out.
    """
    spec, panel = posterior.spec, posterior.panel
    axis = spec.layout.axis
    chosen, shares = _patterns(posterior)
    who, at = np.repeat(chosen, len(times)), np.tile(times, len(chosen))
    first = np.full(len(at), spec.layout.follow_up[0])
    from_birth = _log_survival(posterior, who, at, len(chosen))
    survival = np.exp(from_birth - _log_survival(posterior, who, first, len(chosen)))
    if axis.step:  # minus the log of the chance of surviving the step
        rates = _hazard_of_step(posterior, who, at, from_birth, len(chosen))
        hazard = np.log(_average(np.exp(rates), shares, survival))
    else:
        hazard = _average(_hazard_at(posterior, who, at), shares, survival)
    model = {"survival": _average(survival, shares, np.ones(len(at))), "hazard": hazard}
    if life:
        tolerance = TOLERANCE * min(len(chosen) ** 0.5, 6)  # errors average out
        forecast = Forecast(posterior, who, at, False, tolerance)
        means, _ = summarize_life([forecast], np.empty(0), restrict)
        model["remaining_life"] = _average(means, shares, survival)
    return pd.DataFrame(model | _empirical(panel.known, times, axis, restrict))


def plateau(posterior: Posterior) -> float:
    """Return the limit of the population's hazard."""
    if len(posterior.spec.causes) > 1:
        raise ValueError("The mortality plateau is defined for one cause of death.")
    who, _ = _patterns(posterior)
    times, drift, var = far_future(Forecast(posterior, who, np.zeros(len(who)), False))
    rise = np.diff(drift[..., 0], axis=1) / np.diff(times)
    spread = np.diff(var[..., 0], axis=1) / np.diff(times)
    linear = np.isclose(spread[:, 0], spread[:, 1], rtol=0.05, atol=0) & (
        spread[:, 1] > 0
    )
    steady = var[:, 2, 0] <= 1.01 * var[:, 1, 0]
    if np.any(steady & (np.abs(drift[:, 2] - drift[:, 1])[:, 0] < 1e-9)):
        raise ValueError(
            "The baseline is level at great ages, so Lemma 5 does not apply. Read the "
            "plateau from population() at a late time."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        limits = np.where(linear, rise[:, 1] ** 2 / (2 * spread[:, 1]), 0.0)
    limits = np.where(rise[:, 1] > 0, np.where(steady, np.inf, limits), 0.0)
    return float(limits.min() + posterior.makeham.sum())


def _patterns(posterior: Posterior) -> tuple[Integers, Floats]:
    """Return subjects that stand for the cohort's covariates, and their shares."""
    everyone = np.arange(len(posterior.panel))
    middle = np.full(len(everyone), np.ceil(posterior.spec.layout.lifetime))
    risk = posterior.log_hazard(everyone, middle).sum(axis=1).round(10)
    _, first, counts = np.unique(risk, return_index=True, return_counts=True)
    if len(first) <= _PATTERNS:
        return first, counts / len(everyone)
    # The subject nearest the mean risk of each of some equal strata.
    strata = np.array_split(np.argsort(risk, kind="stable"), _PATTERNS)
    chosen = [s[np.abs(risk[s] - risk[s].mean()).argmin()] for s in strata]
    return np.array(chosen), np.array([len(s) for s in strata]) / len(everyone)


def _log_survival(
    posterior: Posterior, who: Integers, at: Floats, patterns: int
) -> Floats:
    rule = posterior.rule_of(max(posterior.nodes, _NODES))
    unmeasured = posterior.panel.obs_start[who]
    histories = posterior.builder.histories(rule, who, at, obs_stop=unmeasured)
    histories.records["seed"] = who
    pairs = 2 ** int(np.log2(max(_PAIRS // patterns, _LEAST_PAIRS)))
    out = histories.integrate(posterior.coefficients, pairs=pairs, least_weight_sd=0.01)
    return np.minimum(out.integrals["estimate"], 0) - posterior.makeham.sum() * at


def _hazard_of_step(
    posterior: Posterior, who: Integers, at: Floats, log_survival: Floats, patterns: int
) -> Floats:
    """Return the hazard of the step that ends at each time; at 0, of the first step."""
    step = np.maximum(at, 1)
    after = log_survival if at.all() else _log_survival(posterior, who, step, patterns)
    return _log_survival(posterior, who, step - 1, patterns) - after


def _hazard_at(posterior: Posterior, who: Integers, at: Floats) -> Floats:
    """Return the survivors' mean hazard of all causes, in continuous time."""
    moments = posterior.filtered(who, at, at, posterior.panel.obs_start[who]).hazards
    return (np.exp(moments.log_exp.clip(max=MAX_LOG_HAZARD)) + posterior.makeham).sum(
        axis=1
    )


def _average(values: Floats, shares: Floats, survival: Floats) -> Floats:
    """Average over the patterns, among those still alive."""
    weights = shares[:, None] * np.maximum(survival, 1e-300).reshape(len(shares), -1)
    return (weights * values.reshape(weights.shape)).sum(axis=0) / weights.sum(axis=0)


def _empirical(
    known: Outcomes, times: Floats, axis: TimeAxis, restrict: float | None
) -> dict[str, Floats]:
    ends = (known.lower + known.duration) / 2  # an interval counts as its middle
    curve = kaplan_meier(ends, known.cause >= 0, entry=known.entry)
    knots, steps = np.append(0.0, curve.times), np.append(1.0, curve.survival)
    last = np.inf if steps[-1] == 0 else known.duration.max()
    areas = np.append(0.0, np.cumsum(steps[:-1] * np.diff(knots)))

    def survival(t: Floats) -> Floats:
        return np.where(
            t <= last, steps[np.searchsorted(knots, t, "right") - 1], np.nan
        )

    def area(t: Floats) -> Floats:
        i = np.searchsorted(knots, t, "right") - 1
        return np.where(t <= last, areas[i] + steps[i] * (t - knots[i]), np.nan)

    first, end = known.entry.min(), known.duration.max()
    half = max((end - first) / 20, axis.step / 2)  # of the window for the hazard
    low = axis.round_down(np.maximum(times - half - axis.step / 2, first))
    high = axis.round_down(np.minimum(times + half, end))
    stop = (
        times + restrict if restrict else np.full(len(times), np.nextafter(end, np.inf))
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        hazard = (survival(low) - survival(high)) / (area(high) - area(low))
        hazard = axis.hazard_of(hazard)
        return {
            "empirical_survival": survival(times),
            "empirical_hazard": np.where(times <= end, hazard, np.nan),
            "empirical_remaining_life": (area(stop) - area(times)) / survival(times),
        }
