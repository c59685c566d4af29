"""Goodness of fit from expected remaining life (thesis, section 7.2).

Each statistic sums, over the subjects at risk at t, a residual of mean zero::

    population   life - E(t)        subject   life - E_Z(t)        average   E_Z(t) - E(t)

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

from ...parallel import Seed, run_tasks, seeds
from ...tables import Floats, Integers
from ..conditioning import Setting
from ..likelihood import Likelihood, Plan
from ..outcomes import Outcomes
from ..panel import Panel
from ..reading import read_panel
from ..simulation import simulate
from .landmarks import rough_life
from .process import ProcessTest, choose_times, end_after, share_alive, time_index

KINDS = {
    "population": ("Population zeta test", "zeta"),
    "subject": ("Subject-specific zeta test", "zeta"),
    "average": ("Eta test", "eta"),
}
_CHUNK = 2000  # subjects in a task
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
        setting: Setting,
        basis: Floats,
        times: Floats | None,
        draws: int,
        rng: Seed,
        **workers: Any,
    ) -> None:
        panel, self.setting, self.draws = setting.panel, setting, draws
        n = self.n = len(panel)
        size = max(draws, 1000, 25 * basis.shape[1], min(3 * n, max(n, 20_000)))
        counts = [len(part) for part in _split(size)]
        self._seed, *others = seeds(rng, 1 + len(counts))
        simulated = run_tasks(
            partial(_simulate, setting),
            list(zip(counts, others, strict=True)),
            description="Null subjects",
            **workers,
        )
        self._panels = [panel.take(part) for part in _split(n)] + simulated
        self.known = _join([part.known for part in self._panels])
        self.end = float(self.known.duration.max())
        if times is None:
            pooled = self.known.take(np.arange(n, n + size))
            times = choose_times(pooled, panel.layout.discrete, n / size)
        self.times, self._workers = times, workers
        self.alive = share_alive(self.known, times[:, None]).T
        self.scores = np.empty((n + size, 0))
        if basis.size:
            self.scores = np.vstack(self._map(_scores, "Scores")) @ basis
        self._lives: dict[bool, Lives] = {}

    def test(self, kind: str, alpha: float, standardize: bool) -> ProcessTest:
        """Return one of the tests."""
        n, layout = self.n, self.setting.spec.layout
        lives = self._lives_given(markers=kind != "population")
        if kind == "average":
            lives = Lives(lives.expected, self._lives_given(markers=False).expected)
        residual = lives.seen - lives.expected
        value = residual if kind == "average" else lives.seen
        # By subject and time: the count, the residual, and what gives the spread.
        terms = np.stack([np.ones_like(value), residual, value, value**2], axis=1)
        terms *= self.alive[:, None]
        observed, null, spread = terms[:n].sum(axis=0), *self._null(terms)

        varies = spread > 1e-9 * self.end
        if not varies.any():
            raise ValueError(
                "The statistic cannot vary at these times: nobody is at risk, or the "
                "markers do not change the predictions. Check times= and the association."
            )
        with np.errstate(divide="ignore", invalid="ignore"):
            at_risk, studentized = observed[0], _studentize(observed)
            seen, expected = (
                (self.alive * life)[:n].sum(axis=0) / at_risk for life in lives
            )
            center = null[:, 1].mean(axis=0)
            scale = np.maximum(null[:, 1].std(axis=0), _FLOOR * spread)
            path, paths = (observed[1] - center) / scale, (null[:, 1] - center) / scale
            if not standardize:
                path, paths = studentized, _studentize(null)
        name, symbol = KINDS[kind]
        index = time_index(self.times[varies], layout.time, layout.discrete)
        columns = {"at_risk": at_risk, "observed": seen, "expected": expected}
        table = pd.DataFrame(columns | {symbol: studentized})[varies].set_axis(index)
        return ProcessTest(
            name,
            f"Standardized {symbol}" if standardize else symbol.capitalize(),
            pd.Series(path[varies], index),
            pd.DataFrame(paths.T[varies], index),
            table,
            alpha,
            standardize,
        )

    def _map(self, function: Any, description: str) -> list[Any]:
        settings = [replace(self.setting, panel=panel) for panel in self._panels]
        return run_tasks(function, settings, description=description, **self._workers)

    def _lives_given(self, markers: bool) -> Lives:
        if markers not in self._lives:
            work = partial(
                remaining_lives, times=self.times, end=self.end, markers=markers
            )
            parts = zip(*self._map(work, "Remaining life"), strict=True)
            self._lives[markers] = Lives(*map(np.vstack, parts))
        return self._lives[markers]

    def _null(self, terms: Floats) -> tuple[Floats, Floats]:
        """Return null cohorts' sums, and the residuals' SD with known parameters."""
        n, pool, scores = self.n, terms[self.n :], self.scores[self.n :]
        size = len(pool)
        residual, centered = (
            pool[:, 1] - pool[:, 1].mean(axis=0),
            scores - scores.mean(0),
        )
        axes, lengths, turn = np.linalg.svd(centered, full_matrices=False)
        # A variance on its boundary has no score to speak of.
        estimated = lengths**2 * n / size > 1e-3
        axes, whiten = axes[:, estimated], turn[estimated].T / lengths[estimated]
        slopes = axes.T @ residual
        left = residual - axes @ slopes
        # The cohort's own total score is zero only up to the engine's approximations.
        total = self.scores[:n].sum(axis=0) - n * scores.mean(axis=0)
        center = n * pool[:, 1].mean(axis=0) + total @ whiten @ slopes

        weighed = slopes / np.maximum(np.linalg.norm(residual, axis=0), 1e-300)
        leading = axes @ np.linalg.svd(weighed, full_matrices=False)[0][:, :3]
        cohort, rng = min(n, _LARGEST_COHORT), np.random.default_rng(self._seed)
        features = np.concatenate([pool[:, :1], left[:, None], pool[:, 2:]], axis=1)
        sums = np.vstack(
            [
                _draw_cohorts(leading, cohort, len(block), rng)
                @ features.reshape(size, -1)
                for block in _split(self.draws)
            ]
        ).reshape(self.draws, *features.shape[1:])
        sums *= n / cohort
        # The pool's own error in the center and the slopes widens the null.
        widen = np.sqrt(cohort / n * (1 + (n + 2 * axes.shape[1]) / size))
        sums[:, 1] = center + widen * sums[:, 1]
        return sums, residual.std(axis=0) * np.sqrt(n)


def remaining_lives(
    setting: Setting, times: Floats, end: float, markers: bool
) -> Lives:
    """Return remaining life up to `end`, for the subjects at risk at each time."""
    known = setting.panel.known
    who, when = np.nonzero(share_alive(known, times[:, None]).T)
    censored = np.flatnonzero((known.cause < 0) & (known.duration < end))
    means = rough_life(
        setting,
        np.append(who, censored),
        np.append(times[when], known.duration[censored]),
        end,
        markers,
    )
    expected, unseen = (
        np.zeros((len(known.cause), len(times))),
        np.zeros(len(known.cause)),
    )
    expected[who, when], unseen[censored] = means[: len(who)], means[len(who) :]
    return Lives((end_after(known, times[:, None]) + unseen).T - times, expected)


def _simulate(setting: Setting, task: tuple[int, int]) -> Panel:
    """Return simulated subjects, censored as the fitted cohort is."""
    layout, (count, seed) = setting.spec.layout, task
    if np.any(setting.panel.known.cause < 0):
        return read_panel(simulate(setting, count, rng=seed), layout, outcomes=True)
    # Some lives might never end, and the table may have no column to say so.
    limit = 2 * layout.follow_up[1]
    frame = simulate(setting, count, rng=seed, censor=limit)
    panel = read_panel(frame, layout, outcomes=True)
    known, cut = panel.known, panel.known.duration == limit
    lower, cause = np.where(cut, limit, known.lower), np.where(cut, -1, known.cause)
    return replace(panel, outcomes=replace(known, lower=lower, cause=cause))


def _scores(setting: Setting) -> Floats:
    likelihood = Likelihood(setting.spec, setting.panel)
    return likelihood.evaluate(setting.params, Plan(setting.rule), True, 1e-3).scores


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
    count, residual, value, square = np.moveaxis(sums, -2, 0)
    squares = square - value**2 / count
    spread = np.sqrt(squares * count / (count - 1))
    return np.where((count > 1) & (squares > 1e-9 * square), residual / spread, 0.0)


def _split(count: int) -> list[Integers]:
    return np.array_split(np.arange(count), -(-count // _CHUNK))


def _join(parts: list[Outcomes]) -> Outcomes:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Outcomes(*map(np.concatenate, columns))
