"""The continuous maximum of Eq. 7, event by event.

The log-likelihood of an event at a node is one dot product, of its counts with the logarithm of the
node's light shares. Between nodes it is a quadratic B-spline of those scores, which has no kinks for
estimates to pile up on. Two levels of candidate nodes give a start, and Newton's method climbs from there.
Positions are in units of nodes throughout.
"""

from functools import cache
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
    prefetch,
    root,
    store,
    total,
    totals,
    where_less,
)

Pointer = Any
Point = tuple[float, float, float]

#: Eight independent sums keep the multipliers busy: a block of second candidates for one event, or a
#: strip of first candidates for several events together.
BLOCK, STRIP, _TOGETHER = 8 * LANES, 2 * LANES, 4
#: Rows of the result of `search`.
X, Y, Z, ENERGY, CHI2, SIGMA_X, SIGMA_Y, SIGMA_Z, LIGHT, CLIPPED = range(10)
#: Rows of `Tables.channels`; see `Conditioning`. The floor is the electronic noise's variance per count.
_PEDESTAL, _SCALE, _THRESHOLD, _SATURATION, _HIDDEN, _FLOOR = range(6)

MOST_LIGHT = 1e30  # more would overflow the scores
_MAX_STEPS = 24
_LONGEST_STEP = 3.0  # nodes; the quadratic model of the likelihood holds no further
_SETTLED = 0.2  # nodes; Newton's error after a step this short is about a tenth of it
_FIRST_STEP = 2.0  # nodes; about the spacing of the second candidates
_MAX_REFILLS = 30
_REFILL_SETTLED = 0.05  # change of the filled-in counts, as a chi-square

# Where things lie in a thread's `scratch`: candidates' scores and their numbers, the scores of a stencil,
# their spline's derivatives, the polynomials that give those, and then an event's counts and shares.
# `find_cells` keeps the best scores of `_TOGETHER` events in the first place, and their counts in the last.
_NUMBERS, _STENCIL, _SLOPES, _POLYNOMIALS, _COUNTS = (LANES * n for n in (8, 16, 19, 20, 47))
#: Orders of the derivatives along x, y and z in each lane: the value, the gradient and the Hessian.
_ORDERS = ("000", "100", "010", "001", "200", "020", "002", "110", "101", "011")


class Tables(NamedTuple):
    """A forward model laid out for the search. Channels are padded to a multiple of `LANES`."""

    #: (i + 2, j + 2, k + 2, channel) B-spline coefficients of the log shares
    spline: np.ndarray
    #: (i, j, k, `LANES`) Fisher information per count (xx yy zz xy xz yz); counts per keV and their gradient
    nodes: np.ndarray
    #: (strip, channel + 1, `STRIP`) log shares, then log prior, of the first candidates
    first: np.ndarray
    #: (cell, channel, `LANES`) the main patterns in which a cell's second candidates differ
    patterns: np.ndarray
    #: (cell, `LANES` + 1, `BLOCK`) how much of each pattern those candidates have, then their log prior
    second: np.ndarray
    cell: np.ndarray  #: of each first candidate
    starts: np.ndarray  #: (cell, `BLOCK`, 3) nodes of the second candidates
    steps: np.ndarray  #: (cell, `BLOCK`, 3, channel) from an event's shares to its step of Fisher scoring
    channels: np.ndarray  #: (6, channel)
    slope: float  #: of the log prior, per node of depth
    freedom: float  #: live channels less fitted parameters


@inline_kernel
def _keep_better(work: Pointer, at: int, low: Any, high: Any, strip: int) -> None:
    """Update an event's best score and candidate in each lane, at `at`, with the scores of a strip."""
    number, best, index = load(work, _NUMBERS) + strip * STRIP, load(work, at), load(work, at + LANES)
    index, best = where_less(best, low, number, index), where_less(best, low, low, best)
    store(work, at, where_less(best, high, high, best))
    store(work, at + LANES, where_less(best, high, number + LANES, index))


