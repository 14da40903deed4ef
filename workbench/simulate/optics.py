"""Scintillation light by solid angle, with mirror images in the reflecting faces.

Every sensor sees a point of light alike, so one table over offsets serves them all. Its step divides the
pitch, which gives all sensors the same interpolation weights.
"""

from functools import lru_cache

import numpy as np

from workbench.simulate import kernels
from workbench.simulate.camera import Camera

#: Optical grease between crystal and sensors, in mm. It keeps the light finite at the face itself.
COUPLING = 0.1

#: Table steps across the crystal and through it: 0.4 and 0.25 mm in the paper's camera.
_STEPS_ACROSS, _STEPS_DEEP = 128, 60
_MOST_STEPS_A_PITCH = 32


def crystal_size(camera: Camera) -> np.ndarray:
    """Width along x, width along y and thickness in mm."""
    return np.array([camera.width_x, camera.width_y, camera.thickness], float)


def sensor_positions(camera: Camera) -> dict[str, np.ndarray]:
    """`sensor_x`, `sensor_y` and `sensor_z` of each channel in mm."""
    planes = [camera.thickness + camera.window if face == "back" else -camera.window for face in camera.faces]
    z, y, x = np.meshgrid(
        np.array(planes, float),
        cell_centres(camera.width_y, camera.rows),
        cell_centres(camera.width_x, camera.cols),
        indexing="ij",
    )
    return {"sensor_x": x.ravel(), "sensor_y": y.ravel(), "sensor_z": z.ravel()}


def cell_centres(width: float, cells: int) -> np.ndarray:
    """Centres of equal cells that tile a `width` about 0."""
    return (np.arange(cells) - (cells - 1) / 2) * width / cells


def _share(dx: np.ndarray, dy: np.ndarray, height: np.ndarray, half_x: float, half_y: float) -> np.ndarray:
    """The share of isotropic light that meets a rectangle centred (dx, dy, height) away."""

    def corner(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.arctan(x * y / (height * np.sqrt(x * x + y * y + height * height)))

    left, right, low, high = dx - half_x, dx + half_x, dy - half_y, dy + half_y
    return (corner(right, high) - corner(left, high) - corner(right, low) + corner(left, low)) / (4 * np.pi)


@lru_cache(maxsize=2)
def light_table(camera: Camera) -> np.ndarray:
    """Photoelectrons per keV along (phase in x, phase in y, depth, row offset, column offset)."""
    phases = min(_STEPS_ACROSS // max(camera.rows, camera.cols), _MOST_STEPS_A_PITCH)
    reach = 2 if camera.side_reflectivity else 1

    def distances(sensors: int, width: float) -> tuple[np.ndarray, np.ndarray]:
        offsets = np.arange(-reach * sensors, reach * sensors + 1) + 0.5
        pitches = np.abs(offsets - np.linspace(0, 1, phases + 1)[:, None])
        distinct, index = np.unique(pitches.round(9), return_inverse=True)
        return distinct * width / sensors, index.reshape(pitches.shape)

    (dx, along_x), (dy, along_y) = (
        distances(camera.cols, camera.width_x),
        distances(camera.rows, camera.width_y),
    )
    halves = camera.fill * camera.width_x / camera.cols / 2, camera.fill * camera.width_y / camera.rows / 2
    plane = camera.thickness + camera.window + COUPLING
    mirror = camera.reflectivity if len(camera.faces) == 1 else 0.0
    table = np.empty(
        (phases + 1, phases + 1, _STEPS_DEEP + 1, along_y.shape[1], along_x.shape[1]), np.float32
    )
    for k, depth in enumerate(np.linspace(0, camera.thickness, _STEPS_DEEP + 1)):
        share = _share(dx, dy[:, None], plane - depth, *halves)
        share += mirror * _share(dx, dy[:, None], plane + depth, *halves)
        table[:, :, k] = share[along_y[None, :, :, None], along_x[:, None, None, :]]
    table *= camera.light_yield * camera.efficiency
    return table


def expected_light(camera: Camera, sites: np.ndarray, events: int) -> np.ndarray:
    """Mean photoelectrons (event, detector) from `sites`, whose rows are (event, x, y, z, keV)."""
    light = np.zeros((events, len(camera.faces), camera.rows, camera.cols), np.float32)
    on_entrance = np.array([face == "entrance" for face in camera.faces])
    table = light_table(camera)
    kernels.share_light(
        sites, crystal_size(camera), table, float(camera.side_reflectivity), on_entrance, light
    )
    return light.reshape(events, camera.channels)
