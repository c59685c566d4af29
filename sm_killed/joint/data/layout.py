"""How a model reads a table: its columns, formulas, families and time axis."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...core.formulas import Design
from ...exceptions import DataError
from .families import FAMILIES, Family, Gaussian
from .outcomes import OutcomeColumns
from .time_axis import CONTINUOUS, STEPS, Steps, TimeAxis
from .time_columns import Line


@dataclass
class Marker:
    """One longitudinal formula. `extra` names known variances, exposures or trials."""

    formula: str
    family: str
    extra: Any = None
    response: Design = field(init=False)
    trend: Design = field(init=False)
    # Where the trend's search begins, and the SD about it, on the linear scale.
    start: list[float] = field(default_factory=list)
    sd: float = 1.0
    varies: bool = False
    noise: float = 0.5  # the share of its variance that successive values do not share
    # Only from format version 1: the times outside which the whole trend is straight.
    span: tuple[float, float] | None = None

    @property
    def name(self) -> str:
        """The formula's left side."""
        return self.response.names[0]

    @property
    def law(self) -> Family:
        """The law of its measurements."""
        return FAMILIES[self.family]


@dataclass
class Layout:
    """How to read a table, and all that a model keeps of the one that it fits.

    Attributes
    ----------
    varying : list of str
        The trends' covariates that change, and keep their last value between rows.
    lines : dict
        The trends' columns that are linear in time, and go on along their lines.
    curves : dict
        The trends' columns that are other functions of time, each with its refusal.
    overrides : bool
        Whether a subclass of `JointModel` has a say. In format version 1, it had none.
    """

    subject: Any
    time: Any
    outcome: OutcomeColumns
    markers: list[Marker]
    axis: TimeAxis
    hazard: Design | None = None
    causes: list[Any] | None = None
    varying: list[str] = field(default_factory=list)
    follow_up: tuple[float, float] = (0.0, 0.0)
    lifetime: float = 1.0  # the median duration
    lines: dict[str, Line] = field(default_factory=dict)
    curves: dict[str, str] = field(default_factory=dict)
    overrides: bool = True

    @property
    def is_gaussian(self) -> bool:
        """Whether all the markers are Gaussian."""
        return all(isinstance(marker.law, Gaussian) for marker in self.markers)

    @property
    def trend_columns(self) -> list[str]:
        """The covariates that the trends read, time apart."""
        used = (c for marker in self.markers for c in marker.trend.columns)
        return [c for c in dict.fromkeys(used) if c != self.time]

    @property
    def time_columns(self) -> list[Any]:
        """The time, and the columns that are linear in it."""
        return [self.time, *self.lines]

    @property
    def trends_are_smooth(self) -> bool:
        """Whether a few nodes integrate the trends, as they do not a step or a wave."""
        return all(m.trend.is_smooth_in(self.time_columns) for m in self.markers)

    @property
    def trends_differ(self) -> bool:
        """Whether subjects may have different trends at one time."""
        common = {name for name, line in self.lines.items() if line.is_common}
        return not common.issuperset(self.trend_columns)

    @property
    def line_sources(self) -> list[Any]:
        """The columns that tell subjects' lines. A new table need not have them."""
        return [name for line in self.lines.values() for name in line.sources]

    @property
    def covariate_columns(self) -> list[str]:
        """The covariates that the trends or the hazard read."""
        return self.trend_columns + (self.hazard.columns if self.hazard else [])

    @property
    def columns(self) -> list[Any]:
        """Every column that a fit reads."""
        used = [self.subject, self.time, *self.outcome.names, *self.trend_columns]
        used += self.line_sources
        for marker in self.markers:
            used += [*marker.response.columns, marker.name, marker.extra]
        used += self.hazard.columns if self.hazard else []
        return [c for c in dict.fromkeys(used) if c is not None]

    def marker_tag(self, marker: int) -> str | None:
        """Return a marker's name, if there are several to tell apart."""
        return self.markers[marker].name if len(self.markers) > 1 else None

    def first_with_trend(self, marker: int) -> int:
        """Return the first marker whose trend has the same design as this one's."""
        own = self.markers[marker]
        for k, other in enumerate(self.markers[:marker]):
            if other.span == own.span and other.trend.is_same_as(own.trend):
                return k
        return marker

    @property
    def cause_tags(self) -> list[Any]:
        """The causes' labels, or None alone if there are not several to tell apart."""
        return self.causes if self.causes and len(self.causes) > 1 else [None]

    def check_continued(self) -> None:
        """Refuse to use the trends away from the rows, if a column has no value."""
        for refusal in self.curves.values():
            raise DataError(refusal)

    def to_plain(self) -> dict[str, Any]:
        """Return plain data for `from_plain`."""
        markers = [
            vars(m) | {"response": m.response.to_plain(), "trend": m.trend.to_plain()}
            for m in self.markers
        ]
        plain = asdict(replace(self, markers=[], hazard=None))
        return plain | {
            "discrete": isinstance(plain.pop("axis"), Steps),
            "markers": markers,
            "hazard": self.hazard and self.hazard.to_plain(),
        }

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Layout":
        """Rebuild a layout from `to_plain`."""
        plain, markers = dict(plain), []
        for saved in map(dict, plain["markers"]):
            response, trend = saved.pop("response"), saved.pop("trend")
            markers.append(Marker(**saved))
            markers[-1].response, markers[-1].trend = (
                Design(**response),
                Design(**trend),
            )
        parts: dict[str, Any] = {
            "axis": STEPS if plain.pop("discrete") else CONTINUOUS,
            "markers": markers,
            "outcome": OutcomeColumns(**plain["outcome"]),
            "hazard": plain["hazard"] and Design(**plain["hazard"]),
            "lines": {c: Line.from_plain(line) for c, line in plain["lines"].items()},
        }
        return cls(**(plain | parts))