@inline_kernel
def _score_strip(work: Pointer, first: Pointer, strip: int, width: int) -> None:
    """Score a strip of first candidates for `_TOGETHER` events, which share each load of the table."""
    start = strip * (width + 1) * STRIP
    a = c = e = g = load(first, start + width * STRIP)
    b = d = f = h = load(first, start + width * STRIP + LANES)
    for n in range(width):
        low, high = load(first, start + n * STRIP), load(first, start + n * STRIP + LANES)
        u, v = filled(work[_COUNTS + n]), filled(work[_COUNTS + width + n])
        a, b, c, d = a + u * low, b + u * high, c + v * low, d + v * high
        u, v = filled(work[_COUNTS + 2 * width + n]), filled(work[_COUNTS + 3 * width + n])
        e, f, g, h = e + u * low, f + u * high, g + v * low, h + v * high
    _keep_better(work, 0, a, b, strip)
    _keep_better(work, STRIP, c, d, strip)
    _keep_better(work, 2 * STRIP, e, f, strip)
    _keep_better(work, 3 * STRIP, g, h, strip)


@inline_kernel
def _best_second(scores: Pointer, table: Pointer, start: int) -> int:
    """The best of a cell's second candidates, from the `LANES` patterns of an event in scratch."""
    row = start + LANES * BLOCK
    a, b, c, d = load(table, row), load(table, row + 16), load(table, row + 32), load(table, row + 48)
    e, f, g, h = load(table, row + 64), load(table, row + 80), load(table, row + 96), load(table, row + 112)
    for pattern in range(LANES):
        u, row = filled(scores[_SLOPES + pattern]), start + pattern * BLOCK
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
    best, index = load(scores, 0), load(scores, _NUMBERS)
    for at in range(LANES, BLOCK, LANES):
        score = load(scores, at)
        index = where_less(best, score, load(scores, _NUMBERS + at), index)
        best = where_less(best, score, score, best)
    return _winner(best, index)


@inline_kernel
def _winner(scores: Any, numbers: Any) -> int:
    """The number in the lane with the best score."""
    return int(largest(where_less(scores, largest(scores), 0.0, numbers)))


@inline_kernel
def _weights(t: float) -> Point:
    """The quadratic B-spline's weights of three nodes, at `t` from the middle one."""
    return 0.5 * (t - 0.5) ** 2, 0.75 - t * t, 0.5 * (t + 0.5) ** 2


@inline_kernel
def _score_stencil(work: Pointer, spline: Pointer, corner: int, strides: Any) -> None:
    """The scores of 3 x 3 x 3 spline coefficients."""
    step_i, step_j, width = strides
    for i in range(3):
        p = corner + i * step_i
        q, r = p + step_j, p + 2 * step_j
        a = b = c = d = e = f = g = h = m = filled(0.0)
        for n in range(0, width, LANES):
            u, o, w = load(work, _COUNTS + n), n + width, n + 2 * width
            a += u * load(spline, p + n)
            b += u * load(spline, p + o)
            c += u * load(spline, p + w)
            d += u * load(spline, q + n)
            e += u * load(spline, q + o)
            f += u * load(spline, q + w)
            g += u * load(spline, r + n)
            h += u * load(spline, r + o)
            m += u * load(spline, r + w)
        store(work, _STENCIL + i * LANES, totals((a, b, c, d, e, f, g, h, m)))


@inline_kernel
def _lane_weight(work: Pointer, axis: int, node: int, t: float) -> Any:
    """A node's spline weight at `t`, differentiated in each lane as `_ORDERS` says."""
    at = _POLYNOMIALS + (3 * axis + node) * 3 * LANES
    return load(work, at) + t * (load(work, at + LANES) + t * load(work, at + 2 * LANES))


