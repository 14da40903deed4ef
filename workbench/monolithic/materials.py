"""Attenuation of scintillators, from the Elam tables in xraydb."""

import numpy as np
from numpy.typing import ArrayLike

from workbench.core.errors import WorkbenchError, require_positive

#: Formula and density in g/cm3.
MATERIALS = {
    "LYSO": ("Lu1.8Y0.2SiO5", 7.1),
    "LSO": ("Lu2SiO5", 7.4),
    "BGO": ("Bi4Ge3O12", 7.13),
    "NaI": ("NaI", 3.67),
    "CsI": ("CsI", 4.51),
    "GAGG": ("Gd3Al2Ga3O12", 6.63),
    "LaBr3": ("LaBr3", 5.08),
    "YAP": ("YAlO3", 5.37),
}

# The tables end at 800 keV. Each process then follows the power law of their last stretch, which holds
# until pair production matters.
_TABLE_END = (700.0, 800.0)
_ENERGY_RANGE = (1.0, 2000.0)


def _composition(material: str, density: float | None) -> tuple[str, float]:
    # "LYSO:Ce" and "NaI(Tl)" name an activator, which is too dilute to attenuate.
    host = str(material).split(":")[0].lower().removesuffix("(tl)").removesuffix("(ce)").strip()
    formula, usual = {name.lower(): entry for name, entry in MATERIALS.items()}.get(host, (material, None))
    if density is None and usual is None:
        raise WorkbenchError(
            f"Unknown material {material!r}. Choose one of {', '.join(MATERIALS)}, "
            "or give a chemical formula and its density in g/cm3."
        )
    return formula, require_positive("The density", usual if density is None else density, "g/cm3")


def _coefficient(process: str, material: str, energies: ArrayLike, density: float | None) -> np.ndarray:
    import xraydb

    formula, density = _composition(material, density)
    kev = np.atleast_1d(np.asarray(energies, float))
    if not np.all((kev >= _ENERGY_RANGE[0]) & (kev <= _ENERGY_RANGE[1])):
        raise WorkbenchError(
            f"Cross-sections are known from {_ENERGY_RANGE[0]:g} to {_ENERGY_RANGE[1]:g} keV; "
            f"got {kev.min():g} to {kev.max():g}."
        )
    tabulated = np.append(np.minimum(kev, _TABLE_END[1]), _TABLE_END)
    try:
        per_mm = xraydb.material_mu(formula, 1000 * tabulated, density, kind=process) / 10
    except (ValueError, ZeroDivisionError) as error:
        raise WorkbenchError(f"{material!r} is not a chemical formula such as Lu2SiO5.") from error
    power = np.log(per_mm[-1] / per_mm[-2]) / np.log(_TABLE_END[1] / _TABLE_END[0])
    return per_mm[:-2] * (kev / tabulated[:-2]) ** power


def cross_sections(
    material: str, energies: ArrayLike, density: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Photoelectric and Compton attenuation in 1/mm at `energies` in keV."""
    photo, compton = (_coefficient(kind, material, energies, density) for kind in ("photo", "incoh"))
    return photo, compton


def attenuation_of(material: str, energy: float = 511.0, density: float | None = None) -> float:
    """Narrow-beam attenuation coefficient in 1/mm, Rayleigh scatter included.

    Parameters
    ----------
    material
        A name from `MATERIALS`, or a chemical formula.
    energy
        Gamma energy in keV.
    density
        In g/cm3. A formula needs it; a named material has its usual one.
    """
    return float(sum(_coefficient(kind, material, energy, density)[0] for kind in ("photo", "incoh", "coh")))
