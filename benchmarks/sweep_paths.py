"""The sweep's hidden paths, simulated on a grid with no code from the package.

Each class draws its parameters once, and has:

- `truth`, their values by the package's names;
- `links`, the association and the marker of each signal that enters the hazard. The
  marker is None where its trend does not enter;
- `draw(rng, n)`, which returns the paths' part of each marker and of each linked
  signal, as (markers, n, times) and (links, n, times).
"""

from itertools import combinations, product

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.signal import lfilter
from sweep_designs import Design, log_uniform, stream, tagged

_RANDOM_EFFECTS = ("intercept", "slope")
# The power of time that turns a process's SD into that of a value.
_TIME_POWER = {"intercept": 0, "slope": 1, "brownian": 0.5, "ou": 0, "integrated-ou": 1}


class ContinuousPaths:
    """The sum of a `JointModel`'s processes. Values on the grid have their exact law.

    Integrals are by the trapezoid rule. `sds` are the markers' rough spreads.
    """

    def __init__(self, design: Design, times, sds, tags) -> None:
        rng = stream(design.seed, "processes")
        self.design, self.times, self.truth = design, times, {}
        self.copies = [None] if design.shared else tags
        self.loadings = np.eye(len(sds))
        if design.shared:
            signs = rng.choice([-1, 1], len(sds) - 1)
            self.loadings = np.append(1, signs * sds[1:] / sds[0])[:, None]
            for tag, loading in zip(tags[1:], self.loadings[1:, 0], strict=True):
                self.truth[tagged("loading", tag)] = loading
        markers = [None] if design.shared else range(len(sds))
        self.links = list(product(design.association, markers))

        shares = rng.dirichlet(np.full(len(design.process), 3))
        spreads = {
            name: np.sqrt(share) * sds / design.horizon ** _TIME_POWER[name]
            for name, share in zip(design.process, shares, strict=True)
        }
        effects = tuple(name for name in design.process if name in _RANDOM_EFFECTS)
        others = [(name,) for name in design.process if name not in effects]
        self.roots = {
            group: self._draw_covariance(rng, group, spreads)
            for group in [effects, *others]
            if group
        }
        for name in design.process:
            if name in ("ou", "integrated-ou"):
                self.truth[f"rate.{name}"] = log_uniform(rng, 1, 10) / design.horizon

    def draw(self, rng: np.random.Generator, n: int):
        value, slope = np.zeros((2, len(self.copies), n, len(self.times)))
        for group, root in self.roots.items():
            if group[0] in _RANDOM_EFFECTS:
                effects = root @ rng.normal(size=(len(root), n))
                for i, name in enumerate(group):
                    effect = effects[i :: len(group), :, None]
                    if name == "intercept":
                        value += effect
                    else:
                        value += effect * self.times
                        slope += effect
                continue
            shocks = np.tensordot(root, rng.normal(size=value.shape), 1)
            path = self._follow(group[0], shocks)
            if group[0] == "integrated-ou":
                slope += path
                path = self._integrate(path)
            value += path
        signals = {"value": value, "slope": slope}
        if "cumulative" in self.design.association:
            signals["cumulative"] = self._integrate(value)
        linked = np.concatenate([signals[name] for name in self.design.association])
        return np.tensordot(self.loadings, value, 1), linked

    def _draw_covariance(self, rng, group, spreads):
        """Draw a covariance over copies and processes; return its Cholesky factor."""
        members = list(product(range(len(self.copies)), group))
        names = [tagged(name, self.copies[copy]) for copy, name in members]
        directions = rng.normal(size=(len(members), len(members) + 4))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        directions *= [[spreads[name][copy]] for copy, name in members]
        cov = directions @ directions.T
        for i, name in enumerate(names):
            self.truth[f"var.{name}"] = cov[i, i]
        for i, j in combinations(range(len(names)), 2):
            self.truth[f"cov.{names[i]}.{names[j]}"] = cov[i, j]
        return np.linalg.cholesky(cov)

    def _follow(self, name: str, shocks):
        """Return Brownian motion from zero, or a stationary Ornstein-Uhlenbeck path."""
        step = self.times[1]
        if name == "brownian":
            shocks[..., 0] = 0
            return np.sqrt(step) * shocks.cumsum(axis=-1)
        kept = np.exp(-self.truth[f"rate.{name}"] * step)
        shocks[..., 1:] *= np.sqrt(1 - kept**2)
        return lfilter([1], [1, -kept], shocks)

    def _integrate(self, path):
        return cumulative_trapezoid(path, dx=self.times[1], initial=0)


class ThesisPaths:
    """Aging in the four models of Table 6.1 in Pavlov (2010), at steps 1, 2, ..."""

    links = (("aging", None),)

    def __init__(self, design: Design, times, sds, tags) -> None:
        rng = stream(design.seed, "processes")
        self.design, self.steps = design, len(times)
        ar = 1 - log_uniform(rng, 0.02, 1.5)
        # Rough spreads in mid-life, which keep the marker's near its given size.
        walk = np.sqrt(self.steps / 2)
        integrated = walk * np.sqrt(min((1 + ar) / (1 - ar), self.steps / 2))
        aging_sd, seen_sd = {
            "KilledRandomWalk": (walk, walk),
            "KilledAR": (1, 1),
            "KilledIntegratedAR": (integrated, integrated),
            "KilledAgingRate": (integrated, 1),
        }[design.model]
        self.truth = {"ar": ar, "loading.aging": rng.choice([-1, 1]) * sds[0] / seen_sd}
        if design.model == "KilledRandomWalk":
            self.truth["loading.serial"] = rng.uniform(0.3, 1) * sds[0]
        if design.initial == "estimated":
            self.truth["initial.var"] = rng.uniform(0.2, 1) * aging_sd**2

    def draw(self, rng: np.random.Generator, n: int):
        model, ar = self.design.model, self.truth["ar"]
        start = np.sqrt(self.truth.get("initial.var", 0)) * rng.normal(size=(n, 1))
        shocks = rng.normal(size=(n, 1 + self.steps))
        shocks[:, 1:] *= np.sqrt(1 - ar**2)
        if self.design.initial == "zero":
            shocks[:, 0] = 0
        elif self.design.initial == "estimated" and model == "KilledAR":
            shocks[:, :1] = start
        serial = lfilter([1], [1, -ar], shocks)[:, 1:]

        if model == "KilledAR":
            aging = serial
        elif model == "KilledRandomWalk":
            aging = start + rng.normal(size=serial.shape).cumsum(axis=1)
        else:
            aging = start + serial.cumsum(axis=1)
        seen = serial if model == "KilledAgingRate" else aging
        marker = self.truth["loading.aging"] * seen
        marker += self.truth.get("loading.serial", 0) * serial
        return marker[None], aging[None]
