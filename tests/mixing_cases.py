"""Kernels that have nothing to do with lifetimes, and slow ways to fit them."""

import numpy as np
from scipy import stats
from scipy.special import gammaln, xlogy

from sm_killed.mixing import Kernel, KernelFamily, Support


class Gaussian(Kernel):
    """Values with known errors about unknown means. It gives only what it must."""

    def __init__(self, values, sd=1.0, counts=1.0):
        self.values, self.sd, self.counts = np.broadcast_arrays(values, sd, counts)

    @property
    def weight(self):
        return self.counts.astype(float)

    @property
    def support(self):
        return Support(self.values.min(), self.values.max(), self.sd.min())

    def log_likelihood(self, locations):
        return stats.norm.logpdf(self.values[:, None], locations, self.sd[:, None])


class Poisson(Kernel):
    """Counts by log mean, with ``x @ params`` added to it. The mean may be 0."""

    def __init__(self, counts, x=None, params=()):
        self.counts = np.asarray(counts)[:, None]
        self.x = np.empty((len(counts), 0)) if x is None else x
        self.offset = (self.x @ params)[:, None]

    @property
    def weight(self):
        return np.ones(len(self.counts))

    @property
    def support(self):
        likeliest = np.log(np.maximum(self.counts, 1)) - self.offset
        scale = self.counts.max() ** -0.5
        return Support(likeliest.min() - 3, likeliest.max(), scale, (-np.inf,))

    def log_likelihood(self, locations):
        mean = np.exp(locations + self.offset)
        return xlogy(self.counts, mean) - mean - gammaln(self.counts + 1)

    def derivatives(self, locations):
        mean = np.exp(locations + self.offset)
        design = np.column_stack([np.ones(len(mean)), self.x])
        first = np.einsum("ik,ip->ikp", self.counts - mean, design)
        return first, np.einsum("ik,ip,iq->ikpq", -mean, design, design)


class PoissonRegression(KernelFamily):
    """Poisson regression with a random intercept."""

    def __init__(self, counts, x):
        self.counts, self.x = counts, x

    def at(self, params):
        return Poisson(self.counts, self.x, params)


class Successes(Kernel):
    """Successes in 8 trials by log odds. Some units are seen only if they have any."""

    def __init__(self, successes, is_truncated):
        self.successes, self.truncated = successes, is_truncated.sum()

    @property
    def weight(self):
        return np.append(np.ones(len(self.successes)), -self.truncated)

    @property
    def support(self):
        return Support(-3, 5, 0.7, (np.inf,))

    def log_likelihood(self, locations):
        law = stats.binom(8, stats.logistic.cdf(locations))
        return np.vstack([law.logpmf(self.successes[:, None]), law.logsf(0)])


def normal_means(n=200, seed=0):
    """Values around three means, with errors of several sizes."""
    rng = np.random.default_rng(seed)
    sd = rng.uniform(0.5, 1.5, n)
    return rng.normal(rng.choice([-3, 0, 4], n, p=[0.3, 0.5, 0.2]), sd), sd


def overdispersed_counts(n=300, seed=0):
    """Counts with two covariates and three intercepts, one of which gives only 0."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 2))
    return rng.poisson(rng.choice([0, 2, 9], n) * np.exp(x @ [0.4, -0.2])), x


def em_bracket(likelihood, steps=3000):
    """Return bounds on the greatest log-likelihood on a grid, by the EM algorithm."""
    mass = np.full(likelihood.shape[1], 1 / likelihood.shape[1])
    for _ in range(steps):
        mass *= (1 / (likelihood @ mass)) @ likelihood / len(likelihood)
    llf = np.log(likelihood @ mass).sum()
    return llf, llf + ((1 / (likelihood @ mass)) @ likelihood).max() - len(likelihood)


def plain_directional(kernel, atoms, grid):
    """Return a mixture's log-likelihood, and D on a grid, from their definitions."""
    fitted = np.exp(kernel.log_likelihood(atoms.location)) @ atoms.mass
    ratios = np.exp(kernel.log_likelihood(grid)) / fitted[:, None]
    return kernel.weight @ np.log(fitted), kernel.weight @ (ratios - 1)
