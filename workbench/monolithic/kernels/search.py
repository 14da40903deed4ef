"""The continuous maximum of Eq. 7, event by event.

The log-likelihood of an event at a node is one dot product, of its counts with the logarithm of the
node's light shares. Between nodes it is a quadratic B-spline of those scores, which has no kinks for
estimates to pile up on. Two levels of candidate nodes give a start, and Newton's method climbs from there.
Positions are in units of nodes throughout.
"""

from typing import Any, NamedTuple

import numpy as np

from workbench.core.jit import inline_kernel, kernel
from workbench.monolithic.kernels.lanes import (
    LANES,
    exponential,
    filled,
    largest,
    load,
    pointer,
    root,
    store,
    total,
    where_less,
)

Pointer = Any
Point = tuple[float, float, float]

#: Candidates are scored this many at a time: enough independent sums to keep the multipliers busy.
BLOCK = 8 * LANES
#: Rows of the result of `search`.
X, Y, Z, ENERGY, CHI2, SIGMA_X, SIGMA_Y, SIGMA_Z, LIGHT, SUPPRESSED, CLIPPED = range(11)

MOST_LIGHT = 1e30  # more would overflow the scores
_MAX_STEPS = 24
_LONGEST_STEP = 3.0  # nodes; the quadratic model of the likelihood holds no further
_SETTLED = 0.2  # nodes; Newton's error after a step this short is about a tenth of it
_MAX_REFILLS = 30
_REFILL_SETTLED = 0.05  # change of the filled-in counts, as a chi-square
_SECOND_OPINION = 1.5  # chi2 per degree of freedom above which an event may have two maxima


class Tables(NamedTuple):
    """A forward model laid out for the search. Channels are padded to a multiple of `LANES`."""

    spline: np.ndarray  #: (i + 2, j + 2, k + 2, channel) coefficients of the log shares
    nodes: np.ndarray  #: (i, j, k, 7): Fisher information per count (xx yy zz xy xz yz), counts per keV
    first: np.ndarray  #: (block, channel + 1, BLOCK) log shares, then log prior, of the first candidates
    second: np.ndarray  #: (first candidate's cell, channel + 1, BLOCK) the same round each of them
    cell: np.ndarray  #: (first candidate) its row of `second`
    starts: np.ndarray  #: (cell, BLOCK, 3) nodes of the second candidates
    channels: (
        np.ndarray
    )  #: (6, channel): pedestal, counts per unit, threshold, saturation, hidden counts, noise
    slope: float  #: of the log prior, per node of depth
    freedom: float  #: live channels less fitted parameters


@inline_kernel
def _best_candidate(counts: Pointer, at: int, table: Pointer, start: int, width: int, scores: Pointer) -> Any:
    """Score one block of candidates into `scores`; give the best one and its score."""
    row = start + width * BLOCK
    a, b, c, d = load(table, row), load(table, row + 16), load(table, row + 32), load(table, row + 48)
    e, f, g, h = load(table, row + 64), load(table, row + 80), load(table, row + 96), load(table, row + 112)
    for channel in range(width):
        u, row = filled(counts[at + channel]), start + channel * BLOCK
        a += u * load(table, row)
        b += u * load(table, row + 16)
        c += u * load(table, row + 32)
        d += u * load(table, row + 48)
        e += u * load(table, row + 64)
        f += u * load(table, row + 80)
        g += u * load(table, row + 96)
        h += u * load(table, row + 112)
    store(scores, 0, a)
    store(scores, 16, b)
    store(scores, 32, c)
    store(scores, 48, d)
    store(scores, 64, e)
    store(scores, 80, f)
    store(scores, 96, g)
    store(scores, 112, h)
    return _argmax(scores, 0, BLOCK)


@inline_kernel
def _argmax(scores: Pointer, begin: int, end: int) -> Any:
    """Index and value of the best score. The `BLOCK` values after the scores count from zero."""
    best, index = load(scores, begin), load(scores, BLOCK + begin)
    for at in range(begin + LANES, end, LANES):
        score = load(scores, at)
        index = where_less(best, score, load(scores, BLOCK + at), index)
        best = where_less(best, score, score, best)
    top = largest(best)
    return int(largest(where_less(best, top, 0.0, index))), top


@inline_kernel
def _weights(t: float) -> Point:
    """The quadratic B-spline's weights of three nodes, at `t` from the middle one."""
    return 0.5 * (t - 0.5) ** 2, 0.75 - t * t, 0.5 * (t + 0.5) ** 2


