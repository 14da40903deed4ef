"""What a user can say about a detector and its files, in a catalog or as keyword arguments."""

import difflib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, WrapValidator

from workbench.core.errors import WorkbenchError

Model = TypeVar("Model", bound=pydantic.BaseModel)

#: More channels than one module has; it bounds what a wrong header or option can allocate.
MAX_CHANNELS = 65_536

Format = Literal[
    "npy", "npz", "matlab", "hdf5", "netcdf", "parquet", "text", "root", "raw", "tiff", "png", "janus",
    "petsys", "petsys-singles", "petsys-group", "petsys-coincidence", "petsys-compact-group",
    "petsys-compact-coincidence",
]  # fmt: skip
Role = Literal[
    "signals", "event", "run", "channel", "value", "time", "beam_x", "beam_y", "flood_x", "flood_y",
    "amplitude", "true_x", "true_y", "true_z", "true_energy",
]  # fmt: skip

#: The format that a file's ending stands for. The endings are also taken as names of formats.
ENDINGS = {
    "npy": "npy", "npz": "npz", "mat": "matlab", "h5": "hdf5", "hdf5": "hdf5", "hdf": "hdf5", "nc": "netcdf",
    "nc4": "netcdf", "parquet": "parquet", "pq": "parquet", "csv": "text", "tsv": "text", "txt": "text",
    "root": "root", "ldat": "petsys", "tif": "tiff", "tiff": "tiff", "png": "png", "raw": "raw",
}  # fmt: skip


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _format(value: Any) -> Any:
    return ENDINGS.get(_lower(value), _lower(value)) if isinstance(value, str) else value


def _located(path: Path, info: pydantic.ValidationInfo) -> Path:
    """A catalog's paths start at its folder, and may have been typed on Windows."""
    if not info.context:
        return path.expanduser()
    return info.context["folder"] / Path(str(path).replace("\\", "/")).expanduser()


def one_of(expected: str) -> WrapValidator:
    """Gives a value of several possible types one message, in place of one for each type."""

    def check(value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value.tolist() if hasattr(value, "tolist") else value)
        except pydantic.ValidationError:
            raise ValueError(f"should be {expected}") from None

    return WrapValidator(check)


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _number_type(name: str) -> str:
    try:
        if np.dtype(name).kind in "iuf":
            return name
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ValueError("should be a NumPy number type")


Lower = BeforeValidator(_lower)
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(gt=0, le=MAX_CHANNELS)]
File = Annotated[Path, AfterValidator(_located)]
NumberType = Annotated[str, AfterValidator(_number_type)]
Pair = Annotated[
    tuple[Positive, Positive],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value, value)),
    one_of("a number above 0, or one for x and one for y"),
]
PerChannel = Annotated[
    Number | list[Number] | dict[int, Number] | File,
    Field(union_mode="left_to_right"),
    one_of("a number, a list with one for each channel, a mapping of channel ids to numbers, or a file"),
]


