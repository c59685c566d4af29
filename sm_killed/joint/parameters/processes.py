"""The Gaussian processes of a `JointModel`, as one linear state-space model.

States come in *chains*, in which each state integrates the one before it: a slope, a
value, and that value's integral. A process starts one state of its chain at random, or
drives it with noise, or both. A marker's true value is its trend plus the values of all
its chains. A new process is an entry in `PROCESSES`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np

from ...core.tables import Floats, Integers
from ..data.layout import Layout
from ..kernel.transitions import form
from .associations import INTEGRAL, SLOPE, VALUE, Association
from .dynamics import ASSOCIATION, Dynamics, tagged
from .structure import ContinuousStructure, Parameter

_ORDER_NAMES = {SLOPE: "slope", VALUE: "value", INTEGRAL: "cumulative"}
_REVERSIONS_IN_A_LIFE = 3  # where the search for a rate begins
# A typical life sets the starts and sizes. It counts as no less than this share of the
# longest, since where most die at once, it is the others who show the processes.
_LEAST_LIFE = 0.1


@dataclass(frozen=True)
class Process:
    """One source of variation between subjects or over time.

    Attributes
    ----------
    name : str
        The value of ``process=`` that asks for it.
    chain : str
        Processes may share a chain, if no more than one of them has noise.
    order : {SLOPE, VALUE}
        The state that it acts on.
    has_noise : bool
        Whether noise drives that state. If not, the process is a random effect, and is
        correlated with the others of its chain.
    reverts : bool
        Whether the state reverts to zero, at an estimated rate. It is then stationary,
        and the process's variance is that of the state, not that of the noise.
    """

    name: str
    chain: str
    order: int
    has_noise: bool = False
    reverts: bool = False

    @property
    def time_power(self) -> int:
        """The power of time that turns its variance into that of a value."""
        return (self.has_noise and not self.reverts) - 2 * self.order

    def is_rough_in(self, order: int) -> bool:
        """Tell whether its states of some order are as rough as Brownian motion."""
        return self.has_noise and self.order >= order


PROCESSES = {
    process.name: process
    for process in (
        Process("intercept", "level", VALUE),
        Process("slope", "level", SLOPE),
        Process("brownian", "level", VALUE, has_noise=True),
        Process("ou", "ou", VALUE, has_noise=True, reverts=True),
        Process("integrated-ou", "integrated-ou", SLOPE, has_noise=True, reverts=True),
    )
}


def check_slopes(
    processes: Sequence[Process], associations: Sequence[Association]
) -> None:
    """Refuse an association with a slope that the processes do not have."""
    for association in associations:
        if association.order != SLOPE:
            continue
        if rough := [p.name for p in processes if p.is_rough_in(VALUE)]:
            raise ValueError(
                f"association={association.name!r} has no meaning with "
                f"process={rough[0]!r}, whose paths have no slope. Use 'integrated-ou'."
            )
        if all(process.order != SLOPE for process in processes):
            raise ValueError(
                f"association={association.name!r} needs process='slope' or "
                "'integrated-ou': with a random intercept alone, all subjects have one "
                "slope."
            )


@dataclass(frozen=True)
class _State:
    copy: int  # the marker that it belongs to, or 0 if shared
    chain: str
    order: int


class ProcessModel:
    """The states, parameters and matrices of a sum of processes.

    Each matrix is kept as positions in the vector ``[0, 1, *parameters]``.

    Parameters
    ----------
    shared : bool
        Whether all markers load on one copy of the processes, or each has its own.
    """

    def __init__(
        self,
        layout: Layout,
        processes: Sequence[Process],
        associations: Sequence[Association],
        shared: bool,
    ) -> None:
        self.layout, self.processes = layout, processes
        self.associations, self.shared = associations, shared
        self.life = max(layout.lifetime, _LEAST_LIFE * layout.follow_up[1])
        self.tags = [layout.marker_tag(k) for k in range(len(layout.markers))]
        self.copies = [None] if shared else self.tags
        chains = list(dict.fromkeys(process.chain for process in processes))
        self.states = self._list_states(chains)
        self.state_names = [
            tagged(f"{s.chain}.{_ORDER_NAMES[s.order]}", self.copies[s.copy])
            for s in self.states
        ]
        m = len(self.states)
        self.parameters: list[Parameter] = []
        self.blocks: list[Any] = []
        self.transition = np.zeros((m, m))
        self.forms = np.zeros((2, m, m), dtype=np.int64)
        # `slot` is the position among the rates of each entry of the noise.
        self.noise, self.initial, self.slot = np.zeros((3, m, m), dtype=np.int64)
        self.rates = [0]
        for chain in chains:
            self._add_chain(
                [process for process in processes if process.chain == chain]
            )
        self._add_markers()
        self._add_associations()

    def dynamics(self) -> Dynamics:
        """Return what the engine needs."""
        rows = self._rows(VALUE)
        signals: dict[str, Any] = {"aging": (rows[0], None)}
        if not self.shared:
            signals = {m.name: (rows[k], k) for k, m in enumerate(self.layout.markers)}
        lowest = min(VALUE, *(association.order for association in self.associations))
        links = list(product(self.associations, range(len(self.copies))))
        return Dynamics(
            self.parameters,
            self.structure,
            signals,
            hazard_terms=[self._describe(*link) for link in links],
            forms=self.forms,
            links=[] if self.shared else links,
            blocks=self.blocks,
            rough=any(process.is_rough_in(lowest) for process in self.processes),
            is_polynomial=True,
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

    def _list_states(self, chains: Sequence[str]) -> list[_State]:
        """List each chain's states, from its lowest process to the hazard's needs."""
        highest = max(VALUE, *(association.order for association in self.associations))
        lowest = {
            c: min(p.order for p in self.processes if p.chain == c) for c in chains
        }
        return [
            _State(copy, chain, order)
            for copy in range(len(self.copies))
            for chain in chains
            for order in range(lowest[chain], highest + 1)
        ]

    def _add(self, *declaration: Any) -> int:
        """Declare a parameter; return its position."""
        self.parameters.append(Parameter(*declaration))
        return len(self.parameters) + 1

    def _add_covariance(self, processes: Sequence[Process]) -> Integers:
        """Declare a covariance over copies and processes; return its positions."""
        members = list(product(range(len(self.copies)), processes))
        names = [tagged(process.name, self.copies[copy]) for copy, process in members]
        sizes = [
            self.layout.markers[copy].sd ** 2 / self.life**process.time_power
            for copy, process in members
        ]
        positions = np.zeros((len(members), len(members)), dtype=np.int64)
        for i, name in enumerate(names):
            # The processes share the marker's variance, and leave some to its noise.
            start = sizes[i] / max(len(self.processes), 1.5)
            positions[i, i] = self._add(f"var.{name}", start, "variance", sizes[i])
        for i, j in combinations(range(len(members)), 2):
            scale = np.sqrt(sizes[i] * sizes[j])
            position = self._add(f"cov.{names[i]}.{names[j]}", 0.0, "real", scale)
            positions[i, j] = positions[j, i] = position
        if len(members) > 1:
            declared = np.array([parameter.name for parameter in self.parameters])
            self.blocks.append(declared[positions - 2])
        return positions

    def _where(self, processes: Sequence[Process]) -> Any:
        """Return the mesh of the states that some processes act on, copy by copy."""
        index = [
            self.states.index(_State(copy, process.chain, process.order))
            for copy, process in product(range(len(self.copies)), processes)
        ]
        return np.ix_(index, index)

    def _add_chain(self, processes: Sequence[Process]) -> None:
        if effects := [process for process in processes if not process.has_noise]:
            self.initial[self._where(effects)] = self._add_covariance(effects)
        slots = {}  # of the rate, by the order of the state that reverts
        for process in processes:
            if not process.has_noise:
                continue
            positions = self._add_covariance([process])
            if process.reverts:
                start = _REVERSIONS_IN_A_LIFE / self.life
                slots[process.order] = len(self.rates)
                self.rates.append(self._add(f"rate.{process.name}", start, "positive"))
                self.initial[self._where([process])] = positions
            self._drive(process, positions, slots.get(process.order, 0))
        for (i, a), (j, b) in self._pairs(processes[0].chain):
            if a.copy == b.copy and a.order >= b.order:  # a integrates b, or is b
                self.transition[i, j] = 1.0
                self.forms[0, i, j] = form(slots.get(b.order, 0), a.order - b.order)

    def _drive(self, process: Process, positions: Integers, slot: int) -> None:
        """Let noise enter a process's state, and through it the states above."""
        for (i, a), (j, b) in self._pairs(process.chain):
            integrals = a.order - process.order, b.order - process.order
            if min(integrals) >= 0:
                self.noise[i, j], self.slot[i, j] = positions[a.copy, b.copy], slot
                self.forms[1, i, j] = form(slot, *integrals)

    def _pairs(self, chain: str) -> Any:
        """Return all pairs of a chain's states, each with its position."""
        members = [(i, s) for i, s in enumerate(self.states) if s.chain == chain]
        return product(members, repeat=2)

    def _rows(self, order: int) -> Floats:
        """Return the loadings that add up each copy's value, slope or integral."""
        return np.array(
            [
                [(state.copy, state.order) == (copy, order) for state in self.states]
                for copy in range(len(self.copies))
            ],
            dtype=float,
        )

    def _add_markers(self) -> None:
        markers = self.layout.markers
        self.design = self._rows(VALUE).astype(np.int64)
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
            if name := marker.law.scale_name:
                start = marker.law.starting_scale(marker.noise * marker.sd**2)
                self.scale[k] = self._add(tagged(name, tag), start, "variance")

    def _add_associations(self) -> None:
        life, markers = self.life, self.layout.markers
        self.linked = np.vstack([self._rows(a.order) for a in self.associations])
        self.weights = np.array(
            [
                [
                    self._add(
                        tagged(ASSOCIATION + association.name, tag, cause),
                        0.0,
                        "real",
                        life**-association.order / markers[k].sd,
                    )
                    for association in self.associations
                    for k, tag in enumerate(self.copies)
                ]
                for cause in self.layout.cause_tags
            ]
        )

    def _describe(self, association: Association, copy: int) -> str:
        """Write out one term of the log hazard."""
        name = tagged(ASSOCIATION + association.name, self.copies[copy])
        marker = f"true {self.layout.markers[copy].name}"
        what = "the shared process" if self.shared else marker
        return f"{name} * {association.phrase}{what} at t"
