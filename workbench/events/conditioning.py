"""What the electronics do to each channel, as bare arrays: the bridge between Datasets and kernels."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import labelled, variable
from workbench.events.dataset import per_channel


@dataclass(frozen=True)
class Conditioning:
    """Per-channel properties, in the units of the raw signals."""

    pedestal: np.ndarray
    photoelectron: np.ndarray  #: the signal of one photoelectron, as the Poisson noise shows it
    noise: np.ndarray  #: standard deviation of the electronic noise
    threshold: np.ndarray  #: a raw value below this was suppressed; -inf without suppression
    saturation: np.ndarray  #: a raw value at or above this was clipped; inf without clipping
    masked: np.ndarray

    @classmethod
    def of(cls, dataset: xr.Dataset) -> "Conditioning":
        """The conditioning that events or a model state, with neutral values for the rest."""
        gain = "photoelectron" if "photoelectron" in dataset.variables else "gain"
        stated = cls(
            pedestal=per_channel(dataset, "pedestal", 0),
            photoelectron=per_channel(dataset, gain, 1),
            noise=per_channel(dataset, "noise", 0),
            threshold=per_channel(dataset, "threshold", -np.inf),
            saturation=per_channel(dataset, "saturation", np.inf),
            masked=per_channel(dataset, "masked", 0) > 0,
        )
        stated.threshold[np.isnan(stated.threshold)] = -np.inf
        stated.saturation[np.isnan(stated.saturation)] = np.inf
        usable = np.isfinite(stated.pedestal) & np.isfinite(stated.photoelectron) & (stated.photoelectron > 0)
        if not np.all(usable | stated.masked):
            raise WorkbenchError(
                f"Channel {np.argmin(usable | stated.masked)} (counting from 0) needs a finite pedestal "
                "and a gain above 0. Mask it if it is dead."
            )
        return stated

    def take(self, channels: np.ndarray) -> "Conditioning":
        """The conditioning of some channels, in their order."""
        return Conditioning(*(getattr(self, field.name)[channels] for field in fields(self)))

    def with_zeros_suppressed(self) -> "Conditioning":
        """For a list of hits: an absent one, stored as 0, must not read as minus its pedestal."""
        unknown = np.isinf(self.threshold) & (self.pedestal > 0)
        return replace(self, threshold=np.where(unknown, self.pedestal / 2, self.threshold))

    def to_dataset(self) -> xr.Dataset:
        """The variables along `detector` that `of` reads."""
        dataset = xr.Dataset({field.name: ("detector", getattr(self, field.name)) for field in fields(self)})
        dataset["photoelectron"] = variable(
            "detector", self.photoelectron, "signal units", "signal of one photoelectron"
        )
        dataset["noise"] = variable("detector", self.noise, "signal units", "electronic noise")
        return labelled(dataset)

    @cached_property
    def counts_per_unit(self) -> np.ndarray:
        """Photoelectrons per signal unit; 0 for a masked channel."""
        return np.divide(
            1, self.photoelectron, out=np.zeros(len(self.masked), np.float32), where=~self.masked
        )

    @cached_property
    def noise_counts(self) -> np.ndarray:
        """The variance of the electronic noise, in photoelectrons squared."""
        return (self.noise * self.counts_per_unit) ** 2

    @cached_property
    def hidden_counts(self) -> np.ndarray:
        """The most photoelectrons that a suppressed value can hide; 0 without suppression."""
        suppressing = np.isfinite(self.threshold) & ~self.masked
        height = np.where(suppressing, self.threshold - self.pedestal, 0) * self.counts_per_unit
        # A threshold lies, on average, half a count above the last value that it hides.
        return np.where(suppressing, np.maximum(height - 0.5, 1e-3), 0).astype(np.float32)

    def counts(self, raw: np.ndarray, hidden: float = 0.5) -> np.ndarray:
        """Raw (event, detector) signals in photoelectrons; if suppressed, `hidden` of the most it hides."""
        counts = raw.astype(np.float32)
        if self.pedestal.any():
            counts -= self.pedestal
        counts *= self.counts_per_unit
        if np.isfinite(self.threshold).any():
            np.copyto(counts, self.hidden_counts * hidden, where=raw < self.threshold)
        counts[:, self.masked] = 0
        return counts

    @cached_property
    def unit(self) -> float:
        """The signal of one photoelectron in a typical channel."""
        return float(np.median(self.photoelectron[~self.masked]))

    def amplitude(self, raw: np.ndarray) -> np.ndarray:
        """Each event's summed signal, with every channel brought to the typical gain."""
        with np.errstate(invalid="ignore", over="ignore"):  # events that hold infinities become NaN
            return np.einsum("ed->e", self.counts(raw, hidden=0)) * np.float32(self.unit)
