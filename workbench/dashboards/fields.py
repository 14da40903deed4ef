"""Fields that describe a detector. What is left empty is taken from the data."""

from typing import Any

import panel as pn
import xarray as xr

from workbench import monolithic
from workbench.dashboards import parts

_AS_STATED = "As the data state"


class ArrayFields:
    """A pixellated module's rows and columns, and the energy of its photopeak."""

    def __init__(self) -> None:
        self.rows, self.cols = (
            parts.number(name, whole=True, placeholder="as stated") for name in ("Rows", "Columns")
        )
        self.energy = parts.number("Photopeak, keV", placeholder="as stated, or 511")
        self.view = parts.column(parts.row(self.rows, self.cols), self.energy)

    @property
    def values(self) -> dict[str, Any]:
        """The arguments for `map_crystals`."""
        return {"rows": self.rows.value, "cols": self.cols.value, "energy": self.energy.value}


class CrystalFields:
    """A monolithic crystal's thickness and material or attenuation, and the source's energy."""

    def __init__(self) -> None:
        self.thickness, self.energy = parts.number("Thickness, mm"), parts.number("Energy, keV")
        self.material = parts.widget(
            pn.widgets.Select, "Material", options=[_AS_STATED, *monolithic.MATERIALS]
        )
        self.attenuation = parts.number("or attenuation, 1/mm", step=0.001)
        self.view = parts.column(parts.row(self.thickness, self.energy), self.material, self.attenuation)
        self._stated: dict[str, Any] = {}

    def follow(self, events: xr.Dataset) -> None:
        """Show what the data state, in grey."""
        self._stated = events.attrs
        self.thickness.placeholder = (
            f"{events.attrs['thickness']:g}" if "thickness" in events.attrs else "needed"
        )
        self.energy.placeholder = f"{events.attrs.get('energy', 511):g}"
        known = events.attrs.get("material", "needed, or a material")
        self.attenuation.placeholder = (
            f"{events.attrs['attenuation']:.3g}" if "attenuation" in events.attrs else str(known)
        )

    @property
    def values(self) -> dict[str, Any]:
        """The arguments for `calibrate`."""
        return {
            "thickness": self._stated_thickness() if self.thickness.value is None else self.thickness.value,
            "attenuation": self.attenuation.value,
            "energy": self.energy.value,
            "material": None if self.material.value == _AS_STATED else self.material.value,
        }

    def _stated_thickness(self) -> float | None:
        return float(self._stated["thickness"]) if "thickness" in self._stated else None
