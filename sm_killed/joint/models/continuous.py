"""The joint model in continuous time: sums of processes, and exact transitions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ...core import tables
from ...core.formulas import quote
from ...exceptions import DataError
from ..data.keywords import CONTINUOUS_KEYWORDS, DATA_KEYWORDS, some_of
from ..data.time_axis import CONTINUOUS
from ..parameters.associations import ASSOCIATIONS
from ..parameters.dynamics import Dynamics
from ..parameters.processes import PROCESSES, ProcessModel, check_slopes
from ..parameters.structure import ContinuousStructure, Parameter
from .killed import KilledStateSpace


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

    _axis = CONTINUOUS
    _data_keywords = DATA_KEYWORDS + CONTINUOUS_KEYWORDS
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
        self._chosen = (
            [PROCESSES[name] for name in self.process],
            [ASSOCIATIONS[name] for name in self.association],
        )
        check_slopes(*self._chosen)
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
        layout = self._panel.layout
        self._processes = ProcessModel(layout, *self._chosen, self.shared)
        dynamics = self._processes.dynamics()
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
            hazard_terms=(),  # the parameters may mean something else now
            is_polynomial=not is_own,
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
