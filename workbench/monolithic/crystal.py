"""What a calibration knows of the crystal, and where it puts the model's nodes."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_positive
from workbench.events.beams import group_beams
from workbench.events.scan import Scan
from workbench.monolithic.grid import DEPTH_NODES, even_nodes, node_spacing
from workbench.monolithic.materials import attenuation_of

_MOST_ABSORPTION = 30  # attenuation lengths in the thickness; more is a mistake of units


@dataclass(frozen=True)
class Crystal:
    """Thickness in mm, attenuation in 1/mm and the source's energy in keV."""

    thickness: float
    attenuation: float
    energy: float

    @classmethod
    def given(
        cls,
        events: xr.Dataset,
        thickness: float | None,
        attenuation: float | None,
        material: str | None,
        density: float | None,
        energy: float | None,
    ) -> "Crystal":
        """From the arguments, with what the events state in place of those left out."""
        facts = events.attrs
        energy = require_positive("The energy", facts.get("energy", 511) if energy is None else energy, "keV")
        thickness = facts.get("thickness") if thickness is None else thickness
        if thickness is None:
            raise WorkbenchError(
                "Calibration needs the crystal's thickness in mm, such as thickness=15 or --thickness 15."
            )
        thickness = require_positive("The thickness", thickness, "mm")
        if attenuation is not None and material is not None:
            raise WorkbenchError("Give the attenuation or the material, not both.")
        if attenuation is None and material is None:
            # A stated attenuation holds at the stated energy only.
            if energy == facts.get("energy", energy) and density is None:
                attenuation = facts.get("attenuation")
            material, density = facts.get("material"), facts.get("density") if density is None else density
        if attenuation is None:
            if material is None:
                raise WorkbenchError(
                    "Calibration needs the crystal's material, such as LYSO, "
                    "or its attenuation in 1/mm, such as 0.083."
                )
            attenuation = attenuation_of(material, energy, density)
        attenuation = require_positive("The attenuation", attenuation, "/mm")
        if attenuation * thickness > _MOST_ABSORPTION or (energy > 400 and attenuation > 0.3):
            raise WorkbenchError(
                f"An attenuation of {attenuation:g} /mm at {energy:g} keV in {thickness:g} mm cannot be "
                "calibrated. Check the units: LYSO at 511 keV has 0.083 /mm, which is 0.83 /cm."
            )
        return cls(thickness, attenuation, energy)


def beam_steps(positions: np.ndarray) -> np.ndarray:
    """The spacing of (beam, 2) positions along x and y; 0 along an axis that was not scanned."""
    from scipy.spatial import KDTree

    nearest = np.median(KDTree(positions).query(positions, 2)[0][:, 1])
    steps = []
    for axis in positions.T:
        gaps = np.diff(np.unique(axis))
        gaps = gaps[gaps > 0.3 * nearest]  # less is a motor's jitter
        steps.append(np.median(gaps) if len(gaps) else nearest * (np.ptp(axis) > 0.3 * nearest))
    return np.array(steps)


def face_extent(events: xr.Dataset, scan: Scan) -> np.ndarray:
    """(low, high) of x and y: half a step past the outermost beams, or the stated width if they span it."""
    points = scan.beams.positions[np.isfinite(scan.photopeaks.peak)]
    steps = beam_steps(points)
    extent = np.column_stack([points.min(axis=0) - steps / 2, points.max(axis=0) + steps / 2])
    if scan.scattered:  # the beams are cells; the events themselves reach as far as they do
        used = scan.positions[scan.beams.order]
        reach = np.array([[part.min(), part.max()] for part in (used.real, used.imag)], float)
        spacing = beam_steps(group_beams(used[:: 1 + len(used) // 100_000]).positions)
        # Positions that only jitter round a grid leave the cells' own margin; others leave none.
        gridded = (reach[:, 0] - extent[:, 0] > 0.3 * steps) & (extent[:, 1] - reach[:, 1] > 0.3 * steps)
        extent = np.where(gridded[:, None], extent, reach + spacing[:, None] * [-0.5, 0.5])
    for axis, name in enumerate("xy"):
        width, span = events.attrs.get(f"width_{name}", 0), np.ptp(points[:, axis])
        if span and abs(width - span) <= max(2 * steps[axis], 0.1 * width) and width > 0.98 * span:
            extent[axis] = extent[axis].mean() + np.array([-0.5, 0.5]) * max(width, span)
    return extent


def model_nodes(extent: np.ndarray, crystal: Crystal, channels: int) -> list[np.ndarray]:
    """Evenly spaced x, y and z whose outer nodes lie on the crystal's faces."""
    spacing = node_spacing(list(extent), channels)
    return [
        *(even_nodes(low, high, spacing) for low, high in extent),
        np.linspace(0, crystal.thickness, DEPTH_NODES),
    ]