@inline_kernel
def _along(a: float, b: float, c: float, t: float) -> Point:
    """Value, slope and curvature of the spline of three coefficients."""
    curve = a + c - 2 * b
    slope = 0.5 * (c - a)
    return b + t * slope + curve * (0.125 + 0.5 * t * t), slope + t * curve, curve


@inline_kernel
def _score_stencil(
    counts: Pointer, at: int, spline: Pointer, corner: int, strides: Any, out: Pointer
) -> None:
    """The scores of 3 x 3 x 3 spline coefficients."""
    step_i, step_j, width = strides
    for i in range(3):
        p = corner + i * step_i
        q, r = p + step_j, p + 2 * step_j
        a = b = c = d = e = f = g = h = m = filled(0.0)
        for n in range(0, width, LANES):
            u, o, w = load(counts, at + n), n + width, n + 2 * width
            a += u * load(spline, p + n)
            b += u * load(spline, p + o)
            c += u * load(spline, p + w)
            d += u * load(spline, q + n)
            e += u * load(spline, q + o)
            f += u * load(spline, q + w)
            g += u * load(spline, r + n)
            h += u * load(spline, r + o)
            m += u * load(spline, r + w)
        n = 9 * i
        out[n], out[n + 1], out[n + 2] = total(a), total(b), total(c)
        out[n + 3], out[n + 4], out[n + 5] = total(d), total(e), total(f)
        out[n + 6], out[n + 7], out[n + 8] = total(g), total(h), total(m)


@inline_kernel
def _plane(s: Pointer, n: int, y: float, z: float) -> Any:
    """Value and derivatives (1, y, yy, z, yz, zz) of the spline of nine scores."""
    a, az, azz = _along(float(s[n]), float(s[n + 1]), float(s[n + 2]), z)
    b, bz, bzz = _along(float(s[n + 3]), float(s[n + 4]), float(s[n + 5]), z)
    c, cz, czz = _along(float(s[n + 6]), float(s[n + 7]), float(s[n + 8]), z)
    v, vy, vyy = _along(a, b, c, y)
    vz, vyz, _ = _along(az, bz, cz, y)
    return v, vy, vyy, vz, vyz, _along(azz, bzz, czz, y)[0]


@inline_kernel
def _solve(m: Any, g: Point) -> Any:
    """Whether the symmetric matrix (xx yy zz xy xz yz) is positive definite, and its solution for `g`."""
    xx, yy, zz, xy, xz, yz = m
    a, b, c = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    d, e, f = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    determinant = xx * a + xy * d + xz * e
    scale = 1 / determinant
    step = (
        (a * g[0] + d * g[1] + e * g[2]) * scale,
        (d * g[0] + b * g[1] + f * g[2]) * scale,
        (e * g[0] + f * g[1] + c * g[2]) * scale,
    )
    return (xx > 0) & (c > 0) & (determinant > 0), step


@inline_kernel
def _is_free(position: float, push: float, last: int) -> float:
    """0 if a coordinate lies on a face of the crystal and is pushed outward, else 1."""
    return 0.0 if ((position <= 0) & (push <= 0)) | ((position >= last) & (push >= 0)) else 1.0


@inline_kernel
def _newton_step(at: Point, last: Any, g: Point, h: Any) -> Point:
    """Newton's step for gradient `g` and negated Hessian `h`, damped until it climbs, along free axes."""
    p, q, r = _is_free(at[0], g[0], last[0]), _is_free(at[1], g[1], last[1]), _is_free(at[2], g[2], last[2])
    damping = 0.0
    for _ in range(40):
        diagonal = (p * h[0] + 1 - p + damping, q * h[1] + 1 - q + damping, r * h[2] + 1 - r + damping)
        climbs, step = _solve(
            (diagonal[0], diagonal[1], diagonal[2], p * q * h[3], p * r * h[4], q * r * h[5]),
            (p * g[0], q * g[1], r * g[2]),
        )
        if climbs & (max(abs(step[0]), abs(step[1]), abs(step[2])) <= _LONGEST_STEP):
            # Cut at the first face: clamping one coordinate alone would leave the ridge.
            share = 1.0
            for axis in range(3):
                room = last[axis] - at[axis] if step[axis] > 0 else at[axis]
                if 0 < room < share * abs(step[axis]):
                    share = room / abs(step[axis]) * (1 + 1e-9)
            return step[0] * share, step[1] * share, step[2] * share, share == 1.0 and damping == 0.0
        damping = max(3 * damping, 0.1 * (p * abs(g[0]) + q * abs(g[1]) + r * abs(g[2])) + 1e-3)
    return 0.0, 0.0, 0.0, True