@inline_kernel
def _differentiate(work: Pointer, x: float, y: float, z: float) -> None:
    """The value and derivatives of the stencil's spline, at an offset from its middle."""
    z0, z1, z2 = _lane_weight(work, 2, 0, z), _lane_weight(work, 2, 1, z), _lane_weight(work, 2, 2, z)
    result = filled(0.0)
    for i in range(3):
        plane = filled(0.0)
        for j in range(3):
            n = _STENCIL + i * LANES + 3 * j
            plane += _lane_weight(work, 1, j, y) * (z0 * work[n] + z1 * work[n + 1] + z2 * work[n + 2])
        result += _lane_weight(work, 0, i, x) * plane
    store(work, _SLOPES, result)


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
def _is_inside(x: float, y: float, z: float, last: Any) -> bool:
    return (min(x, y, z) >= 0) & (max(x - last[0], y - last[1], z - last[2]) <= 0)


@inline_kernel
def _share_inside(position: float, step: float, last: int) -> float:
    """The part of a step that takes a coordinate just past the crystal's face; 1 if it is on it already."""
    room = last - position if step > 0 else position
    return room / abs(step) * (1 + 1e-9) if 0 < room < abs(step) else 1.0


@inline_kernel
def _newton_step(at: Point, last: Any, g: Point, h: Any) -> Any:
    """Newton's step along the free axes, for gradient `g` and negated Hessian `h`, and whether it is whole.

    It is damped until it climbs, and cut at the first face: clamping one coordinate would leave the ridge.
    """
    p, q, r = _is_free(at[0], g[0], last[0]), _is_free(at[1], g[1], last[1]), _is_free(at[2], g[2], last[2])
    damping = 0.0
    while damping < MOST_LIGHT:
        xx, yy, zz = p * h[0] + (1 - p) + damping, q * h[1] + (1 - q) + damping, r * h[2] + (1 - r) + damping
        climbs, (x, y, z) = _solve(
            (xx, yy, zz, p * q * h[3], p * r * h[4], q * r * h[5]), (p * g[0], q * g[1], r * g[2])
        )
        if climbs & (max(abs(x), abs(y), abs(z)) <= _LONGEST_STEP):
            if _is_inside(at[0] + x, at[1] + y, at[2] + z, last):
                return x, y, z, damping == 0
            share = min(
                _share_inside(at[0], x, last[0]),
                _share_inside(at[1], y, last[1]),
                _share_inside(at[2], z, last[2]),
            )
            return x * share, y * share, z * share, False
        damping = 3 * damping + 0.15 * (p * abs(g[0]) + q * abs(g[1]) + r * abs(g[2])) + 1e-3
    return 0.0, 0.0, 0.0, True


@inline_kernel
def _climb(work: Pointer, spline: Pointer, strides: Any, last: Any, slope: float, start: Point) -> Point:
    """The local maximum of the posterior above `start`."""
    x, y, z = start
    best, summit, held, s = -np.inf, start, -1, _SLOPES
    for _ in range(_MAX_STEPS):
        i, j, k = int(x + 0.5), int(y + 0.5), int(z + 0.5)
        corner = i * strides[0] + j * strides[1] + k * strides[2]
        if corner != held:
            _score_stencil(work, spline, corner, strides)
            held = corner
        _differentiate(work, x - i, y - j, z - k)
        value = work[s] + slope * z
        if value < best - 1e-6 * abs(best):  # overshot by more than float32's rounding
            x, y, z = (x + 2 * summit[0]) / 3, (y + 2 * summit[1]) / 3, (z + 2 * summit[2]) / 3
            continue
        best, summit = value, (x, y, z)
        gradient = (1.0 * work[s + 1], 1.0 * work[s + 2], work[s + 3] + slope)
        bend = (-work[s + 4], -work[s + 5], -work[s + 6], -work[s + 7], -work[s + 8], -work[s + 9])
        dx, dy, dz, whole = _newton_step(summit, last, gradient, bend)
        x, y = min(max(x + dx, 0.0), last[0]), min(max(y + dy, 0.0), last[1])
        z = min(max(z + dz, 0.0), last[2])
        if max(abs(dx), abs(dy), abs(dz)) < (_SETTLED if whole else 1e-3):
            return x, y, z
    return summit


