"""Joint models by dense Gaussian algebra and plain simulation, with no filter.

Nothing here calls the package: each law is written out from its definition.
"""

import numpy as np
from scipy import stats
from scipy.interpolate import splev
from scipy.special import expit, logsumexp, ndtri

# ---------------------------------------------------------------- whole steps


def table_law(model, p, steps):
    """Return the maps from white noise to aging and to the marker's signal."""
    lag = np.subtract.outer(np.arange(steps), np.arange(steps))
    total = (lag >= 0).astype(float)
    ar = total * p["ar"] ** np.abs(lag) * np.sqrt(1 - p["ar"] ** 2)
    loading = p["loading.aging"]
    if model == "I":
        aging = np.hstack([total, 0 * total])
        return aging, np.hstack([loading * total, p["loading.serial"] * ar])
    aging = ar if model == "II" else total @ ar
    return aging, loading * (ar if model == "IV" else aging)


def given_markers(model, p, steps, days, values, extra=0.0):
    """Return the markers' log density, and aging's mean and covariance given them."""
    aging, signal = table_law(model, p, steps)
    if not len(days):
        return 0.0, np.zeros(steps), aging @ aging.T
    seen = signal[np.asarray(days, dtype=int) - 1]
    cov = seen @ seen.T + np.diag(p["sigma2"] + extra + np.zeros(len(seen)))
    error = np.asarray(values) - p["Intercept"] - p["day"] * np.asarray(days)
    gain = np.linalg.solve(cov, seen @ aging.T).T
    density = stats.multivariate_normal(cov=cov).logpdf(error)
    return density, gain @ error, aging @ aging.T - gain @ seen @ aging.T


