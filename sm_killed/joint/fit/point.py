"""The likelihood at one point, and the metric that its scores give.

The outer product of the subjects' scores estimates the information for free, as in the
method of Berndt, Hall, Hall and Hausman (BHHH). All work is in that metric, so units,
shifts and nearly collinear terms do not slow or upset a search.

References
----------
Berndt, E., Hall, B., Hall, R. and Hausman, J. (1974). Estimation and inference in
nonlinear structural models. Annals of Economic and Social Measurement 3, 653-665.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from ...core.tables import Floats
from ..likelihood.marginal import Evaluation, Likelihood, Plan
from ..parameters.reparameterization import Reparameterization

_MAX_SCORE = 1e150  # its square must not overflow

# The estimates' noise in standard errors, over one subject's Monte Carlo error.
_NOISE_BY_ERROR = 10

# The BHHH metric need not be exact, so it takes about this many subjects at most.
_METRIC_SUBJECTS = 4000
# Ridges, as shares of the metric's diagonal. Under two subjects a coordinate cannot be
# trusted to span all directions; otherwise the ridge only keeps the factor regular.
_FEW_SUBJECTS_RIDGE, _LEAST_RIDGE = 0.1, 1e-18
# Where the scores are all near zero, a standard error is taken as this many sizes.
_WIDEST_ERROR = 2.0

Objective = Callable[[Floats], Evaluation]


def objective(likelihood: Likelihood, plan: Plan, tolerance: float) -> Objective:
    """Return the likelihood with its scores, for a run of nearby evaluations.

    `tolerance` is how closely the variational bound is fitted.
    """
    return partial(
        likelihood.evaluate,
        plan=plan,
        gradient=True,
        tolerance=tolerance,
        remember=True,
    )


@dataclass
class Point:
    """The likelihood at the unconstrained coordinates `x`."""

    transform: Reparameterization
    x: Floats
    params: Floats
    jacobian: Floats
    evaluation: Evaluation

    @classmethod
    def at(
        cls, function: Objective, transform: Reparameterization, params: Floats
    ) -> "Point":
        """Evaluate at some parameters."""
        return cls._evaluate(function, transform, transform.unconstrain(params))

    def under(self, function: Objective) -> "Point":
        """Evaluate another approximation of the likelihood here."""
        return self._evaluate(function, self.transform, self.x)

    def moved(self, function: Objective, step: Floats) -> "Point":
        """Evaluate a step away."""
        return self._evaluate(function, self.transform, self.x + step)

    @cached_property
    def value(self) -> float:
        """The log-likelihood; -inf if it or its gradient could not be computed."""
        has_gradient = np.all(np.abs(self.score) < _MAX_SCORE)
        return self.evaluation.total if has_gradient else -np.inf

    @property
    def noise(self) -> float:
        """Roughly how far sampling moves the gradient's root, in standard errors."""
        evaluation = self.evaluation
        return _NOISE_BY_ERROR * evaluation.error / np.sqrt(len(evaluation.loglike))

    @cached_property
    def score(self) -> Floats:
        """The gradient in the parameters."""
        with np.errstate(all="ignore"):
            return self.evaluation.scores.sum(axis=0)

    @cached_property
    def gradient(self) -> Floats:
        """The gradient in the coordinates."""
        return self.score @ self.jacobian

    @cached_property
    def sizes(self) -> Floats:
        """How far each coordinate sensibly moves in one step from here."""
        return self.transform.sizes_at(self.x)

    def relative_length(self, step: Floats) -> float:
        """Return the largest move of any coordinate, as a multiple of its size."""
        return float(np.abs(step / self.sizes).max(initial=0))

    def distance_to(self, other: "Point") -> float:
        """Return the way to another point, in standard errors."""
        if self.value == -np.inf:
            return np.inf
        return float(np.linalg.norm(np.linalg.solve(self.axes, other.x - self.x)))

    def shift_to(self, other: "Point") -> float:
        """Return how many standard errors the gradient of `other` moves any estimate.

        That is this point under another approximation.
        """
        if other.value == -np.inf:
            return 0.0
        moves = (other.gradient - self.gradient) @ self._moves_by_gradient
        return float(np.abs(moves).max(initial=0))

    def spread_to(self, other: "Point") -> float:
        """Return the size of `shift_to`, were it a sum of the subjects' own noises."""
        changes = (other.evaluation.scores - self.evaluation.scores) @ self.jacobian
        moves = np.linalg.norm(changes @ self._moves_by_gradient, axis=0)
        return float(np.nan_to_num(moves).max(initial=0))

    @cached_property
    def _moves_by_gradient(self) -> Floats:
        """The standard errors by which each free parameter follows the gradient."""
        basis = (self.jacobian @ self.axes)[self.transform.free]
        errors = np.maximum(np.linalg.norm(basis, axis=1), np.finfo(float).tiny)
        return self.axes @ basis.T / errors

    @cached_property
    def axes(self) -> Floats:
        """Directions about one standard error long, as columns.

        ``axes @ axes.T`` is the BHHH estimate of the coordinates' covariance.
        """
        scores = self.evaluation.scores
        n, k = len(scores), len(self.x)
        if not k:  # LAPACK takes no empty matrix
            return np.empty((0, 0))
        every = max(n // _METRIC_SUBJECTS, 1)
        scores = scores[::every] @ self.jacobian * np.sqrt(every)
        squares = np.einsum("ij,ij->j", scores, scores)
        ridge = squares * (_FEW_SUBJECTS_RIDGE if n < 2 * k else _LEAST_RIDGE)
        ridge += self.transform.curvature_of_squares(self.score)
        ridge += (1 / _WIDEST_ERROR / self.sizes) ** 2
        stacked = np.vstack([scores, np.diag(np.sqrt(np.where(ridge > 0, ridge, 1.0)))])
        upper = lapack.dgeqrf(stacked)[0][:k]
        return np.triu(lapack.dtrtri(upper)[0])

    @classmethod
    def _evaluate(
        cls, function: Objective, transform: Reparameterization, x: Floats
    ) -> "Point":
        params, jacobian = transform.constrain(x)
        return cls(transform, x, params, jacobian, function(params))