@inline_kernel
def _shares_at(work: Pointer, spline: Pointer, strides: Any, point: Point) -> None:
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
        store(work, _COUNTS + width + n, exponential(value))


@inline_kernel
def _hidden_counts(mean: Any, most: Any) -> Any:
    """The expected Poisson count, given that it is at most `most`: within 4 % of Erlang's formula."""
    both = mean + most
    return 2.0 * mean * most / (both + root(both * both - 4.0 * mean * (most - 1.0)))


@inline_kernel
def _to_counts(work: Pointer, raw: Pointer, at: int, channels: Pointer, width: int) -> Any:
    """Raw signals to photoelectrons. Gives their measured sum and how many are suppressed and clipped."""
    light = low = high = filled(0.0)
    for n in range(0, width, LANES):
        value, scale = load(raw, at + n), load(channels, _SCALE * width + n)
        value = where_less(0.0, scale, value, 0.0)
        hidden = where_less(value, load(channels, _THRESHOLD * width + n), 1.0, 0.0)
        count = (value - load(channels, _PEDESTAL * width + n)) * (1.0 - hidden) * scale
        light += count
        low += hidden
        high += where_less(value, load(channels, _SATURATION * width + n), 0.0, 1.0)
        store(work, _COUNTS + n, count + hidden * 0.5 * load(channels, _HIDDEN * width + n))
    # Shifted Poisson: with the electronic noise's variance added, a count's variance is again its mean.
    measured = total(light)
    for n in range(0, width, LANES):
        store(work, _COUNTS + n, load(work, _COUNTS + n) + measured * load(channels, _FLOOR * width + n))
    return measured, total(low), total(high)


@inline_kernel
def _refill(work: Pointer, raw: Pointer, at: int, channels: Pointer, width: int) -> float:
    """Replace censored channels by what the fit expects of them (an E-step); give the size of the change."""
    seen = share_seen = change = filled(0.0)
    for n in range(0, width, LANES):
        scale = load(channels, _SCALE * width + n)
        usable = where_less(load(raw, at + n), load(channels, _SATURATION * width + n), 1.0, 0.0)
        usable = where_less(0.0, scale, usable, 0.0)
        seen += usable * load(work, _COUNTS + n)
        share_seen += usable * load(work, _COUNTS + width + n)
    light = max(total(seen), 1e-3) / max(total(share_seen), 1e-3)
    for n in range(0, width, LANES):
        value, old, mean = load(raw, at + n), load(work, _COUNTS + n), light * load(work, _COUNTS + width + n)
        scale, ceiling = load(channels, _SCALE * width + n), load(channels, _SATURATION * width + n)
        least = (ceiling - load(channels, _PEDESTAL * width + n)) * scale
        new = _hidden_counts(mean, load(channels, _HIDDEN * width + n))
        new = where_less(value, load(channels, _THRESHOLD * width + n), new, old)
        new = where_less(value, ceiling, new, where_less(mean, least, least, mean))
        new = where_less(0.0, scale, new, 0.0)
        # A clipped channel holds much of the information, so its steps are short and many.
        change += (new - old) * (new - old) / (mean + 1.0) * where_less(value, ceiling, 0.1, 10.0)
        store(work, _COUNTS + n, new)
    return total(change)


@inline_kernel
def _pearson(work: Pointer, channels: Pointer, width: int) -> Any:
    """The sum of the counts, and Pearson's chi-square of their pattern."""
    light = chi2 = filled(0.0)
    for n in range(0, width, LANES):
        light += load(work, _COUNTS + n)
    photons = max(total(light), np.float32(1e-30))
    for n in range(0, width, LANES):
        mean = photons * load(work, _COUNTS + width + n)
        miss = load(work, _COUNTS + n) - mean
        chi2 += where_less(0.0, load(channels, _SCALE * width + n), miss * miss / mean, 0.0)
    return photons, total(chi2)


