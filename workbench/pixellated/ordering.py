"""The first two phases of the spring SOM (Lazzerini et al.): which peak is which row and column.

A lattice is a complex array (row, column) of positions x + iy on the canvas.
"""

import numpy as np
from scipy import ndimage

from workbench.pixellated.canvas import Canvas, quantiles, sample
from workbench.pixellated.kernels.growth import next_line

_TURNS = np.radians(np.arange(-30, 31, 1.5))  # directions tried for each side of the module
_SEEDS, _SEED_SIZE = 5, 5  # patches tried as the start, and their side in crystals
_MORE_LINES = 0.95  # lines' worth of counts beyond a line, below which it is the last: half are its own
_LAST_CLEAR_LINE = 0.6  # the same for a line of clear peaks, which may be dimly lit
_STIFFNESSES = (1.0, 2.0, 0.5)  # one growth each: sharp floods favour soft springs, faint ones stiff springs


def order(canvas: Canvas, rows: int, cols: int) -> np.ndarray:
    """Phase 1: a straight lattice turned and skewed to the flood's outline, with equal counts a line."""
    stride = max(1, min(canvas.image.shape) // 40)
    coarse = ndimage.uniform_filter(canvas.image, stride)[stride // 2 :: stride, stride // 2 :: stride]
    mass = np.maximum(coarse - canvas.floor, 0).ravel() + np.finfo(float).tiny
    points = np.indices(coarse.shape)[::-1].reshape(2, -1) * stride + (stride - 1) // 2
    centre = points @ mass / mass.sum()
    points = points - centre[:, None]
    size = np.sqrt(points**2 @ mass / mass.sum()) + 1
    moments = [(points[0] / size[0]) ** (4 - k) * (points[1] / size[1]) ** k @ mass for k in range(5)]
    second = [(points[0] / size[0]) ** (2 - k) * (points[1] / size[1]) ** k @ mass for k in range(3)]
    normals, places = [], []
    for count, facing in ((cols, 0), (rows, np.pi / 2)):
        # Seen along one of its sides a parallelogram is a box, which has the least kurtosis.
        c, s = np.cos(_TURNS + facing), np.sin(_TURNS + facing)
        fourth = sum(n * c ** (4 - k) * s**k * moments[k] for k, n in enumerate((1, 4, 6, 4, 1)))
        variance = c**2 * second[0] + 2 * c * s * second[1] + s**2 * second[2]
        best = np.argmin(fourth / mass.sum() / (variance / mass.sum() + 1e-9) ** 2)
        normal = np.array([c[best], s[best]]) / size
        normals.append(normal / np.hypot(*normal))
        along = normals[-1] @ points
        profile = np.bincount(np.rint(along - along.min()).astype(int), mass)
        profile = ndimage.gaussian_filter1d(profile, stride / 2)
        places.append(along.min() + quantiles(profile, (np.arange(count) + 0.5) / count))
    x, y = np.tensordot(np.linalg.pinv(normals), np.meshgrid(*places), 1)
    return x + 1j * y + complex(*centre)


class _Mesh:
    """A patch of lattice that grows a line at a time. Sides 0 to 3 face +row, +column, -row, -column."""

    def __init__(
        self, image: np.ndarray, seed: complex, counts: float, down: complex, right: complex
    ) -> None:
        self.image, self.steps = image, (down, right, -down, -right)
        self.nodes, self.counts = np.array([[seed]]), np.array([[counts]])
        self.grown = [0, 0, 0, 0]
        self.contrast = 0.0

    def extend(self, side: int, stiffness: float = 1.0) -> bool:
        """Add a line on one side, unless the counts end there."""
        axis, facing = side % 2, slice(-3, None) if side < 2 else slice(2, None, -1)
        lines, counts = (a.swapaxes(0, axis)[facing].copy() for a in (self.nodes, self.counts))
        line, held, contrast, remaining = next_line(
            self.image, lines, counts, self.steps[side], self.steps[1 - axis], stiffness
        )
        if not remaining > (_LAST_CLEAR_LINE if contrast > 1 else _MORE_LINES):
            return False
        order = 1 if side < 2 else -1
        self.nodes, self.counts = (
            np.concatenate((old, new[:, None] if axis else new[None])[::order], axis)
            for old, new in ((self.nodes, line), (self.counts, held))
        )
        self.grown[side] += 1
        self.contrast += contrast * len(line)
        return True

    def merit(self) -> float:
        """High for a patch of clear peaks whose cells are parallelograms that hold equal counts."""
        if min(self.nodes.shape) < 2:
            return -np.inf
        twist = np.abs(np.diff(np.diff(self.nodes, axis=0), axis=1)).mean() / abs(self.steps[0])
        uneven = self.counts.std() / max(np.abs(self.counts).mean(), np.finfo(float).tiny)
        return float(self.contrast / self.nodes.size - 5 * twist - 3 * uneven)


def _seeds(image: np.ndarray, start: np.ndarray) -> list[tuple[_Mesh, list[int]]]:
    """Small patches grown from peaks near the middle, best first, each with the lines left on its sides."""
    rows, cols = start.shape
    down, right = np.diff(start, axis=0).mean(), np.diff(start, axis=1).mean()
    offsets = np.add.outer(np.linspace(-0.6, 0.6, 13) * down, np.linspace(-0.6, 0.6, 13) * right).ravel()
    ring = np.r_[0, np.exp(2j * np.pi * (np.arange(_SEEDS - 1) + 0.5) / (_SEEDS - 1))]
    patches = []
    for place in ring:
        j, i = round((rows - 1) * (0.5 + 0.17 * place.imag)), round((cols - 1) * (0.5 + 0.17 * place.real))
        around = start[j, i] + offsets
        level = sample(image, around)
        mesh = _Mesh(image, around[level.argmax()], image.sum() / start.size, down, right)
        room = [rows - 1 - j, cols - 1 - i, j, i]
        for side in [0, 1, 2, 3] * (_SEED_SIZE // 2):
            if room[side] - mesh.grown[side] > (mesh.grown[side] > 0):
                mesh.extend(side)
        patches.append((mesh, room))
    return sorted(patches, key=lambda patch: -patch[0].merit())


def _grow(mesh: _Mesh, room: list[int], stiffness: float) -> np.ndarray:
    """Extend a patch until the counts end, leaving the crowded edges until the clear middle is done."""
    sides = {0, 1, 2, 3}
    while sides:
        side = max(sides, key=lambda s: room[s] - mesh.grown[s])
        if mesh.grown[side] > 2 * room[side] + 8 or not mesh.extend(side, stiffness):
            sides.remove(side)
    return mesh.nodes


def grow_meshes(canvas: Canvas, start: np.ndarray) -> list[np.ndarray]:
    """Phase 2: meshes that follow the bands of peaks which the flood shows, however many there are."""
    seeds = _seeds(canvas.filtered, start)
    return [_grow(*seed, stiffness) for seed, stiffness in zip(seeds, _STIFFNESSES, strict=False)]
