"""Grid ordering: the next line of the lattice, and the division of a profile into crystals."""

import numpy as np

from workbench.core.jit import kernel

_FINE = 16  # samples per step of the lattice
_BACK, _NEAREST, _FURTHEST, _AHEAD = 12, 4, 38, 48  # samples behind and ahead of the last line
_SIDEWAYS = 7  # samples that a node may move along its line
_WIDTH = 5  # samples across a strip
_FAINT = 0.1  # contrast below which counts and springs decide, and not peaks
_COUNT_PULL = 4.0  # cost of (log of counts passed / one crystal's counts) squared
_PRIMARY_SPRING = 0.10  # cost per sample squared of neighbours' unequal steps
_SECONDARY_SPRING = 0.20  # the same for their moves along the line
_DRIFT = 1.2  # bounds the change in counts from line to line, so that one overshoot does not breed more
_STRAIGHT = 0.02  # cost per sample squared of a move along the line


@kernel
def _at(image: np.ndarray, point: complex) -> float:
    if not (0 <= point.real < image.shape[1] - 1 and 0 <= point.imag < image.shape[0] - 1):
        return 0.0
    x, y = int(point.real), int(point.imag)
    u, v = point.real - x, point.imag - y
    top = image[y, x] + u * (image[y, x + 1] - image[y, x])
    return top + v * (image[y + 1, x] + u * (image[y + 1, x + 1] - image[y + 1, x]) - top)


