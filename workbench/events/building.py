"""Event building: which hits of a stream of singles belong together."""

import numpy as np

#: The default window in ns: that of PETsys's own grouping, and several times a scintillator's time walk.
DEFAULT_WINDOW = 20.0


def group_by_time(time: np.ndarray, window: float) -> tuple[np.ndarray, np.ndarray]:
    """Each hit's event, and the time of each event.

    An event opens at its earliest hit and takes all hits up to `window` later. Later hits do not extend it,
    so a noisy channel cannot chain events together.

    Parameters
    ----------
    time, window
        In one unit. The hits may come in any order.
    """
    order = np.argsort(time, kind="stable")
    ordered = time[order]
    reach = ordered.dtype.type(window)
    opens = np.ones(len(time), bool)
    opens[1:] = np.diff(ordered) > reach
    # A gap always opens an event. Chains without a gap that outlast the window are split, all in step.
    start = np.flatnonzero(opens)
    stop = np.append(start[1:], len(time))[: len(start)]
    while (long := ordered[stop - 1] - ordered[start] > reach).any():
        start, stop = start[long], stop[long]
        start = np.maximum(np.searchsorted(ordered, ordered[start] + reach, "right"), start + 1)
        start, stop = start[start < stop], stop[start < stop]
        opens[start] = True
    event = np.empty(len(time), np.int64)
    event[order] = np.cumsum(opens) - 1
    return event, ordered[opens]
