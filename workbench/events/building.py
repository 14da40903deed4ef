"""Event building: which hits of a stream of singles belong together."""

import numpy as np

from workbench.core.jit import kernel


@kernel
def _open_windows(time: np.ndarray, order: np.ndarray, window: float, event: np.ndarray) -> np.ndarray:
    opened, count = np.empty_like(time), 0
    for hit in order:
        if count == 0 or time[hit] - opened[count - 1] > window:
            opened[count] = time[hit]
            count += 1
        event[hit] = count - 1
    return opened[:count].copy()


def group_by_time(time: np.ndarray, window: float) -> tuple[np.ndarray, np.ndarray]:
    """Each hit's event, and the time of each event.

    An event opens at its earliest hit and takes all hits up to `window` later. Later hits do not extend it,
    so a noisy channel cannot chain events together.

    Parameters
    ----------
    time, window
        In one unit. The hits may come in any order.
    """
    event = np.empty(len(time), np.int64)
    return event, _open_windows(time, np.argsort(time, kind="stable"), float(window), event)
