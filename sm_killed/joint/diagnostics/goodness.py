"""Goodness of fit from expected remaining life (thesis, section 7.2).

Each statistic sums, over the subjects at risk at t, a residual of mean zero::

    population   life - E(t)
    subject      life - E_Z(t)
    average      E_Z(t) - E(t)

where a censored life is completed by its expectation. The null comes from one pool of
simulated subjects, from which cohorts are drawn. A fitted cohort has a total score of
zero, so the null cohorts are held to that too: those nearest to it are kept, and a
regression on the score removes the rest.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...core.parallel import Seed, run_tasks, seeds
from ...core.tables import Floats, Integers
from ...exceptions import SizeError
from ..data.outcomes import Outcomes
from ..data.panel import Panel
from ..data.reading import read_panel
from ..likelihood.marginal import Likelihood, Plan
from ..predict.posterior import Posterior
from ..predict.simulation import simulate
from .landmarks import expected_life
from .process import ProcessTest, choose_times, end_after, share_alive, time_index

KINDS = {
    "population": ("Population zeta test", "zeta"),
    "subject": ("Subject-specific zeta test", "zeta"),
    "average": ("Eta test", "eta"),
}
# Rough forecasts take their fewest draws. Their error is a fixed function of a
# subject's history, which the null cohorts share with the fitted one.
_ROUGH, _FINE = 0.1, 0.002
_RESIDUAL = 1  # its place among the terms
MAX_ROWS = 30_000_000  # simulated, unless the cohort itself has more
_CHUNK, _CHUNK_ROWS = 2000, 500_000  # subjects and rows in a task
_LARGEST_COHORT = 500  # past this size, a cohort's sums only scale
_FLOOR = 0.15  # the least SD, as a share of that with known parameters


class Lives(NamedTuple):
    """Remaining life, seen and expected, as (subjects, times)."""

    seen: Floats
    expected: Floats


class Pool:
    """A fitted cohort, and subjects simulated from its fit. The three tests share it.

    `basis` spans the estimated parameters, in units of about a standard error.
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
        panel, self.posterior, self.draws = posterior.panel, posterior, draws
        n = self.n = len(panel)
        rows = max(len(panel.rows), panel.layout.axis.step * panel.known.duration.sum())
        ample = min(3 * n, 20_000, int(MAX_ROWS * n / rows))
        size = max(draws, 1000, 25 * basis.shape[1], n, ample)
        if size > n and size * rows / n > MAX_ROWS:
            raise SizeError(
                f"The null needs {size:,} simulated subjects of about {rows / n:,.0f} "
                f"rows each, and the limit is {MAX_ROWS:,} rows. Use fewer draws=, or "
                "longer steps of time."
            )
        chunk = int(np.clip(_CHUNK_ROWS * n / rows, 1, _CHUNK))
        counts = [len(part) for part in _split(size, chunk)]
        self._seed, *others = seeds(rng, 1 + len(counts))
        simulated = run_tasks(
            partial(_simulate, posterior),
            list(zip(counts, others, strict=True)),
            description="Null subjects",
            **workers,
        )
        self._cohort = [panel.take(part) for part in _split(n, chunk)]
        self._panels = self._cohort + simulated
        self.known = _join([part.known for part in self._panels])
        self.end = float(self.known.duration.max())
        if times is None:
            pooled = self.known.take(np.arange(n, n + size))
            times = choose_times(pooled, panel.layout.axis, n / size)
        self.times, self._workers = times, workers
        self.alive = share_alive(self.known, times[:, None]).T
        self.scores = np.empty((n + size, 0))
        if basis.size:
            self.scores = np.vstack(self._map(_scores, self._panels, "Scores")) @ basis
        self._lives: dict[tuple[bool, bool], Lives] = {}

    def test(self, kind: str, alpha: float, standardize: bool) -> ProcessTest:
        """Return one of the tests."""
        n, layout = self.n, self.posterior.spec.layout
        terms = self._terms(kind, rough=True)
        observed, (null, spread) = terms[:n].sum(axis=0), self._null(terms)
        varies = spread > 1e-9 * self.end
        if not varies.any():
            raise ValueError(
                "The statistic cannot vary at these times: nobody is at risk, or the "
                "markers do not change the predictions. Check times=."
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            if standardize:
                center = null[:, _RESIDUAL].mean(axis=0)
                scale = np.maximum(null[:, _RESIDUAL].std(axis=0), _FLOOR * spread)
                path = (observed[_RESIDUAL] - center) / scale
                paths = (null[:, _RESIDUAL] - center) / scale
            else:  # the rough forecasts' error no longer cancels, and is taken out
                rough, observed = observed, self._terms(kind, rough=False).sum(axis=0)
                null[:, _RESIDUAL] += (observed - rough)[_RESIDUAL]
                path, paths = _studentize(observed), _studentize(null)
            at_risk, residual, *_, seen = observed
            columns = {
                "observed": seen / at_risk,
                "expected": (seen - residual) / at_risk,
            }
        name, symbol = KINDS[kind]
        index = time_index(self.times[varies], layout.time, layout.axis)
        return ProcessTest(
            name,
            f"Standardized {symbol}" if standardize else symbol.capitalize(),
            pd.Series(path[varies], index),
            pd.DataFrame(paths.T[varies], index),
            pd.DataFrame({"at_risk": at_risk.round().astype(int)} | columns)[
                varies
            ].set_axis(index),
            alpha,
            standardize,
        )

    def _terms(self, kind: str, rough: bool) -> Floats:
        """Return what the sums are made of, as (subjects, 5, times).

        The five are the count at risk; the residual; the value whose spread studentizes
        it, and its square; and the life that is compared with its expectation.
        """
        seen, expected = self._lives_given(kind != "population", rough)
        if kind == "average":
            seen, expected = expected, self._lives_given(False, rough).expected
        value = seen - expected if kind == "average" else seen
        terms = [np.ones_like(value), seen - expected, value, value**2, seen]
        return np.stack(terms, axis=1) * self.alive[: len(value), None]

    def _lives_given(self, markers: bool, rough: bool) -> Lives:
        """Return all lives from rough forecasts, or the cohort's from fine ones."""
        if (markers, rough) not in self._lives:
            work = partial(
                remaining_lives,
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

    def _null(self, terms: Floats) -> tuple[Floats, Floats]:
        """Return null cohorts' sums, and the residuals' SD with known parameters."""
        n, pool, scores = self.n, terms[self.n :].copy(), self.scores[self.n :]
        size, mean = len(pool), pool[:, _RESIDUAL].mean(axis=0)
        residual = pool[:, _RESIDUAL] - mean
        axes, lengths, turn = np.linalg.svd(scores - scores.mean(axis=0), False)
        # A variance on its boundary has no score to speak of.
        estimated = lengths**2 * n / size > 1e-3
        axes, whiten = axes[:, estimated], turn[estimated].T / lengths[estimated]
        slopes = axes.T @ residual
        pool[:, _RESIDUAL] = residual - axes @ slopes
        # The cohort's own total score is zero only up to the engine's approximations.
        total = self.scores[:n].sum(axis=0) - n * scores.mean(axis=0)
        center = n * mean + total @ whiten @ slopes

        # Cohorts are picked on the three directions of the score that matter most.
        weighed = slopes / np.maximum(np.linalg.norm(residual, axis=0), 1e-300)
        leading = axes @ np.linalg.svd(weighed, False)[0][:, :3]
        cohort, rng = min(n, _LARGEST_COHORT), np.random.default_rng(self._seed)
        blocks = [
            _draw_cohorts(leading, cohort, len(block), rng) @ pool.reshape(size, -1)
            for block in _split(self.draws)
        ]
        sums = np.vstack(blocks).reshape(self.draws, *pool.shape[1:]) * (n / cohort)
        # The pool's own error in the center and the slopes widens the null.
        widen = np.sqrt(cohort / n * (1 + (n + 2 * axes.shape[1]) / size))
        sums[:, _RESIDUAL] = center + widen * sums[:, _RESIDUAL]
        return sums, residual.std(axis=0) * np.sqrt(n)


def remaining_lives(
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
        *(end, markers, tolerance),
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
        posterior.params, Plan(posterior.rule), True, 1e-3
    ).scores


def _draw_cohorts(
    scores: Floats, size: int, count: int, rng: np.random.Generator
) -> csr_array:
    """Return cohorts by members: of several tries, those of the least total score.

    What the regression misses shrinks with the cohort's size, and so do the tries.
    """
    tries = count * int(np.clip(800 // size, 1, 30) if scores.size else 1)
    members = rng.integers(len(scores), size=(tries, size))
    distance = np.zeros(tries)
    for column in scores.T if tries > count else ():
        distance += column[members].sum(axis=1) ** 2
    members = members[np.sort(np.argsort(distance, kind="stable")[:count])]
    starts = size * np.arange(count + 1)
    return csr_array(
        (np.ones(members.size), members.ravel(), starts), (count, len(scores))
    )


def _studentize(sums: Floats) -> Floats:
    """Return (7.20), (7.21) or (7.24); zero where too few are left for a spread."""
    count, residual, value, square, _ = np.moveaxis(sums, -2, 0)
    squares = square - value**2 / count
    spread = np.sqrt(squares * count / (count - 1))
    return np.where((count > 1) & (squares > 1e-9 * square), residual / spread, 0.0)


def _split(count: int, most: int = _CHUNK) -> list[Integers]:
    return np.array_split(np.arange(count), -(-count // most))


def _join(parts: list[Outcomes]) -> Outcomes:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Outcomes(*map(np.concatenate, columns))