@inline_kernel
def _variances(nodes: Pointer, n: int, last: Any, photons: float) -> Point:
    """The inverse of the Fisher information, never wider than a uniform spread over the crystal."""
    xx = photons * nodes[n] + 12 / (last[0] ** 2 + 1e-6)
    yy = photons * nodes[n + 1] + 12 / (last[1] ** 2 + 1e-6)
    zz = photons * nodes[n + 2] + 12 / (last[2] ** 2 + 1e-6)
    xy, xz, yz = photons * nodes[n + 3], photons * nodes[n + 4], photons * nodes[n + 5]
    a, b, c = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    scale = 1 / (xx * a + xy * (xz * yz - xy * zz) + xz * (xy * yz - xz * yy))
    return a * scale, b * scale, c * scale


@inline_kernel
def _prefetch_event(raw: Pointer, out: Pointer, event: int, width: int) -> None:
    prefetch(out, event * LANES)
    for n in range(0, width, LANES):
        prefetch(raw, event * width + n)


@inline_kernel
def _prefetch_stencil(spline: Pointer, strides: Any, out: Pointer, row: int) -> None:
    step_i, step_j, width = strides
    corner = (
        int(out[row + X] + 0.5) * step_i + int(out[row + Y] + 0.5) * step_j + int(out[row + Z] + 0.5) * width
    )
    for n in range(corner, corner + 3 * width, LANES):
        for i in range(3):
            for j in range(3):
                prefetch(spline, n + i * step_i + j * step_j)


@kernel
def find_cells(
    signals: np.ndarray, model: Tables, scratch: np.ndarray, cells: np.ndarray, found: np.ndarray
) -> None:
    """Give each of the (event, padded channel) signals its best first candidate's cell; -1 without light."""
    raw, work, width = pointer(signals), pointer(scratch), signals.shape[1]
    channels, first = pointer(model.channels), pointer(model.first)
    for start in range(0, len(signals), _TOGETHER):
        count = min(_TOGETHER, len(signals) - start)
        for n in range(count):
            own = pointer(scratch[n * width :])
            light, _, clipped = _to_counts(own, raw, (start + n) * width, channels, width)
            found[start + n, LIGHT], found[start + n, CLIPPED] = light, clipped
            store(work, n * STRIP, filled(-np.inf))
            store(work, n * STRIP + LANES, filled(0.0))
        for strip in range(len(model.first)):
            _score_strip(work, first, strip, width)
        for n in range(count):
            cells[start + n] = -1
            if 0 < found[start + n, LIGHT] < MOST_LIGHT:
                cells[start + n] = model.cell[_winner(load(work, n * STRIP), load(work, n * STRIP + LANES))]


@kernel
def find_starts(
    signals: np.ndarray,
    model: Tables,
    scratch: np.ndarray,
    cells: np.ndarray,
    order: np.ndarray,
    found: np.ndarray,
) -> None:
    """Start the events in `order` one step of Fisher scoring from the best candidate round their cell."""
    raw, work, out, width = pointer(signals), pointer(scratch), pointer(found), signals.shape[1]
    channels, patterns, second = pointer(model.channels), pointer(model.patterns), pointer(model.second)
    starts, steps = pointer(model.starts), pointer(model.steps)
    for turn in range(len(order)):
        event, cell = order[turn], cells[order[turn]]
        _prefetch_event(raw, out, order[min(turn + 2, len(order) - 1)], width)
        light, _, _ = _to_counts(work, raw, event * width, channels, width)
        a = b = c = d = filled(0.0)
        for n in range(0, width, 4):
            at = (cell * width + n) * LANES
            a += work[_COUNTS + n] * load(patterns, at)
            b += work[_COUNTS + n + 1] * load(patterns, at + LANES)
            c += work[_COUNTS + n + 2] * load(patterns, at + 2 * LANES)
            d += work[_COUNTS + n + 3] * load(patterns, at + 3 * LANES)
        store(work, _SLOPES, (a + b) + (c + d))
        best = cell * BLOCK + _best_second(work, second, cell * (LANES + 1) * BLOCK)
        a = b = c = filled(0.0)
        for n in range(0, width, LANES):
            counts, at = load(work, _COUNTS + n), 3 * best * width + n
            a, b = a + counts * load(steps, at), b + counts * load(steps, at + width)
            c += counts * load(steps, at + 2 * width)
        for axis, step in enumerate((total(a), total(b), total(c))):
            position = starts[3 * best + axis] + min(max(step / light, -_FIRST_STEP), _FIRST_STEP)
            out[event * LANES + axis] = min(max(position, 0), model.nodes.shape[axis] - 1)


