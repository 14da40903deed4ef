"""From photoelectrons to raw signals: gains, pedestals, noise, clipping and zero suppression."""

import numpy as np

from workbench.simulate.camera import Camera
from workbench.simulate.radiation import HIGH_LINE


def channel_constants(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's signal units per photoelectron, and its pedestal."""
    gains, pedestals = np.random.default_rng(camera.serial).normal(size=(2, camera.channels))
    sigma = np.sqrt(np.log1p(camera.gain_spread**2))  # log-normal, so that no gain is negative
    scale = camera.adc_scale * np.exp(sigma * gains - sigma**2 / 2)
    return scale.astype(np.float32), (camera.pedestal + camera.pedestal_spread * pedestals).astype(np.float32)


def known_constants(camera: Camera) -> dict[str, np.ndarray]:
    """What the camera's owner would know of each channel, in raw units. Gains are not among it."""
    _, pedestal = channel_constants(camera)
    known = {"pedestal": pedestal} if pedestal.any() else {}
    if camera.threshold:
        known["threshold"] = pedestal + np.float32(camera.threshold)
    if camera.saturation is not None:
        known["saturation"] = np.full(camera.channels, camera.saturation, np.float32)
    return known


def signal_type(camera: Camera) -> type[np.number]:
    """The smallest type that is sure to hold the camera's raw signals."""
    scale, pedestal = channel_constants(camera)
    counting = (scale == 1).all() and not pedestal.any() and not camera.noise
    if not (counting or camera.digitised):
        return np.float32
    # One sensor sees at most half of an event's light; four times that covers every fluctuation.
    hardest = max(camera.energy, HIGH_LINE if camera.high_line or camera.background else 0)
    light = hardest * camera.light_yield * camera.efficiency
    highest = 2 * light * scale.max() + np.abs(pedestal).max() + 10 * camera.noise
    if min(highest, camera.saturation or np.inf) > np.iinfo(np.int16).max:
        return np.int32
    return np.uint16 if counting else np.int16


def read_out(camera: Camera, rng: np.random.Generator, counts: np.ndarray) -> np.ndarray:
    """Raw signals from photoelectron `counts(event, detector)`, which are overwritten."""
    scale, pedestal = channel_constants(camera)
    scale[list(camera.dead)] = 0
    counts *= scale
    counts += pedestal
    if camera.noise:
        counts += np.float32(camera.noise) * rng.standard_normal(counts.shape, np.float32)
    if camera.digitised:
        np.rint(counts, out=counts)
    if camera.saturation is not None:
        np.minimum(counts, camera.saturation, out=counts)
    if camera.threshold:
        counts[counts < known_constants(camera)["threshold"]] = 0
    return counts
