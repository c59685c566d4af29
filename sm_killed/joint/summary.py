"""The summary of a fitted joint model."""

from typing import TYPE_CHECKING

import numpy as np

from ..core.reporting import Report
from .parameters.specification import Specification

if TYPE_CHECKING:
    from .estimates import Estimates

_COVARIANCES = {
    "oim": "the observed information",
    "opg": "the outer product of the subjects' scores",
    "robust": "the sandwich of the subjects' scores",
    "cluster": "the bias-reduced (CR2) sandwich of the clusters' scores",
}


def summarize(results: "Estimates", alpha: float, title: str | None) -> Report:
    """Return the report."""
    spec, fit, facts = results._spec, results._fit, results._counts
    converged = {True: "yes", False: "NO", None: "not fitted"}[fit.converged]
    markers = [marker.name for marker in spec.layout.markers]
    report = Report(
        title or "Killed State-Space Model Results",
        [
            ("Model", type(results.model).__name__),
            ("Marker", markers[0]) if len(markers) == 1 else ("Markers", len(markers)),
            ("Baseline", spec.baseline.name),
            ("Covariance", results.cov_type),
            ("Converged", converged),
            ("Approximation error", f"{abs(fit.error):.4f}"),
        ],
        [
            ("Subjects", f"{results.n_subjects:,}"),
            ("Events", f"{facts['events']:,}"),
            ("Measurements", f"{facts['measurements']:,}"),
            ("Log-Likelihood", f"{results.llf:.3f}"),
            ("AIC", f"{results.aic:.3f}"),
            ("BIC", f"{results.bic:.3f}"),
        ],
    )
    # Zero is on the edge of a variance's range, and outside a level's.
    tested = np.array([p.kind in ("real", "correlation") for p in spec.parameters])
    pvalues = results.pvalues.where(tested)
    interval, freedom = results.conf_int(alpha), results.df_inference
    report.add_estimates(results.params, results.bse, pvalues, interval, alpha, freedom)

    errors = f"Standard errors come from {_COVARIANCES[results.cov_type]}"
    if facts["clusters"]:
        errors += f" ({facts['clusters']:,} clusters)"
    notes = [*_hazard(results), f"{errors}.", _approximation(results)]
    if facts["entrants"]:
        notes.append(
            f"{facts['entrants']:,} subjects count given survival to their entry."
        )
    if results.fixed_params:
        notes.append(
            f"Fixed, with no standard error: {', '.join(results.fixed_params)}."
        )
    if fit.boundary.any():
        notes.append(
            "On the boundary, with no standard error: "
            f"{', '.join(np.array(spec.names)[fit.boundary])}. The variance is zero, "
            "or its term is perfectly correlated with others; a simpler model fits as "
            "well."
        )
    if results.cov_type == "opg" and results.df_resid <= 0:
        notes.append(
            "There are too few subjects for standard errors from their scores."
        )
    report.add_notes(notes + [f"Warning: {message}" for _, message in results.cautions])
    return report


def _hazard(results: "Estimates") -> list[str]:
    spec, layout = results._spec, results._spec.layout
    terms = [_association(spec)]
    if layout.hazard is not None:
        terms += [f"hazard.{name} * {name}" for name in layout.hazard.names]
    constant = "makeham.constant + " * spec.baseline.name.endswith("makeham")
    formula = f"hazard(t) = {constant}{_baseline(spec)} * exp({' + '.join(terms)})"
    if layout.discrete:
        formula += "; a subject survives step t with probability exp(-hazard(t))"
    elif len(spec.causes) > 1:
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


def _baseline(spec: Specification) -> str:
    family = spec.baseline.family
    level = f"{family}.level" if spec.layout.discrete else f"exp({family}.log_level)"
    return {
        "gompertz": f"{level} * exp(gompertz.rate * t)",
        "weibull": f"{level} * weibull.shape * t**(weibull.shape - 1)",
        "piecewise": "exp(piecewise.log_level of t's piece)",
        "spline": "exp(cubic B-splines of t, weighted by spline.log_level)",
    }[family]


def _association(spec: Specification) -> str:
    """Write out the terms of the first cause, which the others repeat."""
    names = [spec.names[i] for i in spec.associations]
    if not names or spec.dynamics.overridden:
        return "association @ state(t)"
    if spec.layout.discrete:
        return " + ".join(f"{name} * {name.partition('.')[2]}(t)" for name in names)
    subjects = [
        f"true {spec.layout.markers[marker].name}" for _, marker in spec.dynamics.links
    ]
    terms = []
    for position, name in enumerate(names[: len(names) // len(spec.causes)]):
        kind = name.partition(".")[2].partition("[")[0]
        what = subjects[position] if subjects else "the shared process"
        tag = spec.marker_tag(spec.dynamics.links[position][1]) if subjects else None
        how = {"value": "", "slope": "slope of ", "cumulative": "integral of "}[kind]
        terms.append(
            f"association.{kind}{f'[{tag}]' if tag else ''} * {how}{what} at t"
        )
    return " + ".join(terms)


def _approximation(results: "Estimates") -> str:
    fit = results._fit
    if not fit.draws:
        bound = max(fit.monte_carlo_error, 1e-4)
        left = f"The Gaussian approximation's error is at most about {bound:.1g}"
    else:
        left = (
            f"The log-likelihood is corrected by {fit.draws:,} draws a subject, with a "
            f"Monte Carlo error of {fit.monte_carlo_error:.2g}"
        )
    if not results._spec.layout.discrete:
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
