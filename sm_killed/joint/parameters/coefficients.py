"""The map from the parameters to the kernel's coefficients, and its derivatives.

Each marker is one of the kernel's predictors, and so is each cause after them. A
marker's offset is its trend. A cause's offset is its baseline and then the linked
trends, each times its association; its shift is the effect of the hazard covariates.

So each coefficient is a sum of products of two *sources*. Most are one source times 1::

    sources = [the matrices' entries, 1, the parameters, each baseline's coefficients]

Which sources those are, and which derivatives can be other than zero, is found once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core.tables import Floats, Integers
from ..data.ragged import gather
from ..kernel.records import DERIVATIVE, Coefficients
from .baseline import BaselineParameters
from .matrices import Matrices

_ONE = np.ones(1)


class Link(NamedTuple):
    """A trend that enters the hazard."""

    trend: slice  # where its parameters lie
    design: int  # which of the hazard's trend designs it multiplies


class CoefficientMap:
    """Computes the kernel's coefficients.

    Parameters
    ----------
    count : int
        The number of parameters. The other keywords say where they lie, as in
        `Specification`.

    Attributes
    ----------
    hazard_columns : int
        The width of a cause's offset.
    """

    def __init__(
        self,
        matrices: Matrices,
        baseline: BaselineParameters,
        *,
        count: int,
        trends: Sequence[slice],
        links: Sequence[Link],
        structural: slice,
        baselines: Sequence[slice],
        covariates: Sequence[slice],
    ) -> None:
        self._matrices, self._baseline = matrices, baseline
        self._structural, self._baselines = structural, baselines
        self._unit_slopes = np.ones(count)
        # Positions among the sources.
        self._one = matrices.size
        self._params = self._one + 1 + np.arange(count)
        shape = len(baselines), baseline.baseline.size
        self._of_baselines = self._params[-1] + 1 + np.arange(np.prod(shape))
        self._of_baselines = self._of_baselines.reshape(shape)
        widths = {link.design: len(self._params[link.trend]) for link in links}
        edges = np.cumsum([shape[1], *widths.values()])
        self.hazard_columns = int(edges[-1])
        self._shapes = self._own_sources(trends, covariates)
        self._find_products(links, edges)
        self._find_derivatives()

    def at(self, params: Floats) -> Coefficients:
        """Return the coefficients."""
        entries = self._matrices.at(params[self._structural])
        baselines = [self._baseline.coefficients(params[b])[0] for b in self._baselines]
        return self._multiply(np.concatenate([entries, _ONE, params, *baselines]))

    def with_derivatives(self, params: Floats) -> tuple[Coefficients, Any]:
        """Return the coefficients, and their nonzero derivatives as `DERIVATIVE`s."""
        entries, by_structure = self._matrices.with_slopes(params[self._structural])
        values, slopes = [entries, _ONE, params], [by_structure, self._unit_slopes]
        for where in self._baselines:
            coefficients, jacobian = self._baseline.coefficients(params[where])
            values.append(coefficients)
            slopes.append(jacobian.ravel())
        sources = np.concatenate(values)
        found = np.concatenate(slopes)[self._slopes] * sources[self._partners]
        if len(self._of_rates):  # the kernel differentiates by their logs
            found[self._of_rates] /= np.maximum(sources[self._rates], 1e-300)
        derivatives = self._blank.copy()
        derivatives["value"] = found
        return self._multiply(sources), derivatives.take(found.nonzero()[0])

    def _multiply(self, sources: Floats) -> Coefficients:
        products = sources[self._first] * sources[self._second]
        return self._shapes.unflatten(np.bincount(self._entry, products))

    def _own_sources(
        self, trends: Sequence[slice], covariates: Sequence[slice]
    ) -> Coefficients:
        """Return each coefficient's source, links apart. The source at 0 is zero."""
        at: Any = self._matrices.positions
        params, markers, causes = self._params, len(trends), len(covariates)
        rows = [*(params[where] for where in trends), *self._of_baselines]
        width = max(self.hazard_columns, *map(len, rows))
        offset: Any = np.zeros((len(rows), width), np.int64)
        for padded, row in zip(offset, rows, strict=True):
            padded[: len(row)] = row
        effects: Any = np.array([params[where] for where in covariates])
        return Coefficients(
            transition=at["transition"],
            state_cov=at["state_cov"],
            initial_cov=at["initial_cov"],
            initial_mean=at["initial_mean"],
            loading=np.vstack([at["design"], at["association"]])[:, None],
            scale=np.append(at["obs_var"], [0] * causes),
            rates=at["rates"],
            offset=offset,
            shift=np.vstack([0 * effects[:1]] * markers + [effects]),
        )

    def _find_products(self, links: Sequence[Link], edges: Integers) -> None:
        """List the products: the coefficient that each adds to, and its two sources."""
        own = self._shapes.flatten()
        entries = np.arange(len(own))
        hazards = self._shapes.unflatten(entries).offset[-len(self._baselines) :]
        products: list[Any] = [(entries, own, self._one)]
        weights = self._matrices.positions["trend_association"].T
        for link, weight in zip(links, weights, strict=True):
            columns = hazards[:, edges[link.design] : edges[link.design + 1]]
            products.append((columns, weight[:, None], self._params[link.trend]))
        self._entry, self._first, self._second = np.hstack(
            [np.reshape(np.broadcast_arrays(*each), (3, -1)) for each in products]
        )

    def _find_derivatives(self) -> None:
        """List the terms of the product rule: a source's slope times its partner."""
        source, parameter = self._sloped_sources()
        pairs = np.column_stack([self._first, self._second])
        edges = np.searchsorted(source, np.arange(source[-1] + 2))
        self._slopes, starts = gather(edges, pairs.ravel())
        places = np.repeat(np.arange(pairs.size), np.diff(starts))
        product, side = np.divmod(places, 2)
        entry, self._partners = self._entry[product], pairs[product, 1 - side]
        self._blank = np.zeros(len(entry), DERIVATIVE)
        self._blank["entry"], self._blank["parameter"] = entry, parameter[self._slopes]

        is_rate = np.zeros(self._entry.max() + 1, dtype=bool)
        self._shapes.unflatten(is_rate).rates[:] = True
        self._of_rates = np.flatnonzero(is_rate[entry])
        self._rates = self._first[product[self._of_rates]]

    def _sloped_sources(self) -> Integers:
        """Return the source and the parameter of each slope, in order of source."""
        everything = np.arange(len(self._params))
        entry, own = self._matrices.sloped
        parts = [(entry, everything[self._structural][own]), (self._params, everything)]
        for sources, where in zip(self._of_baselines, self._baselines, strict=True):
            mine = everything[where]
            parts.append((np.repeat(sources, len(mine)), np.tile(mine, len(sources))))
        return np.hstack(parts)
