"""The compiled core: integrate a Gaussian state against a path's factors.

A *path* is a linear Gaussian state process with a sequence of *sites*. Each site is
a factor ``f(s)`` of one signal ``s = loading @ state + offset``: a measurement, a
stretch of time survived, or a death. The kernel computes ``log E[prod f]``.

1. Each non-Gaussian factor is replaced by a Gaussian stand-in,
   ``exp(slope * (s - center) - precision * (s - center)**2 / 2)``, whose slope and
   precision are the expected derivatives of ``log f``. Filtering and smoothing to a
   fixed point gives the best Gaussian lower bound. The bound is stationary in the
   stand-ins, so its gradient is that of a Gaussian model: one backward pass.
2. Importance sampling from that Gaussian law removes the rest of the error.
"""
