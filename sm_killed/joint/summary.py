"""The summary of a fitted joint model."""

from typing import TYPE_CHECKING

import numpy as np

from ..core.reporting import Report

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
    if results._spec.layout.axis.needs_quadrature:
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
