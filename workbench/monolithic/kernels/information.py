"""The Fisher information at a model's nodes, from which the search takes its first steps and its errors."""

import numpy as np

from workbench.core.jit import kernel
from workbench.monolithic.kernels.lanes import LANES, exponential, filled, load, pointer, total, where_less


@kernel
def fisher_information(spline: np.ndarray, counts_per_unit: np.ndarray, nodes: np.ndarray) -> None:
    """Fill the first six entries of each of `nodes`, as `search.Tables` lays them out."""
    c, scale, width = pointer(spline), pointer(counts_per_unit), spline.shape[3]
    step_j = spline.shape[2] * width
    step_i = spline.shape[1] * step_j
    for i, j, k in np.ndindex(nodes.shape[:3]):
        xx = yy = zz = xy = xz = yz = filled(0.0)
        for n in range(0, width, LANES):
            at = (i + 1) * step_i + (j + 1) * step_j + (k + 1) * width + n
            share = where_less(0.0, load(scale, n), 0.25 * exponential(load(c, at)), 0.0)
            x, y = load(c, at + step_i) - load(c, at - step_i), load(c, at + step_j) - load(c, at - step_j)
            z = load(c, at + width) - load(c, at - width)
            xx, yy, zz = xx + share * x * x, yy + share * y * y, zz + share * z * z
            xy, xz, yz = xy + share * x * y, xz + share * x * z, yz + share * y * z
        for entry, value in enumerate((total(xx), total(yy), total(zz), total(xy), total(xz), total(yz))):
            nodes[i, j, k, entry] = value
