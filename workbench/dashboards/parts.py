"""The look of the pages: escaped HTML, and widgets in one style. Nothing here loads from the internet."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jinja2
import panel as pn

Widget = TypeVar("Widget")

ASSETS = Path(__file__).with_name("assets")
_MACROS = jinja2.Environment(autoescape=True).from_string((ASSETS / "parts.html").read_text("utf-8")).module
_HTML_STYLE, WIDGET_STYLE = ((ASSETS / name).read_text("utf-8") for name in ("parts.css", "widgets.css"))

#: Custom properties reach into every component from the page's root.
THEME = {
    "--ink": "#1c2b3a",
    "--muted": "#566573",
    "--accent": "#0b6aa8",
    "--rule": "#e1e6eb",
    "--wash": "#f5f7f9",
    "--design-primary-color": "#0b6aa8",
    "--bokeh-base-font": "system-ui, 'Segoe UI', Helvetica, Arial, sans-serif",
    "background": "white",
}
RULE = "1px solid var(--rule)"
STATUS_BAR: dict[str, Any] = {
    "sizing_mode": "stretch_width",
    "height": 42,  # fixed, since the stage is drawn again when its size changes
    "styles": {"border-top": RULE, "background": "var(--wash)", "padding": "0 12px", "flex": "none"},
}


def render(macro: str, **values: Any) -> str:
    """A macro of parts.html, with every value escaped."""
    return str(getattr(_MACROS, macro)(**values))


def html(markup: str = "", **layout: Any) -> pn.pane.HTML:
    """A pane for what `render` gives."""
    return pn.pane.HTML(markup, disable_math=True, stylesheets=[_HTML_STYLE], **{"margin": 0, **layout})


def heading(text: str) -> pn.pane.HTML:
    return html(render("heading", text=text), margin=(12, 4, 2, 4))


def hint(text: str) -> pn.pane.HTML:
    return html(render("hint", text=text), margin=4, sizing_mode="stretch_width")


def widget(kind: Callable[..., Widget], label: str = "", **settings: Any) -> Widget:
    """A widget that fills its column."""
    usual = {
        "sizing_mode": "stretch_width",
        "margin": (3, 4),
        "min_width": 40,
        "stylesheets": [WIDGET_STYLE],
    }
    made = kind(label=label, **usual | settings)
    vars(made)["_debounce"] = 5  # ms that Panel waits before it passes a change on; its own 50 can be felt
    return made


def button(label: str, callback: Callable[..., None], **settings: Any) -> pn.widgets.Button:
    return widget(pn.widgets.Button, label, on_click=callback, **{"margin": 4, **settings})


def number(label: str, whole: bool = False, **settings: Any) -> Any:
    """A number that may be left empty."""
    return widget(
        pn.widgets.IntInput if whole else pn.widgets.FloatInput, label, **{"value": None, **settings}
    )


def typed(field: pn.widgets.TextInput) -> str:
    return (field.value or "").strip()


def slider(kind: Callable[..., Widget], label: str, **settings: Any) -> Widget:
    return widget(kind, label, margin=(8, 12), **settings)


def relist(select: pn.widgets.Select, options: dict[str, Any]) -> None:
    """Give a list new options. Its choice is kept if it is among them."""
    kept = select.value if select.value in options.values() else next(iter(options.values()), None)
    select.param.update(options=options, value=kept)


def row(*items: Any, **layout: Any) -> pn.Row:
    return pn.Row(*items, sizing_mode="stretch_width", **layout)


def column(*items: Any, **layout: Any) -> pn.Column:
    return pn.Column(*items, sizing_mode="stretch_width", **layout)
