"""Histories in a table of sites, and the kernel's run over them."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from ...core.parallel import thread_count
from ...core.tables import Floats
from ..kernel.entry import integrate
from ..kernel.factors import GAUSSIAN, PROBE
from ..kernel.records import (
    DERIVATIVE,
    INTEGRAL,
    Coefficients,
    Job,
    Output,
    SiteTable,
)
from ..kernel.sampling import MAX_LANES

# Less effort than this, in sites, is not worth starting threads for. A block of the
# most takes a fraction of a second, so that Ctrl-C is felt.
_LEAST_EFFORT, _MOST_EFFORT = 3000, 200_000
_NO_NORMALS = np.empty(0)
_NO_JACOBIAN = np.empty(0, DERIVATIVE)
_NO_MEMORY = np.empty((0, 2))


@dataclass
class Histories:
    """Some histories, and the table of their sites.

    Attributes
    ----------
    records : ndarray
        A `HISTORY` for each.
    """

    records: Any
    table: SiteTable

    def __len__(self) -> int:
        return len(self.records)

    def blank_memory(self) -> Floats:
        """Return room for the pseudo-observations, so that a later run starts there."""
        factors = np.zeros(len(self), np.int64)
        for section, sites in enumerate(self.table.sections):
            first, stop = self.table.stretches[:, section].T
            is_approximated = (sites.kind != GAUSSIAN) & (sites.kind != PROBE)
            if len(is_approximated) > 1:
                first, stop = np.searchsorted(
                    np.flatnonzero(is_approximated), [first, stop]
                )
            factors += (stop - first) * sites.copies * is_approximated.any()
        self.records["memory"] = np.cumsum(factors) - factors
        return np.full((factors.sum() + 1, 2), -1.0)

    def integrate(
        self,
        coefficients: Coefficients,
        *,
        jacobian: Any = None,
        parameters: int = 0,
        tolerance: float = 1e-6,
        pairs: int = 0,
        plain: bool = False,
        least_weight_sd: float = 0.0,
        seed: int = 0,
        memory: Floats = _NO_MEMORY,
        mode: bool = False,
        probed: int = -1,
        keep: tuple[str, ...] = (),
    ) -> Output:
        """Run the kernel on threads; `Job` describes the keywords.

        `keep` may name the outputs "last" and "draws".
        """
        count, m = len(self), len(coefficients.initial_mean)
        job = Job(
            tolerance=tolerance,
            spread=float(not mode),
            differentiate=jacobian is not None,
            probed=probed,
            pairs=pairs,
            plain=plain,
            least_weight_sd=least_weight_sd,
            seed=seed,
            normals=_normals() if pairs else _NO_NORMALS,
            memory=memory,
            jacobian=_NO_JACOBIAN if jacobian is None else jacobian,
        )
        sites = self.table.sections[probed]
        out = Output(
            integrals=np.empty(count, INTEGRAL),
            scores=np.zeros((count, parameters)),
            last=np.empty((count if "last" in keep else 0, m + 1, m)),
            probes=np.empty((len(sites.time) * sites.copies * (probed >= 0), 3)),
            draws=np.zeros((count, 2 * pairs, m + 2) if "draws" in keep else (1, 0, 0)),
        )
        effort = np.cumsum(self.records["sites"]) * (1 + m * m // 4 + pairs // 32)
        integrate(self.records, split_work(effort), self.table, coefficients, job, out)
        return out


def split_work(effort: Any) -> list[tuple[int, int]]:
    """Cut items into blocks for threads, given their cumulative effort in sites."""
    total, threads = effort[-1] if len(effort) else 0, thread_count()
    count = threads * int(1 + total // (_MOST_EFFORT * threads))
    if total < _LEAST_EFFORT or count == 1:
        return [(0, len(effort))]
    cuts = np.searchsorted(effort, np.arange(1, count) * (total / count)).tolist()
    edges = sorted({0, *cuts, len(effort)})
    return [(edges[i], edges[i + 1]) for i in range(len(edges) - 1)]


@cache
def _normals() -> Floats:
    """Return the fixed pool of normal quantiles that all draws come from."""
    pool = np.random.default_rng(0).permutation(ndtri((np.arange(2**16) + 0.5) / 2**16))
    pool /= pool.std()
    return np.append(pool, pool[:MAX_LANES])  # a batch may start at the last
