"""The Python that repeats what was done on a page."""

from typing import Any

_WIDTH = 100
_HEAD = "# Run this in the data folder.\nimport workbench as wb\n\n"


class Name(str):
    """A variable or an expression of the script, which is written without quotes."""

    def __repr__(self) -> str:
        return str(self)


def call(target: str, function: str, *args: Any, **keywords: Any) -> str:
    """``target = wb.function(...)``, without the keywords that are None."""
    words = [*map(repr, args), *(f"{key}={value!r}" for key, value in keywords.items() if value is not None)]
    start = f"{target} = wb.{function}(" if target else f"wb.{function}("
    line = f"{start}{', '.join(words)})"
    return line if len(line) <= _WIDTH else "\n".join([start, *(f"    {word}," for word in words), ")"])


def script(lines: list[str]) -> str:
    """The lines as a whole program."""
    return _HEAD + "\n".join(lines) + "\n"
