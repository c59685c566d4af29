"""The Kiefer-Wolfowitz estimate of a mixing distribution, for any kernel.

Row i has the likelihood K_i(u) if a real mixing variable is at the location u. The
estimate is the distribution F, of any form, that maximizes::

    llf(F) = sum(weight_i * log(L_i)),    L_i = integral of K_i(u) dF(u)

It has a few `Atoms`. The directional derivative toward a point mass at u is::

    D(u) = sum(weight_i * (K_i(u) / L_i - 1))

With positive weights llf is concave, so no distribution gains more than max D. That is
the *gap*. It alone says whether a fit has converged: no solver's status is trusted.

Subclass `Kernel`, or also `KernelFamily` if K has parameters of its own. Then call

* `maximize`, for any number of atoms. CVXPY gives a start (`programs`), and Newton's
  method moves its atoms and adds others where D peaks (`newton`, `likelihood`);
* `FiniteSearch`, for the best mixtures of 1, 2, ... atoms; or
* `maximize_on_grid`, for the masses on a fixed grid, by CVXPY alone.
"""

from .atoms import Atoms
from .finite import FiniteSearch
from .grid import maximize_on_grid
from .kernel import Kernel, KernelFamily, Support
from .npmle import Mixture, maximize

__all__ = [
    "Atoms",
    "FiniteSearch",
    "Kernel",
    "KernelFamily",
    "Mixture",
    "Support",
    "maximize",
    "maximize_on_grid",
]
