"""What a fit reports: its summary, its warnings, and what its likelihood is of.

`counts` comes from `count_data`. It is saved with a fit, and outlasts the data.
"""

from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from ..core.baselines import Flexible
from ..core.inference.clusters import one_cluster_problem
from ..core.inference.wald import Wald
from ..core.reporting import Report, moments
from ..core.tables import Floats, Integers
from ..exceptions import ApproximationWarning, IdentificationWarning
from .data.families import Count
from .data.panel import Panel
from .fit.estimation import NOISE_LIMIT
from .fit.record import Fit
from .parameters.specification import Specification

_LEAST_ERROR = 1e-4  # of log-likelihood: the summary claims no more precision
_COVARIANCES = {
    "oim": "the observed information",
    "opg": "the outer product of the subjects' scores",
    "robust": "the sandwich of the subjects' scores",
    "cluster": "the bias-reduced (CR2) sandwich of the clusters' scores",
}
_ENTRY_ADVICE = (
    "With delayed entry, a random intercept or slope carried back to time 0 can "
    "explain the markers by who survived to entry, without limit. Count time from near "
    "the first entry, or use process='ou'."
)


def summarize(
    spec: Specification,
    fit: Fit,
    counts: dict[str, Any],
    wald: Wald,
    *,
    model: str,
    cov_type: str,
    aic: float,
    bic: float,
    alpha: float,
    title: str | None,
) -> Report:
    """Return the report. `model` is the name of the model's class."""
    converged = {True: "yes", False: "NO", None: "not fitted"}[fit.converged]
    markers = [marker.name for marker in spec.layout.markers]
    report = Report(
        title or "Killed State-Space Model Results",
        [
            ("Model", model),
            ("Marker", markers[0]) if len(markers) == 1 else ("Markers", len(markers)),
            ("Baseline", spec.baseline.name),
            ("Covariance", cov_type),
            ("Converged", converged),
            ("Approximation error", f"{abs(fit.error):.4f}"),
        ],
        [
            ("Subjects", f"{counts['subjects']:,}"),
            ("Events", f"{counts['events']:,}"),
            ("Measurements", f"{counts['measurements']:,}"),
            ("Log-Likelihood", f"{fit.llf:.3f}"),
            ("AIC", f"{aic:.3f}"),
            ("BIC", f"{bic:.3f}"),
        ],
    )
    # Zero is on the edge of a variance's range, and outside a level's.
    tested = np.isin(spec.kinds, ["real", "correlation"])
    pvalues, interval = wald.pvalues.where(tested), wald.conf_int(alpha)
    report.add_estimates(
        wald.params, wald.bse, pvalues, interval, alpha, wald.df_inference
    )

    errors = f"Standard errors come from {_COVARIANCES[cov_type]}"
    if counts["clusters"]:
        errors += f" ({counts['clusters']:,} clusters)"
    notes = [*_hazard(spec), f"{errors}.", _approximation(spec, fit)]
    if counts["entrants"]:
        notes.append(
            f"{counts['entrants']:,} subjects count given survival to their entry."
        )
    notes += _missing_errors(spec, fit, cov_type, counts["subjects"])
    notes += [f"Warning: {message}" for _, message in cautions(spec, fit, counts)]
    report.add_notes(notes)
    return report


def cautions(
    spec: Specification, fit: Fit, counts: dict[str, Any]
) -> list[tuple[type[Warning], str]]:
    """Return what went wrong in a fit, as warnings."""
    names = np.array(spec.names)
    found: list[tuple[type[Warning], str]] = []
    if fit.runaway is not None:
        found.append(
            (ConvergenceWarning, _no_maximum(spec, fit.runaway, counts["entrants"] > 0))
        )
    elif fit.converged is False:
        found.append((ConvergenceWarning, _not_converged(fit, counts["entrants"] > 0)))
    if fit.unidentified.any() and fit.runaway is None:
        message = (
            f"The data do not identify {', '.join(names[fit.unidentified])}, whose "
            "standard errors are NaN. Fix them with fit_constrained, or simplify."
        )
        found.append((IdentificationWarning, message))
    if fit.alone is not None and fit.alone.any():
        message = one_cluster_problem(names[fit.alone].tolist(), counts["groups"])
        found.append((IdentificationWarning, message))
    if not fit.accurate:
        message = (
            "The likelihood's error could not be brought within tolerance: "
            f"sampling leaves {fit.monte_carlo_error:.2g} and the hazard's "
            f"integral {fit.quadrature_error:.2g}. Raise draws=, or check the "
            "time's origin."
        )
        found.append((ApproximationWarning, message))
    if not fit.steady and fit.runaway is None:
        message = (
            f"Sampling noise still moves the estimates by over {NOISE_LIMIT} standard "
            "errors: the likelihood is nearly flat, as when a frailty's strength has "
            "no upper bound. Profile the association, or fix it."
        )
        found.append((ApproximationWarning, message))
    return found


def count_data(
    panel: Panel, rows: int, clusters: Integers | None, column: str | None
) -> dict[str, Any]:
    """Count what was fitted. `column` is the one that named the clusters, if any."""
    return {
        "rows": rows,
        "subjects": len(panel),
        "measurements": len(panel.obs_time),
        "events": int(np.sum(panel.known.cause >= 0)),
        "entrants": int(np.sum(panel.known.entry > 0)),
        "clusters": 0 if clusters is None else len(np.unique(clusters)),
        "groups": column,
    }


