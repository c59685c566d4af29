"""The four models of Table 6.1 in Pavlov (2010)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from ...core import tables
from ..parameters.dynamics import Dynamics
from ..parameters.structure import Parameter, Structure
from .killed import KilledStateSpace


class _TableModel(KilledStateSpace):
    """What the four share: one marker, their parameters, and three kinds of start."""

    sign_groups: ClassVar[Any] = [("association.aging", "loading.aging")]
    # The covariance at step 0 of the stationary parts, and of a unit of aging.
    _stationary: ClassVar[Any] = np.diag([0.0, 1.0])
    _unit: ClassVar[Any]

    def __init__(
        self, endog: Any, exog: Any = None, *, initial: str = "zero", **keywords: Any
    ) -> None:
        self.initial = tables.choice(
            "initial", initial, ("zero", "stationary", "estimated")
        )
        super().__init__(endog, exog, **keywords)

    @property
    def _signal_sd(self) -> float:
        """The spread of the marker without its noise, roughly."""
        marker = self._panel.layout.markers[0]
        return marker.sd * np.sqrt(1 - 0.9 * marker.noise)

    def _declare(
        self, ar: float, loading: float, aging_sd: float, *others: Parameter
    ) -> list[Parameter]:
        """Return the parameters; `aging_sd` is the spread of aging in mid-life."""
        if len(self.marker_sd) > 1:
            raise ValueError(
                f"{type(self).__name__} takes one marker. For several, subclass "
                "KilledStateSpace or use JointModel."
            )
        (marker,) = self._panel.layout.markers
        estimated = [Parameter("initial.var", 1.0, "variance", aging_sd**2)]
        return [
            Parameter("ar", ar, "correlation"),
            Parameter("loading.aging", loading * self._signal_sd),
            *others,
            Parameter("sigma2", 0.9 * marker.noise * marker.sd**2, "variance"),
            Parameter("association.aging", scale=1 / aging_sd),
            *(estimated if self.initial == "estimated" else []),
        ]

    def starts(self) -> Sequence[Mapping[str, float]]:
        # A marker that looks like noise may be seeing an aging that has no memory.
        marker = self._panel.layout.markers[0]
        white = {
            "ar": 0.0,
            "loading.aging": 0.8 * marker.sd,
            "sigma2": marker.sd**2 / 3,
        }
        return [white] if marker.noise > 0.9 else []

    def _dynamics(self) -> Dynamics:
        # A subclass's own structure may compute anything.
        is_in_table = type(self).structure.__module__ == __name__
        return replace(super()._dynamics(), is_polynomial=is_in_table)

    def _initial_cov(self, p: Mapping[str, float]) -> Any:
        if self.initial == "zero":
            return None
        if self.initial == "stationary":
            return self._stationary
        return self._stationary * (1 - self._unit) + p["initial.var"] * self._unit


class KilledRandomWalk(_TableModel):
    """Model I: aging is a random walk, and the marker also sees an unrelated AR(1).

    Parameters
    ----------
    initial : {"zero", "stationary", "estimated"}
        At step 0, every state is zero; or the stationary ones have their stationary
        law; or aging also has a variance, ``initial.var``, that is estimated.
    **keywords
        See `KilledStateSpace` and its `from_formula`.
    """

    sign_groups: ClassVar = [*_TableModel.sign_groups, ("loading.serial",)]
    state_names: ClassVar = ["aging", "serial"]
    _unit = np.diag([1.0, 0.0])

    def parameters(self) -> Sequence[Parameter]:
        spread = np.sqrt(self.lifetime)
        serial = Parameter("loading.serial", 0.5 * self._signal_sd)
        return self._declare(0.6, 1 / spread, spread, serial)

    def starts(self) -> Sequence[Mapping[str, float]]:
        sd = self._signal_sd
        return [
            {"ar": 0.97, "loading.serial": 0.7 * sd},
            {"ar": -0.97, "loading.serial": 0.1 * sd},
        ]

    def structure(self, p: Mapping[str, float]) -> Structure:
        return Structure(
            transition=[[1, 0], [0, p["ar"]]],
            state_cov=[[1, 0], [0, 1 - p["ar"] ** 2]],
            design=[p["loading.aging"], p["loading.serial"]],
            obs_var=p["sigma2"],
            association=[p["association.aging"], 0],
            initial_cov=self._initial_cov(p),
        )


class KilledAR(_TableModel):
    """Model II: aging is an AR(1) of unit variance, and the marker sees it.

    The keywords are those of `KilledRandomWalk`.
    """

    state_names: ClassVar = ["aging"]
    _stationary = _unit = np.ones((1, 1))

    def parameters(self) -> Sequence[Parameter]:
        return self._declare(0.95, 1.1, 1.0)

    def structure(self, p: Mapping[str, float]) -> Structure:
        return Structure(
            transition=p["ar"],
            state_cov=1 - p["ar"] ** 2,
            design=p["loading.aging"],
            obs_var=p["sigma2"],
            association=p["association.aging"],
            initial_cov=self._initial_cov(p),
        )


class KilledIntegratedAR(_TableModel):
    """Model III: aging is an integrated AR(1), and the marker sees it.

    The keywords are those of `KilledRandomWalk`.
    """

    # The same model as Table 6.1's pair (today, yesterday), in better conditioned form.
    state_names: ClassVar = ["aging", "change"]
    _unit = np.diag([1.0, 0.0])
    _seen: ClassVar = (1, 0)

    def parameters(self) -> Sequence[Parameter]:
        spread = np.sqrt(self.lifetime)
        return self._declare(0.0, 1.2 / spread, spread)

    def starts(self) -> Sequence[Mapping[str, float]]:
        step = self._signal_sd / np.sqrt(self.lifetime)
        starts = [
            {"ar": 0.9, "loading.aging": 0.3 * step},
            {"ar": -0.7, "loading.aging": 2.5 * step},
        ]
        if self.initial == "estimated":  # subjects may differ mostly from birth
            born = {"loading.aging": 0.05 * step, "initial.var": 200 * self.lifetime}
            starts.append({"ar": 0.95} | born)
        return starts

    def structure(self, p: Mapping[str, float]) -> Structure:
        noise, loading = 1 - p["ar"] ** 2, p["loading.aging"]
        return Structure(
            transition=[[1, p["ar"]], [0, p["ar"]]],
            state_cov=[[noise, noise], [noise, noise]],
            design=[loading * self._seen[0], loading * self._seen[1]],
            obs_var=p["sigma2"],
            association=[p["association.aging"], 0],
            initial_cov=self._initial_cov(p),
        )


class KilledAgingRate(KilledIntegratedAR):
    """Model IV: aging is an integrated AR(1), and the marker sees its daily change.

    The keywords are those of `KilledRandomWalk`.
    """

    _seen = (0, 1)

    def parameters(self) -> Sequence[Parameter]:
        return self._declare(0.95, 1.1, min(self.lifetime, 5 * self.lifetime**0.5))

    starts = _TableModel.starts
