"""A pixellated module with known truth: where each crystal's peak lies, its gain, and each event's crystal.

Peaks come from Anger logic over a sensor array with uneven gains, followed by bowing, skew and rotation.
Flood positions run from -1 to 1 on both axes.
"""

from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from workbench.core.errors import (
    WorkbenchError,
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from workbench.core.labels import FWHM_PER_SIGMA, require_variables, variable
from workbench.core.parallel import slices
from workbench.core.provenance import stamp

READOUTS = ("position", "corners", "strips", "both_ends")
MAX_EVENTS = 1_000_000_000
_MOST = {"rows": 128, "cols": 128, "sensors": 128, "pixels": 4096}
_FILL = 0.82  # how far out the furthest peak lies, which leaves room for its tails
_CORNER_X, _CORNER_Y = np.array([-1.0, 1, -1, 1]), np.array([-1.0, -1, 1, 1])
_STRIPS = np.linspace(-1, 1, 8)
_PHOTOFRACTION = 0.55  # events that leave all their energy in the module
_SODIUM_LINE = 1275.0  # keV
_LUTETIUM_BETA, _LUTETIUM_GAMMAS = 593.0, (88.0, 202.0, 307.0)  # keV
_ELECTRON_MASS = 511.0  # keV
_CHUNK = 1_000_000  # events drawn at a time for a flood


@dataclass(frozen=True)
class Module:
    """A crystal array and its readout. The same fields always give the same module."""

    rows: int = 16
    cols: int = 16
    pixels: int = 400  #: side of the flood image
    layout: int = 0  #: seed of this module's own distortions, gains and faults
    sensors: int = 8  #: sensors along each side
    light_spread: float = 0.55  #: sigma of the light on the sensors in sensor pitches; more crowds the edges
    sensor_spread: float = 0.05  #: relative scatter of the sensors' gains
    bow: float = 0.03  #: above 0 a pincushion, below 0 a barrel
    skew: float = 0.02
    rotation: float = 1.5  #: degrees
    blur: float = 0.15  #: sigma of a central peak, in mean peak spacings
    edge_blur: float = 0.3  #: how much wider the outermost peaks are, as a fraction
    jitter: float = 0.03  #: random shift of each peak, in mean peak spacings
    scatter: float = 0.2  #: fraction of events shared with a nearby crystal
    efficiency_spread: float = 0.12  #: relative scatter of the crystals' counts
    weak: float = 0.0  #: fraction of crystals with a third of the counts
    dead: float = 0.0  #: fraction of crystals with none
    energy: float = 511.0  #: keV
    resolution: float = 0.13  #: FWHM / photopeak
    gain_spread: float = 0.12  #: relative scatter of the crystals' photopeaks
    lutetium: float = 0.05  #: fraction of events from Lu-176
    sodium: float = 0.05  #: fraction of events from the 1275 keV line
    readout: str = "position"  #: "position", "corners", "strips" (row and column sums) or "both_ends"
    thickness: float = 20.0  #: mm
    attenuation: float = 0.087  #: 1/mm

    def __post_init__(self) -> None:
        require_choice("readout", self.readout, READOUTS)
        for name, most in _MOST.items():
            require_count(name, getattr(self, name), 2, most)
        require_count("layout", self.layout, least=0)
        for name in ("light_spread", "blur", "energy", "resolution", "thickness", "attenuation"):
            require_positive(name, getattr(self, name))
        for name in ("sensor_spread", "edge_blur", "jitter", "efficiency_spread", "gain_spread"):
            require_between(name, getattr(self, name), 0)
        for name in ("scatter", "weak", "dead", "lutetium", "sodium"):
            require_between(name, getattr(self, name), 0, 1)
        for name, most in (("bow", 1), ("skew", 1), ("rotation", 360)):
            require_between(name, getattr(self, name), -most, most)


class _Crystals(NamedTuple):
    """Each field has one value per crystal, in the order j * cols + i."""

    peak: np.ndarray  # x + iy
    width: np.ndarray
    efficiency: np.ndarray
    photopeak: np.ndarray
    balance: np.ndarray  # log ratio of the two ends' light at mid-depth
    slope: np.ndarray  # its change over the crystal's length


def _anger_peaks(module: Module, centre: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The centroid of each crystal's light, as x + iy."""
    sensor = (np.arange(module.sensors) + 0.5) * 2 / module.sensors - 1
    spread = module.light_spread * 2 / module.sensors
    along_x, along_y = (
        np.exp(-0.5 * ((c[:, None] - sensor) / spread) ** 2) for c in (centre.real, centre.imag)
    )
    gains = np.exp(random.normal(0, module.sensor_spread, (module.sensors, module.sensors)))
    light = along_y[:, :, None] * along_x[:, None, :] * gains
    return (light * (sensor + 1j * sensor[:, None])).sum((1, 2)) / light.sum((1, 2))


def _crystals(module: Module) -> _Crystals:
    random = np.random.default_rng(module.layout)
    count = module.rows * module.cols
    j, i = np.divmod(np.arange(count), module.cols)
    centre = (2 * i + 1) / module.cols - 1 + 1j * ((2 * j + 1) / module.rows - 1)
    peak = _anger_peaks(module, centre, random)
    x, y = peak.real, peak.imag
    peak = x * (1 + module.bow * y**2) + module.skew * y + 1j * y * (1 + module.bow * x**2)
    peak *= np.exp(1j * np.radians(module.rotation))
    peak *= _FILL / np.abs([peak.real, peak.imag]).max()
    grid = peak.reshape(module.rows, module.cols)
    spacing = min(np.abs(np.diff(grid, axis=axis)).mean() for axis in (0, 1))
    outward = np.maximum(np.abs(centre.real), np.abs(centre.imag))
    fate = random.random(count)
    health = np.select([fate < module.dead, fate < module.dead + module.weak], [0, 1 / 3], 1)
    if not health.any():
        raise WorkbenchError(f"With dead = {module.dead:g}, none of the {count} crystals is alive. Lower it.")
    return _Crystals(
        peak=peak + module.jitter * spacing * _complex_normal(random, count),
        width=module.blur * spacing * (1 + module.edge_blur * outward**4),
        efficiency=health * np.exp(random.normal(0, module.efficiency_spread, count)),
        photopeak=1000
        * (1 - 0.1 * np.abs(centre) ** 2)
        * np.exp(random.normal(0, module.gain_spread, count)),
        balance=random.normal(0, 0.15, count),
        slope=1.6 * np.exp(random.normal(0, 0.15, count)),
    )


def _complex_normal(random: np.random.Generator, count: int) -> np.ndarray:
    return random.standard_normal(2 * count).view(complex)


def _positions(
    module: Module, crystals: _Crystals, count: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each event's crystal and its flood position as x + iy."""
    drawn = random.multinomial(count, crystals.efficiency / crystals.efficiency.sum())
    crystal = random.permutation(np.repeat(np.arange(len(drawn), dtype=np.int32), drawn))
    position = crystals.peak[crystal] + crystals.width[crystal] * _complex_normal(random, count)
    shared = np.flatnonzero(random.random(count) < module.scatter)
    j, i = np.divmod(crystal[shared], module.cols)
    step = np.rint(1.2 * random.standard_normal((2, len(shared)))).astype(int)
    other = (j + step[0]).clip(0, module.rows - 1) * module.cols + (i + step[1]).clip(0, module.cols - 1)
    share = random.uniform(0.1, 0.6, len(shared))
    position[shared] += share * (crystals.peak[other] - crystals.peak[crystal[shared]])
    return crystal, position


def _deposits(module: Module, count: int, random: np.random.Generator) -> np.ndarray:
    """Energy left in the module (keV): photopeaks, their Compton continua, and Lu-176."""
    origin = random.random(count)
    line = np.where(origin < module.sodium, _SODIUM_LINE, module.energy)
    compton_edge = line / (1 + _ELECTRON_MASS / (2 * line))
    absorbed = random.random(count) < _PHOTOFRACTION * np.minimum(1, _ELECTRON_MASS / line)
    deposit = np.where(absorbed, line, compton_edge * random.uniform(0.15, 1, count))
    decays = np.flatnonzero(origin > 1 - module.lutetium)
    caught = random.random((len(decays), 3)) < (0.9, 0.6, 0.4)
    deposit[decays] = _LUTETIUM_BETA * random.beta(1.3, 3, len(decays)) + caught @ _LUTETIUM_GAMMAS
    return deposit


def _corner_shares(position: np.ndarray) -> np.ndarray:
    return (1 + np.outer(position.real, _CORNER_X)) * (1 + np.outer(position.imag, _CORNER_Y)) / 4


def _strip_shares(coordinate: np.ndarray) -> np.ndarray:
    return np.maximum(0, 1 - np.abs(coordinate[:, None] - _STRIPS) / (_STRIPS[1] - _STRIPS[0])) / 2


def _readout(
    module: Module, position: np.ndarray, amplitude: np.ndarray, far_share: np.ndarray
) -> xr.Dataset:
    """The variables that the module's electronics record."""
    if module.readout == "position":
        recorded = {"flood_x": position.real, "flood_y": position.imag, "amplitude": amplitude}
        return xr.Dataset({name: ("event", values.astype(np.float32)) for name, values in recorded.items()})
    if module.readout == "strips":
        shares = np.hstack([_strip_shares(position.real), _strip_shares(position.imag)])
        unknown = np.full_like(_STRIPS, np.nan)
        layout = {"sensor_x": np.r_[_STRIPS, unknown], "sensor_y": np.r_[unknown, _STRIPS]}
    else:
        shares, layout = _corner_shares(position), {"sensor_x": _CORNER_X, "sensor_y": _CORNER_Y}
    if module.readout == "both_ends":
        shares = np.hstack([shares * (1 - far_share[:, None]), shares * far_share[:, None]])
        layout = {name: np.tile(values, 2) for name, values in layout.items()}
        layout["sensor_z"] = np.repeat([0, module.thickness], 4)
    signals = (shares * amplitude[:, None]).astype(np.float32)
    return xr.Dataset(
        {"signals": (("event", "detector"), signals), **{name: ("detector", v) for name, v in layout.items()}}
    )


def _with_truth(data: xr.Dataset, kind: str, module: Module, crystals: _Crystals, **run: int) -> xr.Dataset:
    def per_crystal(values: np.ndarray, units: str, long_name: str) -> xr.Variable:
        return variable(("i", "j"), values.reshape(module.rows, module.cols).T, units, long_name)

    data = data.assign(
        true_peak_x=per_crystal(crystals.peak.real, "1", "true peak x"),
        true_peak_y=per_crystal(crystals.peak.imag, "1", "true peak y"),
        true_photopeak=per_crystal(crystals.photopeak, "signal units", "true photopeak"),
        alive=per_crystal(crystals.efficiency > 0, "1", "crystal gives events"),
    )
    facts = {name: getattr(module, name) for name in ("rows", "cols", "energy", "thickness", "attenuation")}
    data.attrs = {"detector_type": "pixellated", **facts}
    return stamp(data, kind, parameters={**asdict(module), **run}, simulated=True)


def _run(
    module: Module, events: int | None, per_crystal: int, seed: int
) -> tuple[int, _Crystals, np.random.Generator]:
    """A run's number of events, its crystals and its random numbers."""
    if not isinstance(module, Module):
        raise WorkbenchError(f"A simulation needs a simulate.Module(...) first; got {type(module).__name__}.")
    count = (
        per_crystal * module.rows * module.cols
        if events is None
        else require_between("events", events, 1, MAX_EVENTS)
    )
    return int(count), _crystals(module), np.random.default_rng(require_count("seed", seed, least=0))


def module_flood(module: Module, events: int | None = None, seed: int = 0) -> xr.Dataset:
    """A flood image of `events` events in all (default: 1,500 a crystal).

    Returns
    -------
    xarray.Dataset
        `counts(pixel_y, pixel_x)`; along (i, j) `true_peak_x`, `true_peak_y`, `true_photopeak`, `alive`.
    """
    count, crystals, random = _run(module, events, 1500, seed)
    side = module.pixels
    counts = np.zeros(side * side, np.int32)
    for chunk in slices(count, _CHUNK):
        _, position = _positions(module, crystals, chunk.stop - chunk.start, random)
        x, y = np.floor((np.array([position.real, position.imag]) + 1) * side / 2).astype(int)
        inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < side)
        counts += np.bincount((y * side + x)[inside], minlength=side * side)
    centres = (2 * np.arange(side) + 1) / side - 1
    flood = xr.Dataset(
        {"counts": (("pixel_y", "pixel_x"), counts.reshape(side, side))},
        {"pixel_x": centres, "pixel_y": centres},
    )
    return _with_truth(flood, "flood", module, crystals, events=count, seed=seed)


def module_events(module: Module, events: int | None = None, seed: int = 0) -> xr.Dataset:
    """List-mode events of a flood from the entrance face, `events` in all (default: 4,000 a crystal).

    Returns
    -------
    xarray.Dataset
        `flood_x`, `flood_y` and `amplitude`, or `signals` and the sensors' positions, as the module's readout
        says; `true_crystal`, `true_energy` and `true_z` along `event`; and the truth of `module_flood`.
    """
    count, crystals, random = _run(module, events, 4000, seed)
    crystal, position = _positions(module, crystals, count, random)
    deposit = _deposits(module, count, random)
    noise = module.resolution / FWHM_PER_SIGMA * np.sqrt(deposit / module.energy)
    amplitude = crystals.photopeak[crystal] * random.normal(deposit / module.energy, noise)
    absorbed = -np.expm1(-module.attenuation * module.thickness)
    depth = -np.log1p(-absorbed * random.random(count)) / module.attenuation
    # Light is lost on its way to each end, and a little faster near the ends than a straight line would say.
    along = depth / module.thickness - 0.5
    log_ratio = crystals.balance[crystal] + crystals.slope[crystal] * (along + 0.8 * along**3)
    log_ratio += random.normal(0, 0.08, count) * np.sqrt(module.energy / deposit)
    data = _readout(module, position, amplitude, 1 / (1 + np.exp(-log_ratio))).assign(
        true_crystal=variable("event", crystal, "1", "true crystal, j * cols + i"),
        true_energy=("event", deposit.astype(np.float32)),
        true_z=("event", depth.astype(np.float32)),
    )
    return _with_truth(data, "events", module, crystals, events=count, seed=seed)


def misplaced_crystals(crystals: xr.Dataset, truth: xr.Dataset) -> xr.DataArray:
    """True along (i, j) for a live crystal whose peak lies nearer to another's true peak than to its own.

    `truth` holds `true_peak_x`, `true_peak_y` and `alive`, as a simulated flood and its events do.
    """
    from scipy.spatial import KDTree

    require_variables(crystals, ["peak_x", "peak_y"], "Counting misplaced crystals")
    require_variables(truth, ["true_peak_x", "true_peak_y", "alive"], "Counting misplaced crystals")
    found, true = (
        np.stack([data[f"{name}_{axis}"].transpose("i", "j").values for axis in "xy"], axis=-1)
        for data, name in ((crystals, "peak"), (truth, "true_peak"))
    )
    if found.shape != true.shape:
        raise WorkbenchError(
            f"The map has {found.shape[:2]} columns and rows; the truth has {true.shape[:2]}."
        )
    nearest = KDTree(true.reshape(-1, 2)).query(found)[1]
    return truth["alive"] & xr.DataArray(
        nearest != np.arange(nearest.size).reshape(nearest.shape), dims=("i", "j")
    )
