"""A monolithic camera to simulate: its crystal, sensors, electronics and the radiation that it sees."""

from dataclasses import dataclass

import numpy as np

from workbench.core.errors import require_between, require_choice, require_count, require_positive

#: Sensors along one side. The light table grows with the square of the array.
MAX_SENSORS_ALONG = 32

#: In keV: where the cross sections hold and pair production can be ignored.
_ENERGIES = (20, 1990)

_POSITIVE = ("width_x", "width_y", "thickness", "light_yield", "efficiency", "fill", "adc_scale")
_FRACTIONS = (
    *("efficiency", "fill", "reflectivity", "side_reflectivity", "light_spread", "gain_spread"),
    *("background", "noise_triggers", "high_line"),
)
_NOT_NEGATIVE = ("window", "pedestal", "pedestal_spread", "noise", "threshold")


@dataclass(frozen=True)
class Camera:
    """A slab of scintillator read by a square-packed sensor array. The defaults are the paper's camera.

    x = y = 0 is the crystal's centre and z is depth from the entrance face. Channel ``row * cols + col``
    lies in column `col` along x; with two arrays, the back face's channels come first.

    Attributes
    ----------
    width_x, width_y, thickness
        The crystal's size in mm.
    material, density
        A scintillator's name, or a formula with its density in g/cm3.
    energy
        The source's line in keV.
    scatter
        Follow Compton scatter in the crystal. Without it every photon is absorbed where it first interacts.
    light_yield, efficiency
        Photons per keV, and the share of those reaching a sensor that become photoelectrons.
    light_spread
        Intrinsic FWHM of an event's light, as a fraction of it.
    rows, cols, fill
        Sensors along y and x, which tile the face, and their active side as a fraction of the pitch.
    sensors
        The faces that are read: "back", "entrance" or "both".
    window
        Light guide between crystal and sensors in mm.
    reflectivity, side_reflectivity
        Specular reflectivity of the large face without sensors, and of the four sides.
    adc_scale, gain_spread
        Signal units per photoelectron, and its relative standard deviation between channels.
    pedestal, pedestal_spread, noise
        Mean pedestal, its standard deviation between channels, and RMS electronic noise, in signal units.
    threshold
        A channel less than this far above its pedestal is stored as 0. 0 keeps every channel.
    saturation
        Raw level at which channels clip.
    digitised
        Round signals to whole numbers. Plain photoelectron counts always are.
    dead
        Channels that see no light. The events do not say which they are.
    background, noise_triggers, high_line
        Shares of the recorded events that are Lu-176 decays anywhere in the crystal, triggers without
        light, and 1275 keV photons of a Na-22 source.
    serial
        Seeds the gains and pedestals, so that all runs of one camera share them.
    """

    width_x: float = 50.0
    width_y: float = 50.0
    thickness: float = 15.0
    material: str = "LYSO"
    density: float | None = None
    energy: float = 511.0
    scatter: bool = True
    light_yield: float = 25.0
    efficiency: float = 0.125
    light_spread: float = 0.08
    rows: int = 8
    cols: int = 8
    fill: float = 1.0
    sensors: str = "back"
    window: float = 0.0
    reflectivity: float = 1.0
    side_reflectivity: float = 0.0
    adc_scale: float = 1.0
    gain_spread: float = 0.0
    pedestal: float = 0.0
    pedestal_spread: float = 0.0
    noise: float = 0.0
    threshold: float = 0.0
    saturation: float | None = None
    digitised: bool = False
    dead: tuple[int, ...] = ()
    background: float = 0.0
    noise_triggers: float = 0.0
    high_line: float = 0.0
    serial: int = 0

    def __post_init__(self) -> None:
        for name in _POSITIVE:
            require_positive(name, getattr(self, name))
        for name in _FRACTIONS:
            require_between(name, getattr(self, name), 0, 1)
        for name in _NOT_NEGATIVE:
            require_between(name, getattr(self, name), 0)
        for name in ("rows", "cols"):
            require_count(name, getattr(self, name), most=MAX_SENSORS_ALONG)
        require_between("energy", self.energy, *_ENERGIES)
        require_count("serial", self.serial, least=0)
        require_choice("sensors", self.sensors, ("back", "entrance", "both"))
        require_between("background + noise_triggers + high_line", sum(self.intruders), 0, 1)
        if self.saturation is not None:
            require_between("saturation", self.saturation, self.pedestal + self.threshold)
        dead = [
            require_count("A dead channel", d, 0, self.channels - 1) for d in np.ravel(self.dead).tolist()
        ]
        object.__setattr__(self, "dead", tuple(dead))  # a catalog gives a list, which cannot be hashed

    @property
    def faces(self) -> tuple[str, ...]:
        """The faces that carry an array, in channel order."""
        return ("back", "entrance") if self.sensors == "both" else (self.sensors,)

    @property
    def channels(self) -> int:
        """The number of channels."""
        return len(self.faces) * self.rows * self.cols

    @property
    def intruders(self) -> tuple[float, float, float]:
        """Shares of the events that are 1275 keV photons, Lu-176 decays and noise triggers."""
        return self.high_line, self.background, self.noise_triggers
