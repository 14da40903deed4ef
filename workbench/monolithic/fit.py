"""What every calibration method hands back."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
import xarray as xr

from workbench.events.scan import Window

#: How the warning starts when a 2-D model is given in place of a 3-D one.
NO_DEPTH = "The data carry no depth information"


class BeamStatus(IntEnum):
    """What a beam gave to the model."""

    GOOD = 0
    FEW_EVENTS = 1  #: too few to rank by depth; the response there rests on its neighbours
    NO_PHOTOPEAK = 2  #: left out
    WEAK_DEPTH = 3  #: its light pattern barely changes with depth
    OFF_POSITION = 4  #: its events lie elsewhere than its stated position; left out
    FLIPPED = 5  #: the paper's density rule turned it against the rest of the crystal


@dataclass
class Fit:
    """A response on its nodes, with the method's own findings."""

    response: np.ndarray  #: (i, j, k, detector) in signal units per keV
    nodes: list[np.ndarray]
    status: np.ndarray  #: (beam) `BeamStatus`
    window: Window | None
    removed: dict[str, int]  #: events by cut
    details: xr.Dataset = field(default_factory=xr.Dataset)
    warnings: list[str] = field(default_factory=list)
