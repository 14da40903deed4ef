"""Depth without labels: the Beer-Lambert prior, and the step from an ordering of events to millimetres.

Pedemonte, Pierce and Van Leemput (2017), sections 3.1 and 3.3.
"""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from workbench.core.errors import require_positive


def depth_prior(edges: ArrayLike, attenuation: float) -> xr.DataArray:
    """Probability that a detected photon first interacts in each depth bin (Eq. 10).

    Parameters
    ----------
    edges
        Bin edges in mm from the entrance face.
    attenuation
        In 1/mm.
    """
    depths = np.asarray(edges, float)
    absorbed = -np.diff(np.exp(-require_positive("The attenuation", attenuation, "/mm") * depths))
    centres = ("k", (depths[1:] + depths[:-1]) / 2, {"units": "mm", "long_name": "depth"})
    attrs = {"units": "1", "long_name": "probability of first interaction"}
    return xr.DataArray(absorbed / absorbed.sum(), {"z": centres}, "k", "depth_prior", attrs)


def depth_quantile(fraction: ArrayLike, thickness: float, attenuation: float) -> np.ndarray:
    """The depth in mm above which `fraction` of the detected photons interact (Eq. 15, inverted)."""
    return -np.log1p(np.asarray(fraction) * np.expm1(-attenuation * thickness)) / attenuation


def depth_from_rank(
    coordinate: np.ndarray, thickness: float, attenuation: float, weights: np.ndarray | None = None
) -> np.ndarray:
    """Depths in mm of one beam's events, from any coordinate that grows with depth.

    With `weights`, it is the weighted events that come to follow the Beer-Lambert law.
    """
    # Events on a face of the crystal tie. Left to an unstable sort, rounding elsewhere would reshuffle them.
    order = np.argsort(coordinate + np.linspace(0, 1e-9, len(coordinate)) * np.abs(coordinate).max(initial=0))
    mass = np.ones(len(order)) if weights is None else weights[order] + 1e-9
    fraction = np.empty(len(order))
    fraction[order] = (np.cumsum(mass) - mass / 2) / mass.sum()
    return depth_quantile(fraction, thickness, attenuation)


def light_shapes(signals: np.ndarray) -> np.ndarray:
    """Square roots of each event's shares of the light, in which Poisson noise is the same everywhere."""
    light = np.maximum(signals, 0, dtype=np.float32)
    light /= np.maximum(light.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return np.sqrt(light, out=light)


def principal_axis(centred: np.ndarray) -> np.ndarray:
    """The unit vector along which the rows of `centred` vary most."""
    from scipy.linalg import eigh

    last = centred.shape[1] - 1
    return eigh(centred.T @ centred, subset_by_index=(last, last), check_finite=False)[1][:, 0]


def principal_coordinate(signals: np.ndarray) -> np.ndarray:
    """A one-dimensional embedding of one beam's (event, detector) signals. Its sign is arbitrary."""
    shapes = light_shapes(signals)
    shapes -= shapes.mean(axis=0)
    return shapes @ principal_axis(shapes)