@kernel
def _climb(
    counts: Pointer, at: int, spline: Pointer, strides: Any, last: Any, slope: float, start: Point, s: Pointer
) -> Any:
    """The local maximum of the posterior above `start`, and its logarithm."""
    x, y, z = start
    best, summit, held = -np.inf, start, -1
    for _ in range(_MAX_STEPS):
        i, j, k = int(x + 0.5), int(y + 0.5), int(z + 0.5)
        corner = i * strides[0] + j * strides[1] + k * strides[2]
        if corner != held:
            _score_stencil(counts, at, spline, corner, strides, s)
            held = corner
        a, b, c = _plane(s, 0, y - j, z - k), _plane(s, 9, y - j, z - k), _plane(s, 18, y - j, z - k)
        value, gx, hxx = _along(a[0], b[0], c[0], x - i)
        value += slope * z
        if value < best - 1e-6 * abs(best):  # overshot by more than float32's rounding
            x, y, z = (x + 2 * summit[0]) / 3, (y + 2 * summit[1]) / 3, (z + 2 * summit[2]) / 3
            continue
        gy, hxy, _ = _along(a[1], b[1], c[1], x - i)
        gz, hxz, _ = _along(a[3], b[3], c[3], x - i)
        hyy, hyz = _along(a[2], b[2], c[2], x - i)[0], _along(a[4], b[4], c[4], x - i)[0]
        hzz = _along(a[5], b[5], c[5], x - i)[0]
        gz += slope
        best, summit = value, (x, y, z)
        dx, dy, dz, whole = _newton_step(summit, last, (gx, gy, gz), (-hxx, -hyy, -hzz, -hxy, -hxz, -hyz))
        x, y = min(max(x + dx, 0.0), last[0]), min(max(y + dy, 0.0), last[1])
        z = min(max(z + dz, 0.0), last[2])
        if max(abs(dx), abs(dy), abs(dz)) < (_SETTLED if whole else 1e-6):
            return (x, y, z), value + 0.5 * (gx * dx + gy * dy + gz * dz)
    return summit, best


@kernel
def _shares_at(spline: Pointer, strides: Any, point: Point, shares: Pointer) -> None:
    """Each channel's share of the light at a point."""
    i, j, k = int(point[0] + 0.5), int(point[1] + 0.5), int(point[2] + 0.5)
    wx, wy, wz = _weights(point[0] - i), _weights(point[1] - j), _weights(point[2] - k)
    step_i, step_j, width = strides
    for n in range(0, width, LANES):
        value = filled(0.0)
        for a in range(3):
            plane = filled(0.0)
            for b in range(3):
                p = (i + a) * step_i + (j + b) * step_j + k * width + n
                line = wz[0] * load(spline, p) + wz[1] * load(spline, p + width)
                plane += wy[b] * (line + wz[2] * load(spline, p + 2 * width))
            value += wx[a] * plane
        store(shares, n, exponential(value))


@inline_kernel
def _hidden_counts(mean: Any, most: Any) -> Any:
    """The expected Poisson count, given that it is at most `most`: within 4 % of Erlang's formula."""
    both = mean + most
    return 2.0 * mean * most / (both + root(both * both - 4.0 * mean * (most - 1.0)))


@kernel
def _to_counts(raw: Pointer, counts: Pointer, at: int, channels: Pointer, width: int) -> Any:
    """Raw signals to photoelectrons. Gives their measured sum and how many are suppressed and clipped."""
    light = low = high = filled(0.0)
    for n in range(0, width, LANES):
        value, scale = load(raw, at + n), load(channels, width + n)
        value = where_less(0.0, scale, value, 0.0)
        hidden = where_less(value, load(channels, 2 * width + n), 1.0, 0.0)
        signal = (value - load(channels, n)) * (1.0 - hidden)
        light += signal * scale
        low += hidden
        high += where_less(value, load(channels, 3 * width + n), 0.0, 1.0)
        store(counts, at + n, signal * scale + hidden * 0.5 * load(channels, 4 * width + n))
    # Shifted Poisson: with the electronic noise's variance added, a count's variance is again its mean.
    measured = total(light)
    for n in range(0, width, LANES):
        store(counts, at + n, load(counts, at + n) + measured * load(channels, 5 * width + n))
    return measured, total(low), total(high)


