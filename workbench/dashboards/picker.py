"""Choosing data: a catalog name, a file that was found in the data folder, or a typed path."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import panel as pn

from workbench.dashboards import parts
from workbench.dashboards.folder import reading_options
from workbench.dashboards.script import call

_TYPED = "Type a path or a glob…"


class Choice(NamedTuple):
    """A source as the user gave it."""

    name: str
    options: dict[str, Any]

    def line(self, target: str, function: str) -> str:
        """The script's line that reads it."""
        return call(target, function, self.name, **self.options)


class Offer(NamedTuple):
    """What the data folder holds."""

    catalog: Mapping[str, Any]  #: the rows of `Catalog.table`
    files: Mapping[str, str]  #: as `DataFolder.contents` gives them
    examples: bool = False  #: the catalog is the shipped one, and yields to the user's own files


class Picker:
    """Lists a `first` choice, the catalog entries that `suits` accepts, and the files of some `kinds`."""

    def __init__(
        self, label: str, kinds: tuple[str, ...], suits: Callable[[Any], bool] | None = None, first: str = ""
    ) -> None:
        self.kinds, self._suits, self._first = kinds, suits, first
        self.listed = Offer({}, {})
        self.select = parts.widget(pn.widgets.Select, label, groups={"Other": [_TYPED]})
        self._path = parts.widget(pn.widgets.TextInput, "Path in the data folder", visible=False)
        self._options = parts.widget(
            pn.widgets.TextInput,
            "Reading options, if needed",
            placeholder="dtype=int32 shape=[512,512]",
            visible=False,
        )
        self.select.param.watch(self._reveal, "value")
        self.view = parts.column(self.select, self._path, self._options)

    def _reveal(self, *_: object) -> None:
        name = self.select.value
        self._path.visible = name == _TYPED
        raw = name not in (*self.listed.catalog, self._first) and self.listed.files.get(name, "") in (
            "",
            "folder",
        )
        self._options.visible = raw and self._suits is not None

    def offer(self, offer: Offer) -> None:
        """List what there is now. A choice that the user made is kept."""
        chosen = self.select.value if any(self.listed) else None
        self.listed = offer
        named = [name for name, row in offer.catalog.items() if self._suits and self._suits(row)]
        groups = {
            "Default": [self._first] if self._first else [],
            "Catalog": [] if offer.examples else named,
            "Data folder": [name for name, kind in offer.files.items() if kind in self.kinds],
            "Examples": named if offer.examples else [],
            "Other": [_TYPED],
        }
        names = [name for group in groups.values() for name in group]
        self.select.param.update(
            groups={title: group for title, group in groups.items() if group},
            value=chosen if chosen in names and (chosen != _TYPED or self._path.value) else names[0],
        )
        self._reveal()

    def set(self, name: str) -> None:
        """Choose a name, listed or not."""
        listed = name in self.select.values
        self._path.value = "" if listed else name
        self.select.value = name if listed else _TYPED

    @property
    def is_default(self) -> bool:
        return bool(self._first) and self.select.value == self._first

    @property
    def kind(self) -> str:
        """The recorded kind of a listed file."""
        return self.listed.files.get(self.select.value, "")

    @property
    def choice(self) -> Choice:
        name = parts.typed(self._path) if self.select.value == _TYPED else self.select.value
        return Choice(name, reading_options(parts.typed(self._options)) if self._options.visible else {})