class Strict(pydantic.BaseModel):
    """Refuses keys that it does not know."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )


class Grid(Strict):
    """A regular array, centred on its origin and numbered along x first."""

    rows: Annotated[Count, Field(le=256)]
    cols: Annotated[Count, Field(le=256)]
    pitch: Pair

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """x and y of each member in mm."""
        row, col = np.divmod(np.arange(self.rows * self.cols), self.cols)
        return (col - (self.cols - 1) / 2) * self.pitch[0], (row - (self.rows - 1) / 2) * self.pitch[1]


class Sensors(Grid):
    """A regular sensor array, at depth `z` in mm."""

    z: Number | None = None


class Detector(Strict):
    """A detector: its crystal, its sensors and its electronics."""

    description: Annotated[str, BeforeValidator(lambda text: text or "")] = ""
    type: Annotated[Literal["monolithic", "pixellated"], Lower] | None = None
    material: str | None = None
    density: Positive | None = None
    attenuation: Positive | None = None
    thickness: Positive | None = None
    width_x: Positive | None = None
    width_y: Positive | None = None
    rows: Count | None = None
    cols: Count | None = None
    sensors: Sensors | None = None
    channel_map: File | None = None
    module: Annotated[str | list[str], one_of("a module of the channel map, or a list of them")] | None = None
    pedestal: PerChannel | None = None
    pedestal_run: Annotated[str | Path, one_of("a dataset's name or a path")] | None = None
    gain: PerChannel | None = None
    threshold: PerChannel | None = None
    saturation: PerChannel | None = None
    masked: Annotated[list[int], one_of("a list of channel ids")] | None = None


class Options(Detector):
    """A detector, and how to read one run of it."""

    detector: str | None = None
    role: Annotated[Literal["scan", "flood", "slanted", "pedestal"], Lower] | None = None
    energy: Positive | None = None
    angle: Number | None = None
    simulated: bool = False
    format: Annotated[Format, BeforeValidator(_format)] | None = None
    variable: str | None = None
    columns: dict[Role, Annotated[int | str | list[int | str], one_of("a column's name or number")]] = Field(
        default_factory=dict
    )
    channels: Count | None = None
    time_unit: Literal["ps", "ns", "us", "ms", "s"] | None = None
    time_window: Positive | None = None
    dtype: (
        Annotated[
            NumberType | dict[str, NumberType | tuple[NumberType, Count]],
            one_of("a type such as uint16, or a record such as {time: uint64, signals: [uint16, 64]}"),
        ]
        | None
    ) = None
    byte_order: Annotated[Literal["little", "big"], Lower] | None = None
    header: Annotated[int, Field(ge=0)] = 0
    shape: Annotated[tuple[PositiveInt, PositiveInt], one_of("[rows, columns] of the image")] | None = None
    pattern: str | None = None
    positions: File | None = None
    step: Pair | None = None
    origin: Annotated[tuple[Number, Number], one_of("[x, y] in mm")] = (0.0, 0.0)
    beam_array: Grid | None = None


def _models(annotation: Any) -> Iterator[type[pydantic.BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        yield annotation
    for part in get_args(annotation):
        yield from _models(part)


def _keys_at(model: type[pydantic.BaseModel], location: tuple[Any, ...]) -> list[str]:
    """The keys that are valid at a place in nested models. A mapping of models takes a name first."""
    if not location:
        return list(model.model_fields)
    annotation = model.model_fields[location[0]].annotation
    named = getattr(annotation, "__origin__", None) is dict
    return _keys_at(next(_models(annotation)), location[1 + named :])


def suggestion(word: object, choices: list[str]) -> str:
    """The closest of `choices` as a question, and all of them."""
    close = difflib.get_close_matches(str(word).lower(), choices, 1)
    question = f"Did you mean {close[0]}? " if close else ""
    return f"{question}The choices are {', '.join(choices) or 'none'}."


def validated(model: type[Model], values: Mapping[str, Any], where: str, folder: Path | None = None) -> Model:
    """`values` as a `model`, or an error with the key, the value and the valid choices."""
    try:
        return model.model_validate(values, context={"folder": folder} if folder else None)
    except pydantic.ValidationError as failure:
        errors = failure.errors()
    # A misspelt key is also a missing one; the spelling is the cause.
    error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    location = error["loc"]
    key = ".".join(str(part) for part in location if part != "[key]")
    if error["type"] == "extra_forbidden":
        choices = _keys_at(model, location[:-1])
        raise WorkbenchError(f"{where}: {key} is not a known key. {suggestion(location[-1], choices)}")
    if error["type"] == "missing":
        raise WorkbenchError(f"{where}: {key} is missing.")
    wanted = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] in ("model_type", "dict_type"):
        wanted = "should hold `key: value` lines"
    found = error["input"]
    shown = f"a {type(found).__name__}" if isinstance(found, list | dict) else repr(found)[:80]
    raise WorkbenchError(f"{where}: {key or 'it'} {wanted}; got {shown}.")