@kernel
def interpolate(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The image at each point, bilinear, and 0 outside it."""
    values = np.empty(len(points))
    for n in range(len(points)):
        values[n] = _at(image, points[n])
    return values


@kernel
def _strip(image: np.ndarray, start: complex, along: complex, across: complex, profile: np.ndarray) -> None:
    """Counts per sample of a strip that begins at `start` and is `across` wide."""
    area = abs((along.conjugate() * across).imag) / _WIDTH
    for s in range(len(profile)):
        total = 0.0
        for t in range(_WIDTH):
            total += _at(image, start + s * along + ((t + 0.5) / _WIDTH - 0.5) * across)
        profile[s] = total * area


@kernel
def _ridges(profile: np.ndarray, first: int, level: float, out: np.ndarray) -> None:
    """How far the profile stands above its surroundings, from sample `first` on, on a compressed scale."""
    for n in range(len(out)):
        s = first + n
        near = (profile[s - 1] + profile[s] + profile[s + 1]) / 3
        around = 0.0
        for k in range(2, 8):
            around += (profile[s - k] + profile[s + k]) * (8 - k) / 42
        contrast = (near - around) / (abs(near + around) / 2 + level) / _FAINT
        out[n] = contrast / np.sqrt(np.sqrt(1 + contrast * contrast))


@kernel
def _best_chain(gain: np.ndarray, spring: float) -> np.ndarray:
    """One state for each node of a chain, with the most gain less the energy of its springs (Viterbi)."""
    nodes, states = gain.shape
    total, came = gain.copy(), np.zeros((nodes, states), np.int64)
    for n in range(1, nodes):
        for s in range(states):
            best = -np.inf
            for before in range(max(s - 6, 0), min(s + 7, states)):
                value = total[n - 1, before] - spring * (s - before) ** 2
                if value > best:
                    best, came[n, s] = value, before
            total[n, s] += best
    chain = np.zeros(nodes, np.int64)
    for s in range(states):
        if total[nodes - 1, s] > total[nodes - 1, chain[nodes - 1]]:
            chain[nodes - 1] = s
    for n in range(nodes - 1, 0, -1):
        chain[n - 1] = came[n, chain[n]]
    return chain


@kernel
def _local_mean(values: np.ndarray, node: int, reach: int) -> complex:
    """The mean over the nodes within `reach`, on all the given lines."""
    total, count = values[0, 0] * 0, 0
    for line in range(len(values)):
        for n in range(max(node - reach, 0), min(node + reach + 1, values.shape[1])):
            total, count = total + values[line, n], count + 1
    return total / count


@kernel
def next_line(
    image: np.ndarray,
    lines: np.ndarray,
    counts: np.ndarray,
    ahead: complex,
    beside: complex,
    stiffness: float,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The line of peaks that follows `lines` (line, node), whose crystals hold `counts`.

    `ahead` and `beside` are the module's mean steps to the next line and to the next node. `stiffness` weighs
    the springs and the counts against the peaks.
    Returns the line, its crystals' counts, its mean contrast, and how many lines' counts lay ahead.
    """
    nodes, last = lines.shape[1], len(lines) - 1
    steps = np.empty((1, nodes), np.complex128)
    for n in range(nodes):
        steps[0, n] = lines[last, n] - lines[last - 1, n] if last else ahead
    step, across = np.empty(nodes, np.complex128), np.empty(nodes, np.complex128)
    expected = np.empty(nodes)
    profile, passed = np.empty((nodes, _BACK + _AHEAD)), np.zeros((_AHEAD, 1, nodes))
    remaining = 0.0
    for n in range(nodes):
        mean = _local_mean(steps, n, 2)
        # Spacings may alternate, so the search is scaled between the last step and the mean one.
        step[n] = (mean + 0.02 * ahead) * np.sqrt(abs(ahead) / abs(mean + 0.02 * ahead)) / _FINE
        low, high = max(n - 1, 0), min(n + 1, nodes - 1)
        across[n] = (lines[last, high] - lines[last, low]) / (high - low) if nodes > 1 else beside
        across[n] += 0.02 * beside
        expected[n] = max(_local_mean(counts, n, 2), 1e-300)
        _strip(image, lines[last, n] - _BACK * step[n], step[n], across[n], profile[n])
        for s in range(1, _AHEAD):
            passed[s, 0, n] = passed[s - 1, 0, n] + (profile[n, _BACK + s - 1] + profile[n, _BACK + s]) / 2
        remaining += passed[_AHEAD - 1, 0, n] / expected[n] / nodes

    # A node that faces dead crystals, or stands on one, has little say: its neighbours carry it.
    facing, standing, say = np.empty(nodes), np.empty(nodes), np.empty((2, nodes))
    for n in range(nodes):
        facing[n] = (passed[_FINE * 3 // 2, 0, n] - passed[_FINE * 3 // 8, 0, n]) / expected[n]
        standing[n] = passed[_FINE * 3 // 8, 0, n] / expected[n]
    usual = max(facing.mean(), 1e-9), max(standing.mean(), 1e-9)
    for n in range(nodes):
        say[0, n] = min(max((facing[n] / usual[0] - 0.15) / 0.35, 0.02), 1.0)
        say[1, n] = min(max((standing[n] / usual[1] - 0.15) / 0.35, 0.02), say[0, n])
        for s in range(_AHEAD):
            passed[s, 0, n] *= say[1, n]

    # The primary move: ahead, to the first ridge, about one crystal's counts away.
    ridge, gain = np.empty((nodes, _FURTHEST - _NEAREST)), np.empty((nodes, _FURTHEST - _NEAREST))
    for n in range(nodes):
        _ridges(profile[n], _BACK + _NEAREST, 0.2 * expected[n] / _FINE, ridge[n])
        heard = _local_mean(say[1:], n, 2)
        valley, crest, skipped = np.inf, 0.0, 0.0
        for s in range(_FURTHEST - _NEAREST):
            valley = min(valley, ridge[n, s])
            crest = max(crest, min(ridge[n, s], ridge[n, s] - valley))
            skipped = max(skipped, min(crest, crest - ridge[n, s]))
            share = max(_local_mean(passed[s + _NEAREST], n, 2) / (heard * expected[n]), 0.05)
            misfit = 2 * (share - 1) / (share + 1)  # close to its logarithm, and quicker
            gain[n, s] = (
                say[0, n] * (ridge[n, s] - skipped) - heard * stiffness * _COUNT_PULL * misfit * misfit
            )
    primary = _best_chain(gain, stiffness * _PRIMARY_SPRING)

    # The secondary move: along the new line, onto its peaks.
    line, held = np.empty(nodes, np.complex128), np.empty(nodes)
    side, gain = np.empty(2 * _SIDEWAYS + 15), np.empty((nodes, 2 * _SIDEWAYS + 1))
    for n in range(nodes):
        line[n] = lines[last, n] + (primary[n] + _NEAREST) * step[n]
        counted = passed[primary[n] + _NEAREST, 0, n] + (1 - say[1, n]) * expected[n]
        held[n] = min(max(counted, expected[n] / _DRIFT), expected[n] * _DRIFT)
        _strip(image, line[n] - (_SIDEWAYS + 7) * across[n] / _FINE, across[n] / _FINE, 8 * step[n], side)
        _ridges(side, 7, 0.1 * expected[n] / _FINE, gain[n])
        for t in range(2 * _SIDEWAYS + 1):
            gain[n, t] = say[0, n] * gain[n, t] - _STRAIGHT * (t - _SIDEWAYS) ** 2
    secondary = _best_chain(gain, np.sqrt(stiffness) * _SECONDARY_SPRING)
    contrast = 0.0
    for n in range(nodes):
        line[n] += (secondary[n] - _SIDEWAYS) * across[n] / _FINE
        contrast += min(ridge[n, primary[n]], gain[n, secondary[n]]) / nodes
    return line, held, contrast, remaining


@kernel
def divide_profile(
    running: np.ndarray, cut_cost: np.ndarray, most: int, spread: float, edge_spread: float, edge_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """The best cuts of a profile that starts at the module's edge into 1 to `most` cells of about one unit.

    `running` is the profile's running sum at each possible cut. Returns the cost of each number of cells and,
    for each cut and number of cells up to it, the cut before; a whole division ends at the last cut.
    """
    end = len(running) - 1
    total = np.full((end + 1, most + 1), np.inf)
    came = np.zeros((end + 1, most + 1), np.int64)
    for cut in range(1, end + 1):
        total[cut, 1] = (np.log(max(running[cut], 1e-3) / edge_share) / edge_spread) ** 2 / 2 + cut_cost[cut]
        for before in range(cut - 1, 0, -1):
            share = max(running[cut] - running[before], 1e-3)
            if share > 4:
                break
            cost = (np.log(share) / spread) ** 2 / 2 + cut_cost[cut]
            for cells in range(2, most + 1):
                if total[before, cells - 1] + cost < total[cut, cells]:
                    total[cut, cells], came[cut, cells] = total[before, cells - 1] + cost, before
    return total[end].copy(), came
