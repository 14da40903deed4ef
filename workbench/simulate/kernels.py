"""Gamma transport, light sharing and photon counting in a monolithic crystal."""

import math

import numpy as np

from workbench.core.jit import kernel

ELECTRON_MASS = 510.999  # keV

#: A photon is absorbed at its last allowed site. Under one in 10,000 gets so far, even in YAP.
MAX_SITES = 12

#: Above this mean, rejection sampling of a Poisson count is quicker than walking its distribution.
_WALK_LIMIT = 40.0
_RECIPROCALS = 1.0 / np.arange(1, 128)


@kernel
def klein_nishina(rng: np.random.Generator, energy: float) -> tuple[float, float]:
    """A Compton scatter: the cosine of its angle and the share of the energy that the photon keeps."""
    while True:
        cosine = 2.0 * rng.random() - 1.0
        kept = 1.0 / (1.0 + energy / ELECTRON_MASS * (1.0 - cosine))
        if 2.0 * rng.random() <= kept * kept * (kept + 1.0 / kept - 1.0 + cosine * cosine):
            return cosine, kept


@kernel
def _turn(u: float, v: float, w: float, cosine: float, azimuth: float) -> tuple[float, float, float]:
    """The unit vector at a polar angle and azimuth from (u, v, w)."""
    sine = math.sqrt(max(0.0, 1.0 - cosine * cosine))
    a, b = sine * math.cos(azimuth), sine * math.sin(azimuth)
    flat = math.sqrt(u * u + v * v)
    if flat < 1e-9:
        return a, b, cosine * w
    return (
        cosine * u + (a * u * w - b * v) / flat,
        cosine * v + (a * v * w + b * u) / flat,
        cosine * w - a * flat,
    )


@kernel
def transport(
    rng: np.random.Generator,
    photons: np.ndarray,
    size: np.ndarray,
    photoelectric: np.ndarray,
    compton: np.ndarray,
    sites: np.ndarray,
) -> int:
    """Follow photons from their first interaction; fill `sites` and return how many there are.

    `photons` rows are (event, x, y, z, keV, u, v, w) and `sites` rows (event, x, y, z, keV). The cross
    sections in 1/mm are indexed by keV.
    """
    count = 0
    for n in range(len(photons)):
        x, y, z, energy = photons[n, 1], photons[n, 2], photons[n, 3], photons[n, 4]
        u, v, w = photons[n, 5], photons[n, 6], photons[n, 7]
        for site in range(MAX_SITES):
            if abs(x) > size[0] / 2 or abs(y) > size[1] / 2 or z < 0 or z > size[2]:
                break
            row = int(energy + 0.5)
            cosine, kept = 1.0, 0.0
            if site < MAX_SITES - 1 and rng.random() * (photoelectric[row] + compton[row]) < compton[row]:
                cosine, kept = klein_nishina(rng, energy)
            sites[count, 0], sites[count, 1], sites[count, 2], sites[count, 3] = photons[n, 0], x, y, z
            sites[count, 4] = energy * (1.0 - kept)
            count += 1
            if kept == 0.0:
                break
            energy *= kept
            u, v, w = _turn(u, v, w, cosine, 2.0 * math.pi * rng.random())
            row = int(energy + 0.5)
            path = -math.log(1.0 - rng.random()) / (photoelectric[row] + compton[row])
            x, y, z = x + path * u, y + path * v, z + path * w
    return count


@kernel
def _add_source(table: np.ndarray, u: float, v: float, depth: float, weight: float, out: np.ndarray) -> None:
    """Add the light of a point at (u, v) pitches from the array's corner to `out(row, col)`."""
    phases, layers = table.shape[0] - 1, table.shape[2] - 1
    col, row = math.floor(u), math.floor(v)
    a, b, c = (u - col) * phases, (v - row) * phases, depth * layers
    i, j, k = min(int(a), phases - 1), min(int(b), phases - 1), min(int(c), layers - 1)
    a, b, c = a - i, b - j, c - k
    top, left = table.shape[3] // 2 - row, table.shape[4] // 2 - col
    w00, w01 = np.float32(weight * (1 - a) * (1 - b)), np.float32(weight * (1 - a) * b)
    w10, w11 = np.float32(weight * a * (1 - b)), np.float32(weight * a * b)
    near, far = np.float32(1 - c), np.float32(c)
    for r in range(out.shape[0]):
        # Unsigned indices spare the test for wrap-around, which would stop the loop being vectorised.
        p = np.uint64(top + r)
        for s in range(out.shape[1]):
            q = np.uint64(left + s)
            out[r, s] += (
                w00 * (near * table[i, j, k, p, q] + far * table[i, j, k + 1, p, q])
                + w01 * (near * table[i, j + 1, k, p, q] + far * table[i, j + 1, k + 1, p, q])
                + w10 * (near * table[i + 1, j, k, p, q] + far * table[i + 1, j, k + 1, p, q])
                + w11 * (near * table[i + 1, j + 1, k, p, q] + far * table[i + 1, j + 1, k + 1, p, q])
            )


@kernel
def share_light(
    sites: np.ndarray,
    size: np.ndarray,
    table: np.ndarray,
    side_reflectivity: float,
    on_entrance: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each site's photoelectrons to `out(event, face, row, col)`, with its images in the sides."""
    rows, cols = out.shape[2], out.shape[3]
    images = 3 if side_reflectivity > 0 else 1
    for n in range(len(sites)):
        u, v = (sites[n, 1] / size[0] + 0.5) * cols, (sites[n, 2] / size[1] + 0.5) * rows
        us, vs, shares = (
            (u, -u, 2 * cols - u),
            (v, -v, 2 * rows - v),
            (1.0, side_reflectivity, side_reflectivity),
        )
        for face in range(len(on_entrance)):
            depth = 1 - sites[n, 3] / size[2] if on_entrance[face] else sites[n, 3] / size[2]
            for a in range(images):
                for b in range(images):
                    weight = sites[n, 4] * shares[a] * shares[b]
                    _add_source(table, us[a], vs[b], depth, weight, out[int(sites[n, 0]), face])


@kernel
def count_photons(rng: np.random.Generator, means: np.ndarray) -> None:
    """Replace each of the 1-D `means` by a Poisson count."""
    for n in range(len(means)):
        mean = float(means[n])
        if mean > _WALK_LIMIT:
            means[n] = rng.poisson(mean)
            continue
        term = math.exp(-mean)
        left = rng.random() - term
        count = 0
        while left > 0 and count < len(_RECIPROCALS):
            term *= mean * _RECIPROCALS[count]
            left -= term
            count += 1
        means[n] = count