@kernel
def _refill(raw: Pointer, counts: Pointer, at: int, channels: Pointer, width: int, shares: Pointer) -> float:
    """Replace censored channels by what the fit expects of them (an E-step). Gives the size of the change."""
    seen = share_seen = change = filled(0.0)
    for n in range(0, width, LANES):
        unclipped = where_less(load(raw, at + n), load(channels, 3 * width + n), 1.0, 0.0)
        seen += unclipped * load(counts, at + n)
        share_seen += unclipped * load(shares, n)
    light = max(total(seen), 1e-3) / max(total(share_seen), 1e-3)
    for n in range(0, width, LANES):
        value, old, mean = load(raw, at + n), load(counts, at + n), light * load(shares, n)
        ceiling = load(channels, 3 * width + n)
        floor = (ceiling - load(channels, n)) * load(channels, width + n)
        new = where_less(
            value, load(channels, 2 * width + n), _hidden_counts(mean, load(channels, 4 * width + n)), old
        )
        new = where_less(value, ceiling, new, where_less(mean, floor, floor, mean))
        new = where_less(0.0, load(channels, width + n), new, 0.0)
        change += (new - old) * (new - old) / (mean + 1.0) * where_less(value, ceiling, 0.1, 10.0)
        store(counts, at + n, new)
    return total(change)


@inline_kernel
def _pearson(counts: Pointer, at: int, shares: Pointer, channels: Pointer, width: int) -> Any:
    """The sum of the counts, and Pearson's chi-square of their pattern."""
    light = chi2 = filled(0.0)
    for n in range(0, width, LANES):
        light += load(counts, at + n)
    photons = max(total(light), 1e-3)
    for n in range(0, width, LANES):
        mean = photons * load(shares, n)
        miss = load(counts, at + n) - mean
        chi2 += where_less(0.0, load(channels, width + n), miss * miss / mean, 0.0)
    return photons, total(chi2)


@inline_kernel
def _light_per_kev(nodes: Pointer, last: Any, point: Point) -> float:
    """Trilinear interpolation of the last entry of `nodes`."""
    light = 0.0
    i, j, k = int(point[0]), int(point[1]), int(point[2])
    for corner in range(8):
        a, b, c = i + (corner >> 2), j + ((corner >> 1) & 1), k + (corner & 1)
        weight = (1 - abs(point[0] - a)) * (1 - abs(point[1] - b)) * (1 - abs(point[2] - c))
        light += weight * nodes[_node(last, min(a, last[0]), min(b, last[1]), min(c, last[2])) + 6]
    return light


@inline_kernel
def _node(last: Any, i: int, j: int, k: int) -> int:
    return 7 * ((i * (last[1] + 1) + j) * (last[2] + 1) + k)


@inline_kernel
def _sigmas(nodes: Pointer, last: Any, point: Point, photons: float) -> Point:
    """Standard errors from the Fisher information, never wider than a uniform spread over the crystal."""
    n = _node(last, int(point[0] + 0.5), int(point[1] + 0.5), int(point[2] + 0.5))
    xx = photons * nodes[n] + 12 / (last[0] ** 2 + 1e-6)
    yy = photons * nodes[n + 1] + 12 / (last[1] ** 2 + 1e-6)
    zz = photons * nodes[n + 2] + 12 / (last[2] ** 2 + 1e-6)
    xy, xz, yz = photons * nodes[n + 3], photons * nodes[n + 4], photons * nodes[n + 5]
    a, b, c = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    scale = 1 / (xx * a + xy * (xz * yz - xy * zz) + xz * (xy * yz - xz * yy))
    return np.sqrt(a * scale), np.sqrt(b * scale), np.sqrt(c * scale)


@inline_kernel
def _start(starts: Pointer, cell: int, candidate: int) -> Point:
    n = 3 * (cell * BLOCK + candidate)
    return float(starts[n]), float(starts[n + 1]), float(starts[n + 2])