def describe_outcome(panel: Panel) -> Floats:
    """Return sums that tell what a panel's likelihood is of."""
    known, layout = panel.known, panel.layout
    has_density = np.array(
        [not isinstance(marker.law, Count) for marker in layout.markers]
    )
    is_density, died = has_density[panel.obs_marker], known.cause >= 0
    parts = [
        *(moments(panel.obs_value[kind]) for kind in (is_density, ~is_density)),
        *(moments(times) for times in (known.entry, known.duration)),
        *(moments(times[died]) for times in (known.lower, known.duration)),
        moments(np.bincount(known.cause[died])),
    ]
    return np.append(np.concatenate(parts), layout.axis.step)


def _no_maximum(
    spec: Specification, runaway: dict[str, Floats], has_entrants: bool
) -> str:
    """Say which parameters run off, and what to change."""
    which = np.flatnonzero(~np.isnan(runaway["limits"])).tolist()
    limits = [f"{limit:g}".replace("inf", "infinity") for limit in runaway["limits"]]
    ways = [f"{spec.names[i]} runs off toward {limits[i]}" for i in which]
    sentences = [
        f"No clear maximum was found: {', and '.join(ways)}.",
        "The estimates are where the search stopped.",
    ]

    def among(places: list[slice]) -> list[int]:
        return [i for i in which if any(p.start <= i < p.stop for p in places)]

    levels = among(spec.baselines) if isinstance(spec.baseline, Flexible) else []
    if levels:
        sentences.append("Use fewer knots, so that there are events between them all.")
    if covariates := among(spec.covariates):
        sentences.append(
            "A covariate separates the events from the rest: leave it out of hazard=, "
            "or merge its categories."
        )
    if others := [i for i in which if i not in levels + covariates]:
        held = {spec.names[i]: float(f"{runaway['values'][i]:.3g}") for i in others}
        sentences.append(
            f"Hold it, as in fit_constrained({held}), and try other values."
        )
    if has_entrants and {*which} & {*spec.associations}:
        sentences.append(_ENTRY_ADVICE)
    return " ".join(sentences)


def _not_converged(fit: Fit, has_entrants: bool) -> str:
    if np.isfinite(fit.gain):
        left = f"about {fit.gain:.2g} of log-likelihood is left to gain"
    else:
        left = "the point reached is not a maximum"
    message = (
        f"The fit did not converge: {left}. Raise maxiter=, or simplify the model."
    )
    return f"{message} {_ENTRY_ADVICE}" if has_entrants else message


def _missing_errors(
    spec: Specification, fit: Fit, cov_type: str, n_subjects: int
) -> list[str]:
    """Say why some parameters have no standard error, where that is no fault."""
    names, notes = np.array(spec.names), []
    if not fit.free.all():
        notes.append(f"Fixed, with no standard error: {', '.join(names[~fit.free])}.")
    if fit.runaway is not None and fit.unidentified.any():
        lacking = ", ".join(names[fit.unidentified])
        notes.append(f"Not identified, with no standard error: {lacking}.")
    if fit.boundary.any():
        notes.append(
            "On the boundary, with no standard error: "
            f"{', '.join(names[fit.boundary])}. A variance or rate is zero, or terms "
            "are perfectly correlated; a simpler model fits as well."
        )
    if cov_type == "opg" and n_subjects <= fit.free.sum():
        notes.append(
            "There are too few subjects for standard errors from their scores."
        )
    return notes


def _hazard(spec: Specification) -> list[str]:
    layout = spec.layout
    terms = list(spec.dynamics.hazard_terms) or ["association @ state(t)"]
    if layout.hazard is not None:
        terms += [f"hazard.{name} * {name}" for name in layout.hazard.names]
    formula = (
        f"hazard(t) = {spec.baseline_parameters.formula} * exp({' + '.join(terms)})"
    )
    formula += layout.axis.survival_note
    if len(spec.causes) > 1:
        formula += ", with each cause's own parameters"
    notes = [f"{formula}."]
    if spec.baseline.knots:
        notes.append(
            f"Knots: {', '.join(f'{knot:.4g}' for knot in spec.baseline.knots)}."
        )
    if layout.varying and spec.dynamics.links:
        notes.append(
            f"Held at their last value between visits: {', '.join(layout.varying)}."
        )
    return notes


def _approximation(spec: Specification, fit: Fit) -> str:
    if not fit.draws:
        bound = max(fit.monte_carlo_error, _LEAST_ERROR)
        left = f"The Gaussian approximation's error is at most about {bound:.1g}"
    else:
        left = (
            f"The log-likelihood is corrected by {fit.draws:,} draws a subject, with a "
            f"Monte Carlo error of {fit.monte_carlo_error:.2g}"
        )
    if spec.layout.axis.needs_quadrature:
        left += "; more nodes in the hazard's integral change it by "
        left += f"{fit.quadrature_error:.1g}"
    if fit.corrected:
        return (
            f"{left}. The first approximation would move an estimate by "
            f"{fit.shift:.2f} standard errors, so the corrected likelihood was "
            "maximized."
        )
    if fit.shift:
        return (
            f"{left}. No estimate is off by more than {fit.shift:.2f} standard errors."
        )
    return f"{left}."
