"""A model's parameter vector, and its map to the kernel's coefficients."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core.baselines import Baseline
from ...core.tables import Floats, Integers
from ...exceptions import DataError, SizeError
from ..data.panel import Layout, Panel
from ..data.trends import trend_at
from ..likelihood.kernel.entry import evaluate_forms
from ..likelihood.kernel.records import LINK, MAX_STATES, Coefficients
from .structure import ContinuousStructure, Parameter, Structure

ASSOCIATION = "association."
_BOUNDS = {"variance": (0.0, np.inf), "positive": (0.0, np.inf), "correlation": (-1, 1)}


def tagged(name: str, *tags: Any) -> str:
    """Return a parameter's name with its marker and cause, where there are several."""
    shown = [str(tag) for tag in tags if tag is not None]
    return f"{name}[{', '.join(shown)}]" if shown else name


@dataclass
class Dynamics:
    """What a model class tells the engine about its structure.

    Attributes
    ----------
    signals : dict
        The loading and the marker, if any, of each signal that `aging` reports.
    forms : ndarray, (2, m, m), optional
        In continuous time, the function of the gap in each matrix entry.
    links : list of (kind, marker)
        The trends that enter the hazard.
    blocks : list of ndarray
        Covariance matrices, as arrays of their entries' parameter names.
    rough : bool
        Whether the log hazard's mean has a kink at each visit.
    overridden : bool
        Whether a subclass of `JointModel` has changed what the parameters mean.
    """

    parameters: Sequence[Parameter]
    structure: Callable[[Mapping[str, float]], Structure]
    signals: dict[str, tuple[Floats, int | None]]
    starts: Sequence[Mapping[str, float]] = ()
    sign_groups: Sequence[Sequence[str]] = ()
    forms: Integers | None = None
    links: list[tuple[str, int]] = field(default_factory=list)
    blocks: list[Any] = field(default_factory=list)
    rough: bool = False
    overridden: bool = False


