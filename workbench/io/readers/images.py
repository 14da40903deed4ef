"""TIFF and PNG pictures of floods."""

from pathlib import Path

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.io.options import Options
from workbench.io.stored import Contents, Stored, reading

#: 8192 x 8192: over a hundred pixels between the peaks of the largest array.
MAX_PIXELS = 2**26


def require_image_size(path: Path, pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise WorkbenchError(
            f"{path} has {pixels:,} pixels; a flood may have {MAX_PIXELS:,}. Bin it more coarsely."
        )


def _grey(path: Path, pixels: np.ndarray, coloured: bool) -> Contents:
    if coloured and (pixels[..., :3] != pixels[..., :1]).any():
        raise WorkbenchError(
            f"{path} is a colour picture, and a colour scale cannot be turned back into counts. "
            "Save the counts themselves, as a greyscale TIFF or PNG, text or .npy."
        )
    return Contents(path, {"counts": Stored.of(pixels[..., 0] if coloured else pixels)})


def read_png(path: Path, options: Options, lazy: bool) -> Contents:
    from PIL import PngImagePlugin

    with reading(path, "a PNG picture"), PngImagePlugin.PngImageFile(path) as image:
        require_image_size(path, image.width * image.height)
        coloured = image.mode in ("P", "PA", "LA", "RGB", "RGBA")
        return _grey(path, np.asarray(image.convert("RGBA") if coloured else image), coloured)


def read_tiff(path: Path, options: Options, lazy: bool) -> Contents:
    import tifffile

    with reading(path, "a TIFF picture"), tifffile.TiffFile(path) as file:
        series = file.series[0]
        require_image_size(path, series.size)
        if len(file.pages) > 1 and not file.pages[1].is_reduced:  # type: ignore[union-attr]
            raise WorkbenchError(f"{path} is a stack of {len(file.pages)} images. Save one flood a file.")
        pixels = series.asarray()
        if "S" in series.axes:
            return _grey(path, np.moveaxis(pixels, series.axes.index("S"), -1), coloured=True)
        return _grey(path, pixels, coloured=False)