def draw(mean, cov, draws, rng):
    """Return antithetic normal draws, one a row: Sobol along the leading axes."""
    values, vectors = np.linalg.eigh(cov)
    keep = values > 1e-12 * max(values[-1], 1e-300)
    half = rng.standard_normal((draws // 2, keep.sum()))
    if leading := min(keep.sum(), 24):
        points = stats.qmc.Sobol(leading, seed=rng).random(draws // 2)
        half[:, : -leading - 1 : -1] = ndtri(points + 2.0**-31)
    half = half @ (vectors[:, keep] * np.sqrt(values[keep])).T
    return mean + np.vstack([half, -half])


def step_hazards(p, aging, shift=0.0):
    days = np.arange(1, aging.shape[-1] + 1)
    log = p["gompertz.rate"] * days + p["association.aging"] * aging + shift
    frail = p["gompertz.level"] * np.exp(np.minimum(log, 50))
    return frail + p.get("makeham.constant", 0.0)


def log_outcome(hazards, died):
    if not died:
        return -hazards.sum(axis=-1)
    return np.log(-np.expm1(-hazards[..., -1])) - hazards[..., :-1].sum(axis=-1)


def table_loglike(model, p, rows, rng, draws=2**14):
    """Return one subject's log-likelihood, by plain Monte Carlo."""
    first = rows.iloc[0]
    steps, entry = int(first["lifespan"]), int(first.get("entry", 0))
    shift = p.get("hazard.x", 0.0) * first.get("x", 0.0)
    rows = rows.dropna(subset="eating")
    extra = rows["known"].to_numpy() if "known" in rows else 0.0
    total, mean, cov = given_markers(
        model, p, steps, rows["day"], rows["eating"], extra
    )
    hazards = step_hazards(p, draw(mean, cov, draws, rng), shift)
    total += logsumexp(log_outcome(hazards, first.get("died", 1))) - np.log(draws)
    if entry:
        _, mean, cov = given_markers(model, p, entry, [], [])
        hazards = step_hazards(p, draw(mean, cov, draws, rng), shift)
        total -= logsumexp(-hazards.sum(axis=1)) - np.log(draws)
    return total


def strong_frailty_loglike(model, p, days, values, steps, rng, draws):
    """Return a dead subject's log-likelihood, by t draws around the mode."""
    total, mean, cov = given_markers(model, p, steps, days, values)
    root = np.linalg.cholesky(cov)
    slope, z = p["association.aging"] * root, np.zeros(steps)
    for _ in range(200):
        rates = step_hazards(p, mean + root @ z)
        pulls, bends = -rates, rates.copy()
        pulls[-1] = rates[-1] / np.expm1(min(rates[-1], 500))
        bends[-1] = max(pulls[-1] * (pulls[-1] + rates[-1] - 1), 0)
        precision = np.eye(steps) + slope.T @ (bends[:, None] * slope)
        step = np.linalg.solve(precision, slope.T @ pulls - z)
        z += step / max(np.abs(slope @ step).max(), 1)
        if np.abs(step).max() < 1e-3:
            break
    spread = np.linalg.inv(np.linalg.cholesky(precision))
    # Heavy tails along the three directions that survival narrows.
    narrow = np.linalg.svd(spread)[0][:, -3:]
    half = rng.standard_normal((draws // 2, steps))
    heavy = stats.t(6).rvs((draws // 2, narrow.shape[1]), random_state=rng)
    half += (heavy - half @ narrow) @ narrow.T
    proposal = stats.t(6).logpdf(heavy).sum(axis=1) - np.log(np.diag(spread)).sum()
    proposal += -0.5 * ((half**2).sum(axis=1) - (heavy**2).sum(axis=1))
    proposal += 0.5 * narrow.shape[1] * np.log(2 * np.pi)
    zs = z + np.vstack([half @ spread, -half @ spread])
    logs = log_outcome(step_hazards(p, mean + zs @ root.T), True)
    logs += -0.5 * (zs**2).sum(axis=1) - np.tile(proposal, 2)
    return total + logsumexp(logs) - np.log(draws)


def table_future(model, p, days, values, at, reach, rng, draws):
    """Return P(T > at + h | T > at, markers) for h = 0, ..., reach."""
    _, mean, cov = given_markers(model, p, at + reach, days, values)
    alive = np.exp(-np.cumsum(step_hazards(p, draw(mean, cov, draws, rng)), axis=1))
    curve = np.append(1.0, alive.mean(axis=0))
    return curve[at:] / curve[at]


# ---------------------------------------------------------------- continuous time


def process_cov(p, t, a="", b=""):
    """Return the covariance of two markers' processes, whose tags are `a` and `b`."""

    def entry(first, second):
        if first + a == second + b:
            return p.get(f"var.{first}{a}", 0.0)
        names = f"cov.{first}{a}.{second}{b}", f"cov.{second}{b}.{first}{a}"
        return p.get(names[0], p.get(names[1], 0.0))

    s, u = t[:, None], t[None, :]
    early, gap = np.minimum(s, u), np.abs(s - u)
    cov = entry("intercept", "intercept") + entry("slope", "slope") * s * u
    cov += entry("intercept", "slope") * u + entry("slope", "intercept") * s
    cov += entry("brownian", "brownian") * early
    cov += entry("ou", "ou") * np.exp(-p.get("rate.ou", 1.0) * gap)
    k = p.get("rate.integrated-ou", 1.0)
    shape = 2 * k * early + np.exp(-k * s) + np.exp(-k * u) - 1 - np.exp(-k * gap)
    return cov + entry("integrated-ou", "integrated-ou") * shape / k**2


def baseline(p, t, tag, knots):
    """Return the baseline hazard, and its integral over each cell of the grid `t`."""
    if f"weibull.shape{tag}" in p:
        level, shape = np.exp(p[f"weibull.log_level{tag}"]), p[f"weibull.shape{tag}"]
        rate = level * shape * np.maximum(t, 1e-9) ** (shape - 1)
        return rate, level * np.diff(t**shape)

    def hazard(x):
        if f"gompertz.rate{tag}" in p:
            return np.exp(p[f"gompertz.log_level{tag}"] + p[f"gompertz.rate{tag}"] * x)
        levels = [value for name, value in p.items() if ".log_level." in name]
        if "piecewise.log_level.1" in p:
            return np.exp(np.array(levels)[(x[:, None] > np.array(knots)).sum(axis=1)])
        every = [knots[0]] * 3 + list(knots) + [knots[-1]] * 3
        return np.exp(splev(np.clip(x, knots[0], knots[-1]), (every, levels, 3)))

    return hazard(t), hazard((t[1:] + t[:-1]) / 2) * np.diff(t)


class Continuous:
    """A joint model on a fine grid that holds a subject's own times."""

    def __init__(self, p, markers, causes=("",), knots=(), trend=None, cells=100):
        self.p, self.markers, self.causes, self.knots = dict(p), markers, causes, knots
        self.tags = [f"[{m}]" if len(markers) > 1 else "" for m in markers]
        self.shared = any(name.startswith("loading") for name in self.p)
        self.trend = trend or (
            lambda t, tag: p[f"Intercept{tag}"] + p[f"time{tag}"] * t
        )
        self.cells = cells

    def paths(self, rows, times, rng, draws):
        """Return the grid, log weights from the markers, and drawn true values."""
        p, count = self.p, len(self.markers)
        t = np.linspace(0, max(times), self.cells + 1)
        t = np.unique(np.concatenate([t, rows["time"], times, self.knots]).round(9))
        t = t[t <= max(times) + 1e-9]
        if self.shared:
            loadings = np.array([p.get(f"loading{tag}", 1.0) for tag in self.tags])
            cov = np.kron(np.outer(loadings, loadings), process_cov(p, t))
        else:
            cov = np.block(
                [[process_cov(p, t, a, b) for b in self.tags] for a in self.tags]
            )
        mean = np.concatenate([self.trend(t, tag) for tag in self.tags])
        logs, counted = 0.0, []
        for k, (name, family) in enumerate(self.markers.items()):
            seen = rows.dropna(subset=name)
            at = k * len(t) + np.searchsorted(t, seen["time"].round(9))
            if family != "gaussian":
                counted.append(
                    (k, family, at, seen[name].to_numpy(), seen.get("size", 1))
                )
            elif len(at):
                noisy = cov[np.ix_(at, at)] + p[f"sigma2{self.tags[k]}"] * np.eye(
                    len(at)
                )
                error = seen[name].to_numpy() - mean[at]
                logs += stats.multivariate_normal(cov=noisy).logpdf(error)
                gain = np.linalg.solve(noisy, cov[at]).T
                mean, cov = mean + gain @ error, cov - gain @ cov[at]
        values = draw(mean, cov, draws, rng)
        logs += np.zeros(draws)
        for k, family, at, y, size in counted:
            size, rate = np.asarray(size), np.exp(values[:, at])
            if family == "poisson":
                each = stats.poisson.logpmf(y, rate * size)
            elif family == "binomial":
                each = stats.binom.logpmf(y, size, expit(values[:, at]))
            else:
                shape = 1 / p[f"dispersion{self.tags[k]}"]
                each = stats.nbinom.logpmf(y, shape, shape / (shape + rate * size))
            logs += each.sum(axis=1)
        return t, logs, values.reshape(draws, count, len(t))

    def hazards(self, t, values, x):
        """Return each cause's hazard on the grid, and its integral over each cell."""
        p, rates, masses = self.p, [], []
        for cause in self.causes:
            tag = f"[{cause}]" if cause else ""
            log = p.get(f"hazard.x{tag}", 0.0) * x + np.zeros_like(values[:, 0])
            for k, name in enumerate([*self.markers][: 1 if self.shared else None]):
                path = values[:, k] - self.shared * self.trend(t, self.tags[k])
                both = [name] * (len(self.markers) > 1 and not self.shared)
                both = ", ".join(both + [cause] * bool(cause))
                both = f"[{both}]" if both else ""
                log += p.get(f"association.value{both}", 0.0) * path
                if weight := p.get(f"association.slope{both}"):
                    log += weight * np.gradient(path, t, axis=1, edge_order=2)
                if weight := p.get(f"association.cumulative{both}"):
                    areas = (path[:, 1:] + path[:, :-1]) / 2 * np.diff(t)
                    log[:, 1:] += weight * np.cumsum(areas, axis=1)
            rate, mass = baseline(p, t, tag, self.knots)
            frailty, constant = np.exp(log), p.get(f"makeham.constant{tag}", 0.0)
            rates.append(rate * frailty + constant)
            masses.append(
                mass * (frailty[:, 1:] + frailty[:, :-1]) / 2 + constant * np.diff(t)
            )
        masses = np.array(masses)
        alive = np.exp(-np.cumsum(np.pad(masses.sum(axis=0), [(0, 0), (1, 0)]), axis=1))
        deaths = -np.diff(alive, axis=1) * masses / masses.sum(axis=0)
        return np.array(rates), alive, deaths

    def loglike(self, rows, rng, draws=2**14):
        """Return one subject's log-likelihood."""
        first = rows.iloc[0]
        end, entry, x = first["end"], first.get("entry", 0.0), first.get("x", 0.0)
        lower = max(first.get("lower", end), rows["time"].max(), entry)
        t, logs, values = self.paths(rows, [lower, end], rng, draws)
        rates, alive, deaths = self.hazards(t, values, x)
        cause = int(first["status"]) - 1
        if cause < 0:
            chance = alive[:, -1]
        elif lower < end:
            chance = deaths[cause][:, t[1:] > lower + 1e-9].sum(axis=1)
        else:
            chance = alive[:, -1] * rates[cause][:, -1]
        total = logsumexp(logs, b=chance) - np.log(draws)
        if entry:
            t, _, values = self.paths(rows.iloc[:0], [entry], rng, draws)
            total -= np.log(self.hazards(t, values, x)[1][:, -1].mean())
        return total

    def future(self, rows, at, horizons, rng, draws=2**13):
        """Return survival, and incidence by cause, at horizons after a landmark."""
        x = rows["x"].iloc[0] if "x" in rows else 0.0
        times = at + np.append(0.0, horizons)
        t, logs, values = self.paths(rows[rows["time"] <= at], times, rng, draws)
        _, alive, deaths = self.hazards(t, values, x)
        weights, where = np.exp(logs - logs.max()), np.searchsorted(t, times.round(9))
        alive = (weights @ alive)[where]
        dead = np.cumsum(np.pad(weights @ deaths, [(0, 0), (1, 0)]), axis=1)[:, where]
        return alive[1:] / alive[0], (dead[:, 1:] - dead[:, :1]) / alive[0]