class Specification:
    """The parameters in order: trends, structure, baselines, hazard covariates."""

    def __init__(self, layout: Layout, baseline: Baseline, dynamics: Dynamics) -> None:
        self.layout, self.baseline, self.dynamics = layout, baseline, dynamics
        self.parameters: list[Parameter] = []
        self.trends = [
            self._add(
                Parameter(tagged(term, self.marker_tag(k)), start, scale=np.inf)
                for term, start in zip(marker.trend.names, marker.start, strict=True)
            )
            for k, marker in enumerate(layout.markers)
        ]
        self.structural = self._add(dynamics.parameters)
        causes = layout.causes or [None]
        self.causes = causes if len(causes) > 1 else [None]
        self.baselines = [self._add(self._baseline(cause)) for cause in self.causes]
        self.makeham = self._add(
            Parameter(tagged("makeham.constant", c), 0.03 / layout.lifetime, "variance")
            for c in self.causes
            if baseline.name.endswith("makeham")
        )
        self.covariates = [
            self._add(
                Parameter(tagged(f"hazard.{term}", cause), scale=np.inf)
                for term in (layout.hazard.names if layout.hazard else ())
            )
            for cause in self.causes
        ]
        self.names = [parameter.name for parameter in self.parameters]
        self.index = {name: i for i, name in enumerate(self.names)}
        if repeats := [n for n, count in Counter(self.names).items() if count > 1]:
            raise DataError(
                f"Two parameters are named {repeats[0]!r}. Rename a column."
            )
        self.associations = [
            i for n, i in self.index.items() if n.startswith(ASSOCIATION)
        ]
        self.blocks = [np.vectorize(self.index.get)(block) for block in dynamics.blocks]
        self.bounds = np.array(
            [_BOUNDS.get(p.kind, (-np.inf, np.inf)) for p in self.parameters]
        )
        self.start = np.array([parameter.start for parameter in self.parameters], float)
        self._varied = self.names[self.structural]
        self._measure()

    def marker_tag(self, marker: int) -> str | None:
        """Return a marker's name, if the model has several."""
        markers = self.layout.markers
        return markers[marker].name if len(markers) > 1 else None

    def dispersion(self, marker: int) -> int:
        """Return the position of a negative binomial marker's dispersion."""
        return self.index[tagged("dispersion", self.marker_tag(marker))]

    def is_valid(self, params: Floats) -> bool:
        """Tell whether parameters lie in their ranges."""
        if not np.all((self.bounds[:, 0] <= params) & (params <= self.bounds[:, 1])):
            return False
        for block in self.blocks:
            scale = np.sqrt(params[np.diag(block)]) + 1e-150
            if np.linalg.eigvalsh(params[block] / scale / scale[:, None])[0] < -1e-10:
                return False
        return True

    def canonical(self, params: Floats, free: Any) -> Floats:
        """Flip the states of arbitrary sign, so that anchors are not negative."""
        params = params.copy()
        for group in self.dynamics.sign_groups:
            members = [self.index[name] for name in group]
            anchor = next((params[i] for i in members if params[i] != 0), 0.0)
            if anchor < 0 and all(free[i] or params[i] == 0 for i in members):
                params[members] = 0.0 - params[members]
        return params

    def coefficients(self, params: Floats, probing: bool = False) -> Coefficients:
        """Return the kernel's numbers. With `probing`, signals are added as rows."""
        return self._assemble(params, self._flatten(params[self.structural]), probing)

    def differentiate(self, params: Floats) -> tuple[Coefficients, Any]:
        """Return the kernel's numbers, and their derivatives in the parameters."""
        own = params[self.structural]
        flat = self._flatten(own)
        coefficients = self._assemble(params, flat, False)
        # A structure's entries are simple in each parameter, so differences are exact
        # or nearly so. Complex steps would fail silently in users' own structures.
        low, high = self.bounds[self.structural].T
        step = 1e-5 * np.maximum(np.abs(own), self._floors)
        down, up = np.maximum(own - step, low), np.minimum(own + step, high)
        moved = np.where(self._each, up, own), np.where(self._each, down, own)
        slopes = (self._flatten_all(moved[0]) - self._flatten_all(moved[1])).T
        slopes /= up - down
        slopes[self._rates] /= np.maximum(flat[self._rates, None], 1e-300)

        jacobian = self._linear.copy()
        end = self._rates.stop
        jacobian[:end, self.structural] = slopes[:end]
        at, weight = end + coefficients.trend.size, end
        for where in self.baselines:
            rows = slice(at, at := at + self.baseline.size)
            jacobian[rows, where] = self._baseline_coefficients(params[where])[1]
            for _, marker in self.dynamics.links:
                trend = self.trends[marker]
                rows = slice(at, at := at + trend.stop - trend.start)
                jacobian[rows, self.structural] = params[trend, None] * slopes[weight]
                np.fill_diagonal(jacobian[rows, trend], flat[weight])
                weight += 1
        entries, parameters = np.nonzero(jacobian)
        chain = np.empty(len(entries), LINK)
        chain["entry"], chain["parameter"] = entries, parameters
        chain["derivative"] = jacobian[entries, parameters]
        return coefficients, chain

    def node_design(
        self, panel: Panel, subjects: Integers, times: Floats, known: Any = None
    ) -> Floats:
        """Return the terms of the log hazard that depend on time."""
        design = self.baseline.design(times)
        trends = [
            trend_at(panel, marker, subjects, times, kind, known)
            for kind, marker in self.dynamics.links
        ]
        return np.ascontiguousarray(np.hstack([design, *trends]))

    def moves(self, c: Coefficients, gaps: Floats) -> tuple[Floats, Floats]:
        """Return the transition and the noise over each gap, as (gaps, m, m)."""
        gaps, position = np.unique(gaps, return_inverse=True)
        if not self.layout.discrete:
            forms = evaluate_forms(gaps, c.rates)[:, self.forms][position]
            return c.transition * forms[:, 0], c.state_cov * forms[:, 1]
        move = np.tile(np.eye(self.states), (len(gaps), 1, 1))
        noise, steps = np.zeros_like(move), gaps.astype(np.int64)
        double, spread = c.transition, c.state_cov
        while steps.any():  # by doubling
            odd = steps % 2 == 1
            move[odd] = double @ move[odd]
            noise[odd] = double @ noise[odd] @ double.T + spread
            double, spread = double @ double, double @ spread @ double.T + spread
            steps //= 2
        return move[position], noise[position]

    def _add(self, parameters: Any) -> slice:
        start = len(self.parameters)
        self.parameters.extend(parameters)
        return slice(start, len(self.parameters))

    def _baseline(self, cause: Any) -> list[Parameter]:
        family, rate = self.baseline.family, 1 / self.layout.lifetime

        def named(name: str, start: float, *rest: Any) -> Parameter:
            return Parameter(tagged(f"{family}.{name}", cause), start, *rest)

        if family in ("piecewise", "spline"):
            return [
                named(f"log_level.{i + 1}", np.log(rate), "real", np.inf)
                for i in range(self.baseline.size)
            ]
        # Where a marker's value enters the hazard, the level itself could underflow.
        level = (
            named("level", rate, "positive", np.inf)
            if self.layout.discrete
            else named("log_level", np.log(rate), "real", np.inf)
        )
        if family == "weibull":
            return [level, named("shape", 1.0, "positive")]
        return [level, named("rate", 0.0, "real", np.inf)]

    def _baseline_coefficients(self, values: Floats) -> tuple[Floats, Floats]:
        if not (
            self.layout.discrete and self.baseline.family in ("gompertz", "weibull")
        ):
            return self.baseline.coefficients(values)
        logged = np.array([np.log(values[0]), values[1]])
        coefficients, jacobian = self.baseline.coefficients(logged)
        jacobian[0, 0] /= values[0]
        return coefficients, jacobian

    def _structure(self, values: Any) -> Structure:
        return self.dynamics.structure(dict(zip(self._varied, values, strict=True)))

    def _parts(self, s: Structure) -> list[Any]:
        cov = self._zeros if s.initial_cov is None else s.initial_cov
        mean = self._zeros[0] if s.initial_mean is None else s.initial_mean
        parts = [
            s.transition,
            s.state_cov,
            cov,
            mean,
            s.design,
            s.association,
            s.obs_var,
        ]
        if isinstance(s, ContinuousStructure):
            parts += [s.rates, s.trend_association]
        return parts

    def _flatten(self, values: Floats) -> Floats:
        parts = self._parts(self._structure(values.tolist()))
        return np.concatenate(parts, axis=None, dtype=float)

    def _flatten_all(self, batch: Floats) -> Floats:
        parts = [p for v in batch.tolist() for p in self._parts(self._structure(v))]
        return np.concatenate(parts, axis=None, dtype=float).reshape(len(batch), -1)

    def _assemble(self, params: Floats, flat: Floats, probing: bool) -> Coefficients:
        m, markers, causes = self.states, len(self.trends), len(self.causes)
        matrices = flat[: 3 * m * m].reshape(3, m, m)
        at = 3 * m * m + m
        loading = flat[at : at + (markers + causes) * m].reshape(-1, m)
        if probing:
            signals = [row for row, _ in self.dynamics.signals.values()]
            loading = np.vstack([loading, *signals, loading])
        trend = np.zeros((markers, self._width))
        for row, where in zip(trend, self.trends, strict=True):
            row[: where.stop - where.start] = params[where]
        weights = iter(flat[self._rates.stop :])
        hazard = [
            np.concatenate(
                [self._baseline_coefficients(params[where])[0]]
                + [
                    next(weights) * params[self.trends[k]]
                    for _, k in self.dynamics.links
                ]
            )
            for where in self.baselines
        ]
        return Coefficients(
            matrices[0],
            matrices[1],
            matrices[2],
            flat[at - m : at],
            loading,
            flat[self._rates.start - markers : self._rates.start],
            flat[self._rates],
            trend,
            np.array(hazard),
            np.array([params[where] for where in self.covariates]),
        )

    def _measure(self) -> None:
        """Check the structure's shapes, and lay out the derivatives that are fixed."""
        structure = self._structure(self.start[self.structural].tolist())
        m = self.states = len(np.atleast_2d(structure.transition))
        if m > MAX_STATES or len(self.causes) > MAX_STATES:
            raise SizeError(
                f"The model has {m} states and {len(self.causes)} causes; the limit is "
                f"{MAX_STATES} of each. Use fewer markers, processes or causes."
            )
        self._zeros = np.zeros((m, m))
        markers, causes = len(self.trends), len(self.causes)
        shapes = {
            **dict.fromkeys(("transition", "state_cov", "initial_cov"), (m, m)),
            "initial_mean": (m,),
            "design": (markers, m),
            "association": (causes, m),
            "obs_var": (markers,),
        }
        for (name, shape), part in zip(
            shapes.items(), self._parts(structure), strict=False
        ):
            if np.squeeze(part).shape != tuple(size for size in shape if size > 1):
                raise ValueError(
                    f"With {m} states and {markers} markers, the structure's {name} "
                    f"needs the shape {shape}, not {np.shape(part)}."
                )
        at = sum(int(np.prod(shape)) for shape in shapes.values())
        self._rates = slice(at, at + len(getattr(structure, "rates", ())))
        forms = self.dynamics.forms
        self.forms = np.zeros((2, m, m), np.int64) if forms is None else forms
        self._width = max(where.stop - where.start for where in self.trends)
        own = self.parameters[self.structural]
        self._each = np.eye(len(own), dtype=bool)
        self._floors = np.array([p.size * (p.kind != "positive") for p in own])

        size = len(self.coefficients(self.start).flatten())
        self._linear = np.zeros((size, len(self.names)))
        for k, where in enumerate(self.trends):
            np.fill_diagonal(
                self._linear[self._rates.stop + k * self._width :, where], 1
            )
        for where in reversed(self.covariates):
            size -= where.stop - where.start
            np.fill_diagonal(self._linear[size:, where], 1)
