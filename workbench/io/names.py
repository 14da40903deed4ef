"""What labs call things: column names, their units, and the numbered columns that are channels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.io.stored import listing

MILLIMETRES = {"um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3}
SECONDS = {"ps": 1e-12, "ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_LONG_UNITS = {
    **{"millimeter": "mm", "centimeter": "cm", "meter": "m", "1": ""},
    **{"picosecond": "ps", "nanosecond": "ns", "microsecond": "us", "second": "s", "sec": "s"},
}

_BRACKETED = re.compile(r"(.+?)\s*[\[(]([^\[\]()]*[^\d\[\]()][^\[\]()]*)[\])]")
_SUFFIXED = re.compile(r"(.+?)[\s_/-]+(um|mm|cm|ps|ns|us|ms|s|kev)")


def _both(axis: str, *words: str) -> str:
    return " ".join(f"{word}{axis} {axis}{word}" for word in words)


#: The spellings of each role, without case or punctuation. A later group counts only if no earlier one does.
SPELLINGS = {
    "event": (
        "event eventid evt evtid eventnumber eventno eventnum eventnr eventindex evtnb ievent",
        "trigger triggerid trgid trigid entry",
    ),
    "run": ("run runid runnumber",),
    "channel": (
        "channel channelid channelnumber ch chid chan sensorid sipmid pmtid",
        "sensor sipm pmt pixel pixelid anode detectorid detid",
        "detector det",
        "id",
    ),
    "value": (
        "amplitude value signal signals charge adc qdc amp photons nphotons npe pe photoelectrons",
        "energy counts count e q",
        "tot",
    ),
    "amplitude": ("amplitude", "energy esum sum total charge e"),
    "time": ("time timestamp tstamp", "t"),
    **{f"beam_{a}": (_both(a, "beam"), _both(a, "motor", "stage", "scan")) for a in "xy"},
    **{f"flood_{a}": (_both(a, "flood"), _both(a, "anger")) for a in "xy"},
    **{f"true_{a}": (_both(a, "true"),) for a in ("x", "y", "z", "energy", "sites", "crystal")},
    **{a: (a, _both(a, "pos", "position")) for a in "xyz"},
    **{f"sensor_{a}": (_both(a, "sensor", "sipm"),) for a in "xyz"},
    "pedestal": ("pedestal pedestals ped baseline",),
    "gain": ("gain gains",),
    "masked": ("masked dead",),
    "threshold": ("threshold",),
    "saturation": ("saturation",),
    "board": ("board boardid brd asic asicid chip chipid card",),
    "module": ("module moduleid", "region regionid triggerregion"),
    "file": ("file filename files path", "name", "run"),
    "counts": ("counts", "flood floodmap image", "count"),
}


@lru_cache(maxsize=2**14)
def split_unit(name: str) -> tuple[str, str]:
    """A column's name without its group, case and unit, and that unit: `Beam X [mm]` gives `beam x`, `mm`."""
    text = name.strip().lower().replace("\u00b5", "u").replace("\u03bc", "u")
    match = _BRACKETED.fullmatch(text) or _SUFFIXED.fullmatch(text)
    bare, unit = (match[1], match[2].strip()) if match else (text, "")
    return bare.rpartition("/")[2], unit


@lru_cache(maxsize=2**14)
def plain(name: str) -> str:
    """A name without its group, unit, case and punctuation."""
    return re.sub(r"[\W_]", "", split_unit(name)[0])


class Names:
    """Finds the column that plays a role: the one that the user chose, else the one named for it."""

    def __init__(self, path: Path, names: Iterable[str], chosen: Mapping[str, object] | None = None) -> None:
        self.path, self.names = path, list(names)
        self._spelt = defaultdict(list)
        for name in self.names:
            self._spelt[plain(name)].append(name)
        self.chosen = {
            role: [self.named(item) for item in (choice if isinstance(choice, list) else [choice])]
            for role, choice in (chosen or {}).items()
        }

    def named(self, choice: object) -> str:
        """The column with this name, or with this number counting from 1."""
        if isinstance(choice, int) and 1 <= choice <= len(self.names):
            return self.names[choice - 1]
        matches = [choice] if choice in self.names else self._spelt.get(plain(str(choice)), [])
        if len(matches) != 1:
            raise WorkbenchError(f"{self.path} has no single column {choice}; it has {listing(self.names)}.")
        return str(matches[0])

    def find(self, *roles: str) -> str | None:
        """The column of the first of `roles` that has one."""
        taken = {name for names in self.chosen.values() for name in names}
        for role in roles:
            if role in self.chosen:
                return self.chosen[role][0]
            for group in SPELLINGS.get(role, ()):
                found = [n for word in group.split() for n in self._spelt.get(word, ()) if n not in taken]
                if len(found) > 1:
                    raise WorkbenchError(
                        f"{self.path}: {' and '.join(found)} could each be the {role}. Keep one of them or, "
                        f"for events, choose with `columns`, as in {{{role}: {found[0]}}}."
                    )
                if found:
                    return found[0]
        return None


def unit_factor(path: Path, name: str, stated: str, units: Mapping[str, float]) -> float | None:
    """What turns a column into the base of `units`, by the `stated` unit or that in its name; else None."""
    unit = stated.strip().lower() or split_unit(name)[1]
    unit = _LONG_UNITS.get(unit.removesuffix("s").replace("metre", "meter"), unit)
    if unit and unit not in units:
        raise WorkbenchError(f"{path}: {name} is in {unit}; the units known for it are {', '.join(units)}.")
    return units.get(unit)


def channel_columns(path: Path, names: Iterable[str], fewest: int) -> tuple[list[str], list[int] | None]:
    """The columns that are channels, in order, and their ids if each name has one number."""
    names = list(names)
    families: dict[str, list[tuple[tuple[int, ...], str]]] = defaultdict(list)
    for name in names:
        bare = split_unit(name)[0]
        if numbers := tuple(map(int, re.findall(r"\d+", bare))):
            families[re.sub(r"[^\w#]|_", "", re.sub(r"\d+", "#", bare))].append((numbers, name))
    largest = max(map(len, families.values()), default=0)
    rivals = {stem: sorted(family) for stem, family in sorted(families.items()) if 2 * len(family) > largest}
    if largest < fewest:
        corners = sorted((name for name in names if plain(name) in ("a", "b", "c", "d")), key=plain)
        return (corners if len(corners) == 4 else []), None
    if len(rivals) > 2 and all(re.fullmatch("[a-z]#", stem) for stem in rivals):  # A1 ... H8
        return [name for family in rivals.values() for _, name in family], None
    if len(rivals) > 1:
        examples = [family[0][1] for family in rivals.values()]
        raise WorkbenchError(
            f"{path} has several sets of numbered columns, starting with {listing(examples)}. Say which are "
            f"the signals with `columns`, as in {{signals: '{re.sub('[0-9]+', '*', examples[0])}'}}."
        )
    (family,) = rivals.values()
    numbered = all(len(numbers) == 1 for numbers, _ in family)
    return [name for _, name in family], [numbers[0] for numbers, _ in family] if numbered else None
