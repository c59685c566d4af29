"""Frailty mixtures for lifetimes, after Koenker and Gu.

`mixture` and `gamma` hold the public models, on the base class in `model`. A table
goes through the folders in this order: `data`, `likelihood`, `fit`, and then `predict`
and `inference`, which `results` presents. The mixture itself is found by
`sm_killed.mixing`, to which `likelihood.mixture` gives the lifetimes' kernel.
"""

from ..core.inference.profile import Profile
from ..core.inference.wald import HypothesisTest
from .data.life_tables import EarlyHazard, early_hazard, life_table
from .gamma import GammaFrailty, GammaFrailtyResults
from .inference.bootstrap import Bootstrap
from .mixture import FrailtyMixture
from .results.mixture import FrailtyMixtureResults
from .spacings import SpacingsTest

__all__ = [
    "Bootstrap",
    "EarlyHazard",
    "FrailtyMixture",
    "FrailtyMixtureResults",
    "GammaFrailty",
    "GammaFrailtyResults",
    "HypothesisTest",
    "Profile",
    "SpacingsTest",
    "early_hazard",
    "life_table",
]
