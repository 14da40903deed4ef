"""Signals with pedestals and gains taken out, and their centre of gravity."""

import numpy as np
import xarray as xr

from workbench.core.labels import labelled, require_variables
from workbench.events.dataset import per_channel, signal_matrix


def corrected_signals(events: xr.Dataset) -> np.ndarray:
    """(raw - pedestal) / gain as float32 (event, detector). Masked and suppressed channels are 0."""
    raw = signal_matrix(events, "Correcting signals")
    signals = raw.astype(np.float32, order="C")
    if "pedestal" in events.variables:
        signals -= per_channel(events, "pedestal", 0)
        if events.attrs.get("zero_suppressed"):
            signals[raw == 0] = 0
    if "threshold" in events.variables:
        signals[raw < per_channel(events, "threshold", -np.inf)] = 0
    masked = per_channel(events, "masked", 0) > 0
    if "gain" in events.variables:
        signals /= np.where(masked, 1, per_channel(events, "gain", 1))
    signals[:, masked] = 0
    return signals


def centroid(events: xr.Dataset) -> xr.Dataset:
    """Anger's centre of gravity `x`, `y` in mm and the summed `amplitude`; NaN where there is no light."""
    require_variables(events, ["signals", "sensor_x", "sensor_y"], "The centroid")
    signals = corrected_signals(events)
    amplitude = signals.sum(axis=1)
    lit = np.where(amplitude > 0, amplitude, np.nan)
    position = {
        axis: ("event", np.einsum("ed,d->e", signals, per_channel(events, f"sensor_{axis}", 0)) / lit)
        for axis in "xy"
    }
    return labelled(xr.Dataset({**position, "amplitude": ("event", amplitude)}))