@kernel
def search(
    signals: np.ndarray, model: Tables, scratch: np.ndarray, order: np.ndarray, found: np.ndarray
) -> None:
    """Climb from the starts in `found`, in an `order` that keeps the tables in cache.

    Fills `found` (event, `LANES`), with variances for the sigmas, and leaves the fitted counts in `signals`.
    """
    raw, work, out, width = pointer(signals), pointer(scratch), pointer(found), signals.shape[1]
    channels, spline, nodes = pointer(model.channels), pointer(model.spline), pointer(model.nodes)
    ni, nj, nk, entries = model.nodes.shape
    last, strides = (ni - 1, nj - 1, nk - 1), ((nj + 2) * (nk + 2) * width, (nk + 2) * width, width)
    for turn in range(len(order)):
        _prefetch_event(raw, out, order[min(turn + 2, len(order) - 1)], width)
        _prefetch_stencil(spline, strides, out, order[min(turn + 1, len(order) - 1)] * LANES)
        at, row = order[turn] * width, order[turn] * LANES
        _, suppressed, clipped = _to_counts(work, raw, at, channels, width)
        point = 1.0 * out[row + X], 1.0 * out[row + Y], 1.0 * out[row + Z]
        for _ in range(_MAX_REFILLS):
            point = _climb(work, spline, strides, last, model.slope, point)
            i, j, k = int(point[0] + 0.5), int(point[1] + 0.5), int(point[2] + 0.5)
            n = entries * ((i * nj + j) * nk + k)
            prefetch(nodes, n)
            _shares_at(work, spline, strides, point)
            if suppressed + clipped == 0 or _refill(work, raw, at, channels, width) < _REFILL_SETTLED:
                break
        photons, chi2 = _pearson(work, channels, width)
        chi2 /= max(model.freedom - clipped - 0.5 * suppressed, 1.0)
        light = nodes[n + 6] + nodes[n + 7] * (point[0] - i) + nodes[n + 8] * (point[1] - j)
        out[row + X], out[row + Y], out[row + Z] = point
        out[row + ENERGY], out[row + CHI2] = photons / (light + nodes[n + 9] * (point[2] - k)), chi2
        out[row + SIGMA_X], out[row + SIGMA_Y], out[row + SIGMA_Z] = _variances(
            nodes, n, last, photons / max(chi2, 1.0)
        )
        for n in range(0, width, LANES):
            store(raw, at + n, load(work, _COUNTS + n))


@cache
def scratch_for(width: int) -> np.ndarray:
    """What a thread's scratch starts as."""
    scratch = np.zeros(_COUNTS + _TOGETHER * width, np.float32)
    scratch[_NUMBERS:_STENCIL] = np.arange(BLOCK)
    polynomials = scratch[_POLYNOMIALS:_COUNTS].reshape(3, 3, 3, LANES)  # axis, node, power, lane
    weights = np.array([[0.125, -0.5, 0.5], [0.75, 0, -1], [0.125, 0.5, 0.5]])  # of `_weights`, by power
    for lane, orders in enumerate(_ORDERS):
        for axis, order in enumerate(map(int, orders)):
            polynomials[axis, :, : 3 - order, lane] = np.polynomial.polynomial.polyder(weights, order, axis=1)
    return scratch
