"""Where each event interacted, and with what energy (Eq. 7 and 8 of the paper)."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_choice, require_count
from workbench.core.labels import flags, require_variables, variable
from workbench.core.parallel import map_threads, serial_blas, slices
from workbench.core.provenance import INHERITED, provenance_of, stamp
from workbench.events.conditioning import Conditioning
from workbench.events.dataset import event_labels, per_channel, signal_matrix
from workbench.monolithic.continuous import CHUNK, Search
from workbench.monolithic.exhaustive import Exhaustive
from workbench.monolithic.grid import response_grid
from workbench.monolithic.kernels import search as rows

METHODS = ("continuous", "exhaustive", "centroid")
#: An event with fewer photoelectrons than this has no pattern to fit.
LEAST_LIGHT = 3.0
_OUTPUTS = {
    "x": (rows.X, "mm", "x"),
    "y": (rows.Y, "mm", "y"),
    "z": (rows.Z, "mm", "depth"),
    "energy": (rows.ENERGY, "keV", "energy"),
    "chi2": (rows.CHI2, "1", "chi-square per degree of freedom"),
    "sigma_x": (rows.SIGMA_X, "mm", "standard error of x"),
    "sigma_y": (rows.SIGMA_Y, "mm", "standard error of y"),
    "sigma_z": (rows.SIGMA_Z, "mm", "standard error of depth"),
    "amplitude": (rows.LIGHT, "signal units", "summed signal"),
}


class EventStatus(IntEnum):
    """Whether an event was placed, and if not, why."""

    GOOD = 0
    NO_LIGHT = 1  #: its signals sum to nothing, or to less
    NOT_FINITE = 2  #: a live channel holds NaN or infinity
    SATURATED = 3  #: more than half of its channels clipped


def _model_channels(model: xr.Dataset, events: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The model's channel for each of the events' channels, and the model's channels that they lack."""
    count, given = model.sizes["detector"], events.sizes["detector"]
    if "detector" not in model.coords or "detector" not in events.coords:
        if count != given:
            raise WorkbenchError(
                f"The model has {count} channels and the events have {given}. "
                "They must come from the same camera."
            )
        return np.arange(count), np.empty(0, int)
    known, asked = model.indexes["detector"], events.indexes["detector"]
    if not (known.is_unique and asked.is_unique):
        raise WorkbenchError("A channel id stands twice along `detector`; each must stand once.")
    index = known.get_indexer(asked)
    absent = np.setdiff1d(np.arange(count), index)
    # A list of hits leaves out the channels that never fired.
    needed = (
        [] if events.attrs.get("zero_suppressed") else absent[per_channel(model, "masked", 0)[absent] == 0]
    )
    for ids, fault in (
        (asked[index < 0], "that the model lacks"),
        (known[needed], "missing, which the model needs"),
    ):
        if len(ids):
            raise WorkbenchError(
                f"The model has {count} channels and the events have {given}, with {len(ids)} {fault}: "
                f"{', '.join(map(str, ids[:6]))}. They must come from the same camera and channel map."
            )
    return index, absent


def _conditioning(model: xr.Dataset, events: xr.Dataset, channels: np.ndarray) -> Conditioning:
    """The model's conditioning in the events' order. What the events state themselves is newer, and wins."""
    stored, stated = Conditioning.of(model).take(channels), Conditioning.of(events)
    own = slice(events.sizes["detector"])
    for name in ("pedestal", "threshold", "saturation"):
        if name in events.variables:
            getattr(stored, name)[own] = getattr(stated, name)
    stored.masked[own] |= stated.masked
    return stored.with_zeros_suppressed() if events.attrs.get("zero_suppressed") else stored


