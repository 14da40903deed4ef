"""Where energy is left in the crystal: by the source's photons, Na-22's second line and Lu-176."""

from enum import IntEnum
from functools import lru_cache

import numpy as np

from workbench.monolithic.materials import attenuation_of, cross_sections
from workbench.simulate import kernels
from workbench.simulate.camera import Camera
from workbench.simulate.optics import crystal_size

HIGH_LINE = 1274.5  # keV
LUTETIUM_GAMMAS = (306.8, 201.8, 88.3)  # keV, in cascade after each beta
LUTETIUM_BETA_END = 593.0  # keV

#: Below this many keV a photon travels micrometres, so its cross sections need not be followed down.
_SOFTEST = 10


class Origin(IntEnum):
    """What caused a simulated event."""

    SOURCE = 0
    HIGH_LINE = 1
    BACKGROUND = 2
    NOISE = 3


@lru_cache(maxsize=8)
def cross_section_table(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Photoelectric and Compton attenuation in 1/mm, indexed by keV. Without scatter all of it absorbs."""
    highest = max(camera.energy, HIGH_LINE if camera.high_line else max(LUTETIUM_GAMMAS))
    energies = np.maximum(np.arange(int(highest) + 2.0), _SOFTEST)
    table = np.array(cross_sections(camera.material, energies, camera.density))
    # Rayleigh scatter is not followed. Its few per cent go to the other two processes, so that depths obey
    # the attenuation that a calibration looks up for the material.
    narrow_beam = attenuation_of(camera.material, camera.energy, camera.density)
    photoelectric, compton = table * narrow_beam / table[:, int(camera.energy + 0.5)].sum()
    return (photoelectric, compton) if camera.scatter else (photoelectric + compton, np.zeros_like(compton))


def attenuation_at(camera: Camera, energy: np.ndarray | float) -> np.ndarray:
    """The attenuation in 1/mm with which photons of `energy` keV are simulated."""
    photoelectric, compton = cross_section_table(camera)
    return (photoelectric + compton)[np.add(energy, 0.5).astype(int)]


def _beam_photons(
    camera: Camera, rng: np.random.Generator, entries: np.ndarray, direction: np.ndarray, energy: np.ndarray
) -> np.ndarray:
    """First interactions (photon, 3): Beer-Lambert along each photon's chord, given that it interacts."""
    size = crystal_size(camera)
    chord = np.full(len(entries), size[2] / direction[2])
    for axis in np.flatnonzero(direction[:2]):
        wall = np.copysign(size[axis] / 2, direction[axis])
        chord = np.minimum(chord, (wall - entries[:, axis]) / direction[axis])
    attenuation = attenuation_at(camera, energy)
    path = -np.log1p(rng.random(len(entries)) * np.expm1(-attenuation * chord)) / attenuation
    return np.column_stack([entries, np.zeros(len(entries))]) + path[:, None] * direction


def _lutetium(
    camera: Camera, rng: np.random.Generator, events: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The betas of decays at `places` as sites, and their gammas as photons at their first interaction."""
    # An allowed spectrum in a heavy nucleus, whose field lifts the soft end: about W^2 (Q - T)^2.
    kinetic = np.linspace(0, LUTETIUM_BETA_END, 256)
    cumulative = np.cumsum(((kinetic + kernels.ELECTRON_MASS) * (LUTETIUM_BETA_END - kinetic)) ** 2)
    betas = np.interp(rng.uniform(cumulative[0], cumulative[-1], len(events)), cumulative, kinetic)
    decay = np.repeat(np.arange(len(events)), len(LUTETIUM_GAMMAS))
    energy = np.tile(LUTETIUM_GAMMAS, len(events))
    directions = rng.normal(size=(len(decay), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    first = places[decay] + directions * rng.exponential(1 / attenuation_at(camera, energy))[:, None]
    return np.column_stack([events, places, betas]), np.column_stack(
        [events[decay], first, energy, directions]
    )


def deposit(
    camera: Camera, rng: np.random.Generator, entries: np.ndarray, direction: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One event for each entry point (event, 2) of a photon that travels along `direction`.

    Returns the sites, with rows (event, x, y, z, keV), each event's first site (event, 3) and its `Origin`.
    """
    size = crystal_size(camera)
    origin = np.searchsorted(np.cumsum(camera.intruders), rng.random(len(entries)), "right")
    origin = (origin + 1) % len(Origin)
    first = np.full((len(entries), 3), np.nan)

    beam = np.flatnonzero(origin <= Origin.HIGH_LINE)
    energy = np.where(origin[beam] == Origin.SOURCE, camera.energy, HIGH_LINE)
    first[beam] = _beam_photons(camera, rng, entries[beam], direction, energy)
    photons = np.column_stack([beam, first[beam], energy, np.tile(direction, (len(beam), 1))])

    decays = np.flatnonzero(origin == Origin.BACKGROUND)
    first[decays] = (rng.random((len(decays), 3)) - (0.5, 0.5, 0)) * size
    betas, gammas = _lutetium(camera, rng, decays, first[decays])

    photons = np.concatenate([photons, gammas])
    sites = np.empty((len(photons) * kernels.MAX_SITES, 5))
    count = kernels.transport(rng, photons, size, *cross_section_table(camera), sites)
    return np.concatenate([sites[:count], betas]), first, origin
