"""The compiled core: integrate a Gaussian state against a history's factors.

A *history* is a linear Gaussian state process with a sequence of *sites*. Each site is
a factor ``f(s)`` of one signal ``s = loading @ state + offset``, at one time. The
kernel computes ``log E[prod f]``, and does not know what the sites stand for.

1. Each non-Gaussian factor is replaced by a Gaussian *pseudo-observation*,
   ``exp(slope * (s - center) - precision * (s - center)**2 / 2)``, whose slope and
   precision are the expected derivatives of ``log f``. Filtering and smoothing to a
   fixed point gives the variational lower bound (`bound`). It is stationary in the
   pseudo-observations, so its gradient is that of a Gaussian model: one backward pass
   (`filtering`).
2. Importance sampling from that Gaussian law removes the rest of the error, from the
   integral (`sampling`) and from its gradient (`sketching`).

`records` describes the table of sites, `survey` finds what a model lets the kernel
skip, `sites` reads the table, and `entry` is the way in. The algebra is in `rows`,
`lanes` and `moving`, on four floats at a time (`quads`, `elementary`). `compiling`,
`linking`, `references` and `bare` make numba compile it well, and hold no statistics.

References
----------
Durbin, J. and Koopman, S. J. (2012). Time Series Analysis by State Space Methods, 2nd
edition. Oxford University Press. Sections 6.4, 7.3 and 11.4.

Opper, M. and Archambeau, C. (2009). The variational Gaussian approximation revisited.
Neural Computation 21, 786-792.
"""