def _centroid(search: Exhaustive, sensors: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Anger's centre of gravity, with the energy from the model's mean light."""
    light_per_kev = search.light.mean()

    def locate_chunk(raw: np.ndarray) -> np.ndarray:
        counts, found = search.measure(raw)
        with np.errstate(invalid="ignore", divide="ignore"):
            found[: rows.Y + 1] = np.einsum("ed,ad->ae", counts, sensors) / counts.sum(axis=1)
        found[rows.ENERGY] = found[rows.LIGHT] / light_per_kev
        return found

    return locate_chunk


class Locator:
    """A forward model prepared for events like `events`, to be called on any number of their chunks."""

    def __init__(self, model: xr.Dataset, events: xr.Dataset, method: str = "continuous") -> None:
        require_choice("method", method, METHODS)
        response, nodes = response_grid(model)
        require_variables(events, ["signals"], "Locating")
        signal_matrix(events.isel(event=slice(0), missing_dims="ignore"), "Locating")
        present, self._absent = _model_channels(model, events)
        channels = np.concatenate([present, self._absent])
        if np.any(np.diff(channels) < 0):
            response = response[..., channels]
        self._conditioning = _conditioning(model, events, channels)
        if self._conditioning.masked.all():
            raise WorkbenchError("Every channel is masked.")
        facts = {
            name: float(model.attrs[name])
            for name in ("thickness", "attenuation", "energy")
            if name in model.attrs
        }
        setting = (
            response,
            nodes,
            self._conditioning,
            facts.get("attenuation", 0.0),
            facts.get("energy", 511.0),
        )
        self._find: Callable[[np.ndarray], np.ndarray]
        with serial_blas:
            if method == "continuous":
                self._find = Search(*setting).find
            elif method == "exhaustive":
                self._find = Exhaustive(*setting)
            else:
                search = Exhaustive(*setting)
                self._find = _centroid(search, self._sensor_positions(model, events, channels, search))
        self._model, self._method = model, method
        self._facts = {
            ("source_energy" if name == "energy" else name): value for name, value in facts.items()
        }

    @staticmethod
    def _sensor_positions(
        model: xr.Dataset, events: xr.Dataset, channels: np.ndarray, search: Exhaustive
    ) -> np.ndarray:
        """(2, detector) in mm: as stated, or else where each channel responds most."""
        for dataset, order in ((model, channels), (events, np.arange(len(channels)))):
            if {"sensor_x", "sensor_y"} <= set(dataset.variables) and dataset.sizes["detector"] == len(order):
                return np.stack([per_channel(dataset, f"sensor_{axis}", 0)[order] for axis in "xy"])
        sharp = np.exp(8 * (search.log_shares - search.log_shares.max(axis=0)))
        return (search.points[:, :2].T @ sharp / sharp.sum(axis=0)).astype(np.float32)

    def _locate_chunk(self, raw: np.ndarray, found: np.ndarray, status: np.ndarray) -> None:
        if len(self._absent):
            raw = np.pad(raw, ((0, 0), (0, len(self._absent))))
        result = self._find(raw)
        light = result[rows.LIGHT]
        status[result[rows.CLIPPED] > np.sum(~self._conditioning.masked) / 2] = EventStatus.SATURATED
        status[light < self._least_light] = EventStatus.NO_LIGHT
        status[~(abs(light) < rows.MOST_LIGHT)] = EventStatus.NOT_FINITE
        found[:] = result[: len(found)]
        found[: rows.LIGHT, np.flatnonzero(status)] = np.nan
        found[rows.LIGHT] *= self._conditioning.unit

    @property
    def _least_light(self) -> float:
        # A model made by hand may not say how large a photoelectron is.
        return LEAST_LIGHT - 0.5 if "photoelectron" in self._model.variables else 1e-37

    def _warnings(self, events: xr.Dataset, status: np.ndarray) -> list[str]:
        warnings = provenance_of(events)["warnings"]
        warnings += [INHERITED + text for text in provenance_of(self._model)["warnings"]]
        if (dark := np.count_nonzero(status == EventStatus.NO_LIGHT)) > 0.9 * len(status):
            warnings.append(
                f"{dark} of {len(status)} events hold no light above the model's pedestals. Give events as "
                "raw as the scan was, or state their own `pedestal`."
            )
        return warnings

    def __call__(self, events: xr.Dataset, chunk: int = CHUNK) -> xr.Dataset:
        """The located events; see `locate`."""
        raw = signal_matrix(events, "Locating")
        found, status = np.empty((len(_OUTPUTS), len(raw)), np.float32), np.zeros(len(raw), np.int8)
        parts = slices(len(raw), require_count("chunk", chunk))
        map_threads(
            lambda part: self._locate_chunk(raw[part], found[:, part], status[part]), parts, "Locating events"
        )
        variables = {
            name: variable("event", found[row], *labels) for name, (row, *labels) in _OUTPUTS.items()
        }
        variables["status"] = flags("event", status, EventStatus, "event status")
        located = event_labels(events).assign(variables)
        facts = {
            name: events.attrs[name]
            for name in ("detector_name", "role", "angle", "beam_width")
            if name in events.attrs
        }
        located = located.assign_attrs(facts, **self._facts, method=self._method)
        parameters = {
            "method": self._method,
            "calibration": self._model.attrs.get("method"),
            "calibrated": self._model.attrs.get("created"),
        }
        return stamp(
            located,
            "located_events",
            parameters=parameters,
            parents=[events, self._model],
            warnings=self._warnings(events, status),
        )


def locate(
    model: xr.Dataset, events: xr.Dataset, method: str = "continuous", chunk: int = CHUNK
) -> xr.Dataset:
    """Position, depth and energy of each event in a monolithic camera.

    Parameters
    ----------
    model
        A forward model. Its pedestals, gains, masks, threshold and clipping level are applied to the events.
    events
        Raw `signals(event, detector)`. Channels are matched by id where both have ids.
    method
        "continuous": the maximum of Eq. 7 between the nodes. "exhaustive": its best node, as in the paper.
        Either gives the 2-D MAP with a 2-D model. "centroid": Anger's centre of gravity.
    chunk
        Events that a thread takes at a time. It does not change the result.

    Returns
    -------
    xarray.Dataset
        Along `event`, in the input's order: `x`, `y`, `z` in mm and their standard errors `sigma_x`,
        `sigma_y`, `sigma_z`; `energy` in keV; `chi2` per degree of freedom; `amplitude`; `status` (see
        `EventStatus`); and the input's own variables. What a method or an event cannot give is NaN.
    """
    return Locator(model, events, method)(events, chunk)
