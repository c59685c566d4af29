"""A fitted cohort and subjects simulated from its fit, with their lives and scores."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...core.parallel import Seed, run_tasks, seeds
from ...core.tables import Floats, Integers
from ...exceptions import SizeError
from ..data.outcomes import Outcomes
from ..data.panel import Panel
from ..data.reading import read_panel
from ..likelihood.marginal import Likelihood, Plan
from ..predict.posterior import Posterior
from ..predict.simulation import simulate
from .at_risk import choose_times, end_after, share_alive
from .forecasts import expected_life

MAX_ROWS = 30_000_000  # simulated, unless the cohort itself has more
# The pool's own error widens the null. It is modest with three times the cohort, up to
# a size that time allows; and the regression on the scores needs subjects to spare.
_POOL_TO_COHORT, _AMPLE_POOL = 3, 20_000
_LEAST_POOL, _SUBJECTS_A_PARAMETER = 1000, 25
_TASK_SUBJECTS, _TASK_ROWS = 2000, 500_000
# Rough forecasts take their fewest draws. Their error is a fixed function of a
# subject's history, which the null cohorts share with the fitted one.
_ROUGH, _FINE = 0.1, 0.002
_SCORE_TOLERANCE = 1e-3  # of the variational bound: the scores are only regressors


class Lives(NamedTuple):
    """Remaining life, seen and expected, as (subjects, times)."""

    seen: Floats
    expected: Floats


class Pool:
    """The `n` fitted subjects, and after them the simulated ones.

    `basis` spans the estimated parameters, in units of about a standard error.

    Attributes
    ----------
    times : ndarray
    end : float
        The longest follow-up, at which all lives are cut.
    alive, scores : ndarray
        As (subjects, times), and as (subjects, parameters) along `basis`.
    seed : int
        For drawing cohorts.
    """

    def __init__(
        self,
        posterior: Posterior,
        basis: Floats,
        times: Floats | None,
        draws: int,
        rng: Seed,
        **workers: Any,
    ) -> None:
        panel, self.posterior, self._workers = posterior.panel, posterior, workers
        n = self.n = len(panel)
        size, task_size = _sizes(panel, basis.shape[1], draws)
        counts = [len(part) for part in _split(size, task_size)]
        self.seed, *task_seeds = seeds(rng, 1 + len(counts))
        simulated = run_tasks(
            partial(_simulate, posterior),
            list(zip(counts, task_seeds, strict=True)),
            description="Null subjects",
            **workers,
        )
        self._cohort = [panel.take(part) for part in _split(n, task_size)]
        self._panels = self._cohort + simulated
        known = _join([part.known for part in self._panels])
        if times is None:
            pooled = known.take(np.arange(n, n + size))
            times = choose_times(pooled, panel.layout.axis, n / size)
        self.times, self.end = times, float(known.duration.max())
        self.alive = share_alive(known, times[:, None]).T
        self.scores = np.empty((n + size, 0))
        if basis.size:
            self.scores = np.vstack(self._map(_scores, self._panels, "Scores")) @ basis
        self._lives: dict[tuple[bool, bool], Lives] = {}

    def lives(self, markers: bool, rough: bool) -> Lives:
        """Return all lives from rough forecasts, or the cohort's from fine ones."""
        if (markers, rough) not in self._lives:
            work = partial(
                _remaining_lives,
                times=self.times,
                end=self.end,
                markers=markers,
                tolerance=_ROUGH if rough else _FINE,
            )
            panels = self._panels if rough else self._cohort
            parts = zip(*self._map(work, panels, "Remaining life"), strict=True)
            self._lives[markers, rough] = Lives(*map(np.vstack, parts))
        return self._lives[markers, rough]

    def _map(self, function: Any, panels: list[Panel], description: str) -> list[Any]:
        posteriors = [replace(self.posterior, panel=panel) for panel in panels]
        return run_tasks(function, posteriors, description=description, **self._workers)


def _sizes(panel: Panel, parameters: int, draws: int) -> tuple[int, int]:
    """Return the subjects to simulate, and the most in one task."""
    n = len(panel)
    rows = max(len(panel.rows), panel.layout.axis.step * panel.known.duration.sum())
    ample = min(_POOL_TO_COHORT * n, _AMPLE_POOL, int(MAX_ROWS * n / rows))
    size = max(draws, _LEAST_POOL, _SUBJECTS_A_PARAMETER * parameters, n, ample)
    if size > n and size * rows / n > MAX_ROWS:
        raise SizeError(
            f"The null needs {size:,} simulated subjects of about {rows / n:,.0f} "
            f"rows each, and the limit is {MAX_ROWS:,} rows. Use fewer draws=, or "
            "longer steps of time."
        )
    return size, int(np.clip(_TASK_ROWS * n / rows, 1, _TASK_SUBJECTS))


def _remaining_lives(
    posterior: Posterior, times: Floats, end: float, markers: bool, tolerance: float
) -> Lives:
    """Return remaining life up to `end`, for the subjects at risk at each time."""
    known = posterior.panel.known
    alive = share_alive(known, times[:, None]).T
    who, when = np.nonzero(alive)
    censored = np.flatnonzero((known.cause < 0) & (known.duration < end))
    means = expected_life(
        posterior,
        np.append(who, censored),
        np.append(times[when], known.duration[censored]),
        end,
        markers,
        tolerance,
    )
    expected, unseen = np.zeros(alive.shape), np.zeros(len(alive))
    expected[who, when], unseen[censored] = means[: len(who)], means[len(who) :]
    return Lives((end_after(known, times[:, None]) + unseen).T - times, expected)


def _simulate(posterior: Posterior, task: tuple[int, int]) -> Panel:
    """Return simulated subjects, censored as the fitted cohort is."""
    layout, (count, seed) = posterior.spec.layout, task
    if np.any(posterior.panel.known.cause < 0):
        return read_panel(simulate(posterior, count, rng=seed), layout, outcomes=True)
    # Some lives might never end, and the table may have no column to say so.
    limit = min(2 * layout.follow_up[1], layout.axis.limit)
    frame = simulate(posterior, count, rng=seed, censor=limit)
    panel = read_panel(frame, layout, outcomes=True)
    known, cut = panel.known, panel.known.duration == limit
    lower, cause = np.where(cut, limit, known.lower), np.where(cut, -1, known.cause)
    return replace(panel, outcomes=replace(known, lower=lower, cause=cause))


def _scores(posterior: Posterior) -> Floats:
    likelihood = Likelihood(posterior.spec, posterior.panel)
    return likelihood.evaluate(
        posterior.params,
        Plan(likelihood.mesh(posterior.rule)),
        gradient=True,
        tolerance=_SCORE_TOLERANCE,
    ).scores


def _split(count: int, most: int) -> list[Integers]:
    return np.array_split(np.arange(count), -(-count // most))


def _join(parts: list[Outcomes]) -> Outcomes:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Outcomes(*map(np.concatenate, columns))
