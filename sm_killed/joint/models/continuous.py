"""The joint model in continuous time: sums of processes, and exact transitions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any, ClassVar

import numpy as np

from ...core import tables
from ...core.formulas import quote
from ...exceptions import DataError
from ..data.keywords import some_of
from ..data.trends import ASSOCIATIONS
from ..likelihood.kernel.records import form
from ..parameters.specification import ASSOCIATION, Dynamics, tagged
from ..parameters.structure import ContinuousStructure, Parameter
from .killed import KilledStateSpace

PROCESSES = ("intercept", "slope", "brownian", "ou", "integrated-ou")


class JointModel(KilledStateSpace):
    """Markers measured at any times, and a hazard that depends on their true values.

    A marker's true value is its trend plus a sum of Gaussian processes. The keywords
    of `KilledStateSpace` and its `from_formula` apply, and these besides.

    Parameters
    ----------
    process : str or list of str
        Any of "intercept" and "slope" (random, and correlated), "brownian", "ou"
        (stationary Ornstein-Uhlenbeck) and "integrated-ou". Each marker has its own
        copy of each, correlated with the other markers' copies; they share a rate.
    shared : bool
        In place of copies, all markers load on one process, the first with loading 1.
        The hazard then depends on that process, and not on the trends.
    association : str or list of str
        What enters the log hazard: the "value", its "slope", its "cumulative" integral.
    baseline : str
        As for `KilledStateSpace`, but "weibull" by default.
    family : str or list of str
        "gaussian", "poisson", "negative-binomial" (log link) or "binomial" (logit).
    exposure, trials : str or list of str, optional
        The columns of a count's exposure, and of a binomial's trials (1 if left out).
    causes : list or str, optional
        Competing causes: the labels in the `event` column that are events, any one
        other label being censoring; or a column that gives each event's cause.
    interval : float, optional
        An event fell in ``(duration - interval, duration]``.
    bounds : pair of str, optional
        In place of `duration`, the columns between which the event fell. An empty or
        infinite upper bound is censoring at the lower one.

    Notes
    -----
    A subclass may override `parameters`, `structure`, `starts` and `sign_groups`, to
    tie or restate parameters. The states and their transitions stay those of `process`.
    """

    _discrete: ClassVar[bool] = False
    _default_baseline: ClassVar[str] = "weibull"

    def __init__(
        self,
        endog: Any,
        exog: Any = None,
        *,
        process: str | Sequence[str] = ("intercept", "slope"),
        association: str | Sequence[str] = "value",
        shared: bool = False,
        **keywords: Any,
    ) -> None:
        self.process = some_of("process", process, PROCESSES)
        self.association = some_of("association", association, ASSOCIATIONS)
        self.shared = tables.choice("shared", shared, (False, True))
        if "slope" in self.association:
            if rough := {"brownian", "ou"}.intersection(self.process):
                raise ValueError(
                    f"association='slope' has no meaning with process={rough.pop()!r}, "
                    "whose paths have no slope. Use 'integrated-ou'."
                )
            if self.process == ["intercept"]:
                raise ValueError(
                    "association='slope' needs process='slope' or 'integrated-ou': "
                    "with a random intercept alone, all subjects have one slope."
                )
        super().__init__(endog, exog, **keywords)

    @property
    def state_names(self) -> list[str]:
        """The states' names."""
        return self._processes.state_names

    def parameters(self) -> Sequence[Parameter]:
        """Return the parameters of the processes, the noise and the associations."""
        return list(self._processes.parameters)

    def structure(self, p: Mapping[str, float]) -> ContinuousStructure:
        """Return the coefficients of the exact transitions."""
        return self._processes.structure(p)

    def starts(self) -> Sequence[Mapping[str, float]]:
        """Return further starts for the search: each process reverts much faster."""
        rates = [p for p in self.parameters() if p.name.startswith("rate.")]
        return [{rate.name: 10 * rate.start} for rate in rates]

    @classmethod
    def _migrate(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        """Restate the keywords as version 1 read them, which was more loosely."""
        options = dict(state["options"])
        if "shared" in options:
            options["shared"] = bool(options["shared"])
        for keyword in ("process", "association"):
            if not isinstance(options.get(keyword, ""), str):
                options[keyword] = list(dict.fromkeys(options[keyword]))
        return super()._migrate(state | {"options": options}, version)

    def _dynamics(self) -> Dynamics:
        if self.shared and len(self.marker_sd) == 1:
            raise ValueError("shared=True needs several markers.")
        self._processes = _Processes(self)
        dynamics = self._processes.dynamics()
        layout = self._panel.layout
        if dynamics.links and any(
            layout.time in m.trend.labeled for m in layout.markers
        ):
            time = quote(layout.time)
            raise DataError(
                f"The hazard needs the trend between the visits, where {time} as a "
                "label has no value. Write steps, as in "
                f"C(np.digitize({time}, [2, 6])), or a spline such as ns({time}, df=3)."
            )
        if not layout.overrides:  # an old file of a subclass's fit
            return dynamics
        parameters = list(self.parameters())
        dynamics = replace(dynamics, starts=self.starts(), sign_groups=self.sign_groups)
        is_own = type(self).structure is not JointModel.structure
        if not is_own and parameters == dynamics.parameters:
            return dynamics
        self._check_structure(parameters)
        # A covariance matrix is searched as a whole only if all of it is still there.
        names = [parameter.name for parameter in parameters]
        blocks = [block for block in dynamics.blocks if np.isin(block, names).all()]
        return replace(
            dynamics,
            parameters=parameters,
            structure=self.structure,
            blocks=blocks,
            overridden=True,
        )

    def _check_structure(self, parameters: Sequence[Parameter]) -> None:
        """Refuse a subclass's structure that the exact transitions cannot carry."""
        name, own = type(self).__name__, self._processes
        # Away from the starts, which are often zero and would hide an entry.
        values = {p.name: p.start + 0.01 * min(p.size, 1) for p in parameters}
        try:
            structure = self.structure(values)
        except KeyError as error:
            raise ValueError(
                f"{name}.parameters() leaves out {error}, so its structure(p) must add "
                "a value for it to p."
            ) from None
        if not (
            isinstance(structure, ContinuousStructure)
            and np.array_equal(structure.transition, own.transition)
            and np.shape(structure.state_cov) == own.noise.shape
            and not np.asarray(structure.state_cov)[own.noise == 0].any()
            and np.shape(structure.rates) == np.shape(own.rates)
        ):
            raise ValueError(
                f"{name}.structure(p) must keep the states, transitions and sources of "
                "noise that process= sets: change the result of super().structure(p) "
                "with dataclasses.replace. For other dynamics, subclass "
                "KilledStateSpace."
            )


@dataclass(frozen=True)
class _State:
    """One state of a chain, in which each state integrates the one before it."""

    copy: int  # the marker that it belongs to, or 0 if shared
    chain: str  # "level" (intercept, slope and Brownian motion), "ou", "integrated-ou"
    kind: str  # which of `ASSOCIATIONS` it adds to

    @property
    def order(self) -> int:
        """How many integrals lie between it and the noise; -1 for a random slope."""
        order = {"slope": -1, "value": 0, "cumulative": 1}[self.kind]
        return order + (self.chain == "integrated-ou")


class _Processes:
    """The states, parameters and matrices of a `JointModel`.

    Each matrix is kept as positions in the vector ``[0, 1, *parameters]``.
    """

    def __init__(self, model: JointModel) -> None:
        self.layout, self.process = model._panel.layout, model.process
        self.kinds, self.shared = model.association, model.shared
        markers = self.layout.markers
        self.tags = [marker.name if len(markers) > 1 else None for marker in markers]
        self.copies = [None] if self.shared else self.tags
        self.states = self._list_states()
        self.state_names = [
            tagged(f"{s.chain}.{s.kind}", self.copies[s.copy]) for s in self.states
        ]
        m = len(self.states)
        self.parameters: list[Parameter] = []
        self.blocks: list[Any] = []
        self.transition = np.zeros((m, m))
        self.forms = np.zeros((2, m, m), dtype=np.int64)
        self.noise, self.initial, self.slot = np.zeros((3, m, m), dtype=np.int64)
        self.rates = [0]
        self._add_level()
        for chain in ("ou", "integrated-ou"):
            if chain in self.process:
                self._add_mean_reverting(chain)
        self._link_states()
        self._add_markers()
        self._add_associations()

    def dynamics(self) -> Dynamics:
        """Return what the engine needs."""
        rows = self._rows("value")
        signals: dict[str, Any] = {"aging": (rows[0], None)}
        if not self.shared:
            signals = {m.name: (rows[k], k) for k, m in enumerate(self.layout.markers)}
        return Dynamics(
            self.parameters,
            self.structure,
            signals,
            forms=self.forms,
            links=[] if self.shared else list(product(self.kinds, range(len(rows)))),
            blocks=self.blocks,
            rough=bool({"brownian", "ou"}.intersection(self.process))
            or ("integrated-ou" in self.process and "slope" in self.kinds),
        )

    def structure(self, p: Mapping[str, float]) -> ContinuousStructure:
        """Return the matrices at some parameters."""
        v = np.array([0.0, 1.0, *(p[parameter.name] for parameter in self.parameters)])
        rates, weights = v[self.rates], v[self.weights]
        # A mean-reverting process is declared by its stationary variance.
        diffusion = np.where(self.slot, 2 * rates[self.slot], 1.0)
        return ContinuousStructure(
            transition=self.transition.copy(),
            state_cov=v[self.noise] * diffusion,
            design=v[self.design],
            obs_var=v[self.scale],
            association=weights @ self.linked,
            initial_cov=v[self.initial],
            rates=rates,
            trend_association=() if self.shared else weights,
        )

    def _list_states(self) -> list[_State]:
        chains = {}
        if {"intercept", "slope", "brownian"}.intersection(self.process):
            chains["level"] = (
                ["slope", "value"] if "slope" in self.process else ["value"]
            )
        if "ou" in self.process:
            chains["ou"] = ["value"]
        if "integrated-ou" in self.process:
            chains["integrated-ou"] = ["slope", "value"]
        integral = ["cumulative"] if "cumulative" in self.kinds else []
        return [
            _State(copy, chain, kind)
            for copy in range(len(self.copies))
            for chain, kinds in chains.items()
            for kind in kinds + integral
        ]

    def _add(self, *declaration: Any) -> int:
        self.parameters.append(Parameter(*declaration))
        return len(self.parameters) + 1

    def _add_covariance(self, processes: Sequence[str]) -> Any:
        """Declare a covariance over copies and processes; return its positions."""
        life = self.layout.lifetime
        power = {"slope": 2, "brownian": 1, "integrated-ou": 2}
        members = list(product(range(len(self.copies)), processes))
        names = [tagged(process, self.copies[copy]) for copy, process in members]
        sizes = [
            self.layout.markers[copy].sd ** 2 / life ** power.get(process, 0)
            for copy, process in members
        ]
        positions = np.zeros((len(members), len(members)), dtype=np.int64)
        for i, name in enumerate(names):
            start = sizes[i] / max(len(self.process), 1.5)
            positions[i, i] = self._add(f"var.{name}", start, "variance", sizes[i])
        for i, j in combinations(range(len(members)), 2):
            scale = np.sqrt(sizes[i] * sizes[j])
            position = self._add(f"cov.{names[i]}.{names[j]}", 0.0, "real", scale)
            positions[i, j] = positions[j, i] = position
        if len(members) > 1:
            self.blocks.append(
                np.array([p.name for p in self.parameters])[positions - 2]
            )
        return positions

    def _where(self, chain: str, kinds: Sequence[str]) -> Any:
        """Return the mesh of the states of some kinds, copy by copy."""
        wanted = product(range(len(self.copies)), [chain], kinds)
        index = [self.states.index(_State(*state)) for state in wanted]
        return np.ix_(index, index)

    def _add_level(self) -> None:
        effects = [name for name in ("intercept", "slope") if name in self.process]
        if effects:
            kinds = ["value" if name == "intercept" else name for name in effects]
            self.initial[self._where("level", kinds)] = self._add_covariance(effects)
        if "brownian" in self.process:
            self._drive("level", self._add_covariance(["brownian"]), 0)

    def _add_mean_reverting(self, chain: str) -> None:
        positions = self._add_covariance([chain])
        start = 3 / self.layout.lifetime
        self.rates.append(self._add(f"rate.{chain}", start, "positive"))
        head = "value" if chain == "ou" else "slope"
        self.initial[self._where(chain, [head])] = positions
        self._drive(chain, positions, len(self.rates) - 1)

    def _drive(self, chain: str, positions: Any, slot: int) -> None:
        """Let noise of some covariance enter a chain."""
        for (i, a), (j, b) in product(enumerate(self.states), repeat=2):
            if a.chain == b.chain == chain and min(a.order, b.order) >= 0:
                self.noise[i, j], self.slot[i, j] = positions[a.copy, b.copy], slot
                self.forms[1, i, j] = form(slot, a.order, b.order)

    def _link_states(self) -> None:
        for (i, a), (j, b) in product(enumerate(self.states), repeat=2):
            if (a.copy, a.chain) == (b.copy, b.chain) and a.order >= b.order:
                slot = self.slot[j, j] if b.order == 0 else 0
                self.transition[i, j] = 1.0
                self.forms[0, i, j] = form(slot, a.order - b.order)

    def _rows(self, kind: str) -> Any:
        """Return the loadings that add up each copy's value, slope or integral."""
        return np.array(
            [
                [(state.copy, state.kind) == (copy, kind) for state in self.states]
                for copy in range(len(self.copies))
            ],
            dtype=float,
        )

    def _add_markers(self) -> None:
        markers = self.layout.markers
        self.design = self._rows("value").astype(np.int64)
        if self.shared:
            loadings = [
                self._add(
                    tagged("loading", tag), 0.0, "real", marker.sd / markers[0].sd
                )
                for marker, tag in zip(markers[1:], self.tags[1:], strict=True)
            ]
            self.design = np.outer([1, *loadings], self.design)
        self.scale = np.zeros(len(markers), dtype=np.int64)
        for k, (marker, tag) in enumerate(zip(markers, self.tags, strict=True)):
            if marker.family == "gaussian":
                start = 0.8 * marker.noise * marker.sd**2
                self.scale[k] = self._add(tagged("sigma2", tag), start, "variance")
            elif marker.family == "negative-binomial":
                self.scale[k] = self._add(tagged("dispersion", tag), 0.3, "variance")

    def _add_associations(self) -> None:
        causes = self.layout.causes or []
        life = self.layout.lifetime
        per_time = {"value": 1.0, "slope": life, "cumulative": 1 / life}
        self.linked = np.vstack([self._rows(kind) for kind in self.kinds])
        self.weights = np.array(
            [
                [
                    self._add(
                        tagged(ASSOCIATION + kind, tag, cause),
                        0.0,
                        "real",
                        per_time[kind] / self.layout.markers[k].sd,
                    )
                    for kind in self.kinds
                    for k, tag in enumerate(self.copies)
                ]
                for cause in (causes if len(causes) > 1 else [None])
            ]
        )