@kernel
def find_cells(
    signals: np.ndarray,
    model: Tables,
    counts: np.ndarray,
    work: np.ndarray,
    cells: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `counts`, and give each event the cell of its best first candidate; -1 if it has no light.

    `signals` and `counts` are (event, padded channel). `work` is scratch: see `scratch`.
    """
    raw, u, scores, width = pointer(signals), pointer(counts), pointer(work), signals.shape[1]
    channels, first = pointer(model.channels), pointer(model.first)
    for event in range(len(signals)):
        light, low, high = _to_counts(raw, u, event * width, channels, width)
        out[LIGHT, event], out[SUPPRESSED, event], out[CLIPPED, event] = light, low, high
        best, winner = -np.inf, -1
        if 0 < light < MOST_LIGHT:
            for block in range(len(model.first)):
                index, score = _best_candidate(
                    u, event * width, first, block * (width + 1) * BLOCK, width, scores
                )
                if score > best:
                    best, winner = score, block * BLOCK + index
        cells[event] = winner if winner < 0 else model.cell[winner]


@kernel
def search(
    signals: np.ndarray,
    model: Tables,
    counts: np.ndarray,
    work: np.ndarray,
    shares_work: np.ndarray,
    cells: np.ndarray,
    order: np.ndarray,
    out: np.ndarray,
) -> None:
    """Locate the events in `order`, which groups them by cell so that the tables stay in cache."""
    raw, u, scores, width = pointer(signals), pointer(counts), pointer(work), signals.shape[1]
    channels, second, spline = pointer(model.channels), pointer(model.second), pointer(model.spline)
    nodes, starts, shares = pointer(model.nodes), pointer(model.starts), pointer(shares_work)
    ni, nj, nk = model.nodes.shape[:3]
    last, strides = (ni - 1, nj - 1, nk - 1), ((nj + 2) * (nk + 2) * width, (nk + 2) * width, width)
    for event in order:
        at, cell = event * width, cells[event]
        index, _ = _best_candidate(u, at, second, cell * (width + 1) * BLOCK, width, scores)
        point = _start(starts, cell, index)
        censored = out[SUPPRESSED, event] + out[CLIPPED, event] > 0
        for _ in range(_MAX_REFILLS):
            point, height = _climb(u, at, spline, strides, last, model.slope, point, shares)
            _shares_at(spline, strides, point, shares)
            if not censored or _refill(raw, u, at, channels, width, shares) < _REFILL_SETTLED:
                break
        photons, chi2 = _pearson(u, at, shares, channels, width)
        # SECOND
        chi2 /= max(model.freedom - out[CLIPPED, event] - 0.5 * out[SUPPRESSED, event], 1.0)
        out[X, event], out[Y, event], out[Z, event] = point
        out[ENERGY, event], out[CHI2, event] = photons / _light_per_kev(nodes, last, point), chi2
        sigmas = _sigmas(nodes, last, point, photons / max(chi2, 1.0))
        out[SIGMA_X, event], out[SIGMA_Y, event], out[SIGMA_Z, event] = sigmas


def scratch(width: int) -> tuple[np.ndarray, np.ndarray]:
    """The `work` and `shares_work` arrays for one thread."""
    return np.tile(np.arange(BLOCK, dtype=np.float32), 2), np.empty(max(width, 27), np.float32)


@kernel
def fisher_information(spline: np.ndarray, channels: np.ndarray, nodes: np.ndarray) -> None:
    """Fill the first six entries of each of `nodes`."""
    c, scale, width = pointer(spline), pointer(channels), spline.shape[3]
    step_j = spline.shape[2] * width
    step_i = spline.shape[1] * step_j
    for i, j, k in np.ndindex(nodes.shape[:3]):
        xx = yy = zz = xy = xz = yz = filled(0.0)
        for n in range(0, width, LANES):
            at = (i + 1) * step_i + (j + 1) * step_j + (k + 1) * width + n
            share = where_less(0.0, load(scale, width + n), 0.25 * exponential(load(c, at)), 0.0)
            x, y = load(c, at + step_i) - load(c, at - step_i), load(c, at + step_j) - load(c, at - step_j)
            z = load(c, at + width) - load(c, at - width)
            xx, yy, zz = xx + share * x * x, yy + share * y * y, zz + share * z * z
            xy, xz, yz = xy + share * x * y, xz + share * x * z, yz + share * y * z
        for entry, value in enumerate((total(xx), total(yy), total(zz), total(xy), total(xz), total(yz))):
            nodes[i, j, k, entry] = value
