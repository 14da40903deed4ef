"""Catalog entries that are simulated, not read."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import xarray as xr
from pydantic import Field

from workbench.core.errors import WorkbenchError
from workbench.io.options import Strict, one_of, suggestion

Setting = Annotated[
    bool | int | float | str | list[int | float] | None, one_of("a number, a word or a list of numbers")
]


class Simulation(Strict):
    """A function of `workbench.simulate`, the fields of its camera or module, and its other arguments."""

    run: Literal["scan", "flood", "slanted", "module_flood", "module_events"]
    model: dict[str, Setting] = Field(default_factory=dict)
    settings: dict[str, Setting] = Field(default_factory=dict)

    def for_module(self, index: int) -> "Simulation":
        """Another detector of the same design, with its own gains and distortions."""
        key = "layout" if self.run.startswith("module") else "serial"
        return self.model_copy(
            update={"model": {**self.model, key: index}, "settings": {**self.settings, "seed": index}}
        )

    def make(self, name: str) -> xr.Dataset:
        from workbench import simulate

        def call(function: Callable[..., Any], key: str, arguments: Mapping[str, Any], *first: Any) -> Any:
            choices = list(inspect.signature(function).parameters)[len(first) :]
            for unknown in arguments.keys() - choices:
                raise WorkbenchError(
                    f"{name}: simulate.{key}.{unknown} is not a known key. {suggestion(unknown, choices)}"
                )
            return function(
                *first, **{k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()}
            )

        detector = call(
            simulate.Module if self.run.startswith("module") else simulate.Camera, "model", self.model
        )
        return call(getattr(simulate, self.run), "settings", self.settings, detector)
