"""What the solver asks of a model: a `Kernel`, or a `KernelFamily` with parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from ..core.tables import Booleans, Floats
from . import sums
from .atoms import Atoms
from .sums import Expansion, GridTable

# The most candidate atoms in the first program, whose cost grows with their number.
MAX_CANDIDATES = 150

# These are in units of `Support.scale`. A peak of D is about one scale wide, so the
# scan cannot step over it. Toward a limit D flattens, and the steps grow.
SCAN_STEP = 0.1
_TAIL = SCAN_STEP * np.cumsum(1.2 ** np.arange(30))
_DIFFERENCE_STEP = 1e-4  # balances rounding and truncation in a second difference

_CELLS_PER_BLOCK = 250_000  # of rows by locations; it bounds the memory of a scan


@dataclass(frozen=True)
class Support:
    """Where the atoms are sought, and so where the gap is checked.

    Attributes
    ----------
    low, high : float
        Outside this range, each row's likelihood is monotone in the location.
    scale : float
        The width of the narrowest likelihood, as a standard deviation.
    limits : tuple of float
        Those of -inf and inf that may hold mass. The kernel is asked for no other.
    """

    low: float
    high: float
    scale: float = 1.0
    limits: tuple[float, ...] = ()


class Kernel(ABC):
    """Each row's likelihood, as a smooth function of the mixing variable's location.

    A subclass gives `weight`, `support` and `log_likelihood`. All else has a default,
    which it may replace with something exact or faster. In a `KernelFamily`, it also
    gives `derivatives`, or else `expand`.

    A unit that is seen only on some condition (truncation) has a second row, for the
    denominator: the chance of that condition, with the unit's weight negated.
    """

    @property
    @abstractmethod
    def weight(self) -> Floats:
        """The number of units that each row stands for. It is never 0."""

    @property
    @abstractmethod
    def support(self) -> Support:
        """Where the atoms are sought."""

    @abstractmethod
    def log_likelihood(self, locations: Floats) -> Floats:
        """Return each row's log-likelihood at each location: (rows, locations)."""

    def derivatives(self, locations: Floats) -> tuple[Floats, Floats]:
        """Return the derivatives of `log_likelihood`.

        They are ignored where the likelihood is 0, as are those in the location at a
        limit. The default takes central differences, in the location alone.

        Returns
        -------
        first : ndarray, (rows, locations, 1 + parameters)
            In the location, and then in each of the family's parameters.
        second : ndarray, (rows, locations, 1 + parameters, 1 + parameters)
        """
        step = _DIFFERENCE_STEP * self.support.scale
        below, at, above = (
            self.log_likelihood(locations + s) for s in (-step, 0, step)
        )
        with np.errstate(invalid="ignore"):
            first, second = (above - below) / 2, above - 2 * at + below
        return first[..., None] / step, second[..., None, None] / step**2

    # What follows from the weights.

    @cached_property
    def nobs(self) -> float:
        """The number of units."""
        return sums.count_units(self.weight)

    @cached_property
    def untruncated(self) -> float:
        """The number of units that have no denominator."""
        return sums.count_untruncated(self.weight, self.nobs)

    @property
    def is_concave(self) -> bool:
        """Whether llf is concave in the mixture: no denominator depends on it."""
        return bool((self.weight > 0).all())

    # Sums over the rows, which a kernel with some structure can do faster.

    def llf(self, atoms: Atoms) -> float:
        """Return a mixture's log-likelihood."""
        terms = self._checked(atoms.location) + np.log(atoms.mass)
        return sums.total(self.weight, logsumexp(terms, axis=1))

    def expand(self, atoms: Atoms) -> Expansion:
        """Return a mixture's log-likelihood, with its gradient and Hessian."""
        return sums.expand(self.weight, atoms.mass, *self._terms(atoms.location))

    def ratio_sums(
        self, loglike: Floats, only: Booleans | None = None
    ) -> Callable[[Floats], Floats]:
        """Return the sum of ``weight * K(u) / L`` over all rows, or `only` some.

        It is a function, from locations u to the sum and its first two derivatives
        in u: (3, locations). `loglike` is log L.
        """
        rows = slice(None) if only is None else only
        weight, loglike = self.weight[rows], loglike[rows]

        def block(locations: Floats) -> Floats:
            terms = (term[rows] for term in self._terms(locations))
            return sums.ratio_sums(weight, loglike, *terms)

        def at(locations: Floats) -> Floats:
            count = 1 + len(locations) * len(self.weight) // _CELLS_PER_BLOCK
            return np.hstack([*map(block, np.array_split(locations, count))])

        return at

    # Hints for the search.

    def scan(self) -> Floats:
        """Return the finite locations between which peaks of D are sought."""
        support = self.support
        low, high = support.low - support.scale, support.high + support.scale
        parts = [np.arange(low, high, SCAN_STEP * support.scale)]
        for limit in support.limits:
            end = parts[0][0 if limit < 0 else -1]
            parts.append(end + np.sign(limit) * support.scale * _TAIL)
        return np.concatenate(parts)

    def first_table(self) -> GridTable:
        """Return a small problem whose solution is near this one's."""
        support = self.support
        count = int((support.high - support.low) / support.scale) + 2
        grid = np.linspace(support.low, support.high, min(count, MAX_CANDIDATES))
        return sums.pooled(grid, self._checked(grid), self.weight)

    def first_atom(self) -> float:
        """Return a location near the best one for a mixture of one atom."""
        table = self.first_table()
        fits = [sums.total(table.weight, column) for column in table.logs.T]
        return float(table.grid[np.argmax(fits)])

    @property
    def coarse(self) -> "Kernel | None":
        """A close approximation with far fewer rows and no parameters, if any."""
        return None

    # For kernels that belong to a family.

    @property
    def has_kinks(self) -> bool:
        """Whether the parameters can have a maximum at which their slope is not 0."""
        return False

    @property
    def max_drift(self) -> float:
        """The move, in `KernelFamily.scales`, that shows a parameter has no maximum."""
        return np.inf

    def carry_over(self, atoms: Atoms, previous: "Kernel") -> Atoms:
        """Return the atoms that mean here what these did at the previous parameters."""
        return atoms

    def _checked(self, locations: Floats) -> Floats:
        """Return `log_likelihood`. A NaN in it would pass for a closed gap."""
        logs = self.log_likelihood(locations)
        if (
            logs.shape != (len(self.weight), len(locations))
            or not (logs < np.inf).all()
        ):
            raise ValueError(
                f"{type(self).__name__}.log_likelihood must give a number or -inf for "
                "each row and location, with the limits of its support."
            )
        return logs

    def _terms(self, locations: Floats) -> tuple[Floats, Floats, Floats]:
        """Return log-likelihoods and derivatives, which are 0 where they have none."""
        logs, (first, second) = self._checked(locations), self.derivatives(locations)
        first = np.where(np.isfinite(logs)[..., None], first, 0)
        second = np.where(np.isfinite(logs)[..., None, None], second, 0)
        is_limit = np.isinf(locations)
        first[:, is_limit, 0] = second[:, is_limit, 0] = second[:, is_limit, :, 0] = 0
        if not (np.isfinite(first).all() and np.isfinite(second).all()):
            raise ValueError(
                f"{type(self).__name__} must have finite derivatives wherever its "
                "likelihood is above 0."
            )
        return logs, first, second


class KernelFamily(ABC):
    """Kernels with parameters, which are estimated along with the mixture."""

    @abstractmethod
    def at(self, params: Floats) -> Kernel:
        """Return the kernel at some parameters, with its derivatives in them."""

    def scales(self, params: Floats) -> Floats:
        """Return the change in each parameter that moves a log-likelihood by about 1.

        No Newton step is longer.
        """
        return np.ones(len(params))

    def allows(self, params: Floats) -> bool:
        """Tell whether there is a kernel at some parameters."""
        return True


@dataclass(frozen=True)
class _OneKernel(KernelFamily):
    kernel: Kernel

    def at(self, params: Floats) -> Kernel:
        return self.kernel


def as_family(model: Kernel | KernelFamily) -> KernelFamily:
    """Return a family as it is, and a kernel as a family with no parameters."""
    return _OneKernel(model) if isinstance(model, Kernel) else model
