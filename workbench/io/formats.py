"""Which reader a file needs."""

import re
from collections.abc import Callable
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.io.options import ENDINGS, Options
from workbench.io.readers import binary, hdf, images, janus, petsys, root, text
from workbench.io.runs import HitFile
from workbench.io.stored import Contents, reading

_READERS: dict[str, Callable[[Path, Options, bool], Contents | HitFile]] = {
    "npy": binary.read_npy,
    "npz": binary.read_npz,
    "raw": binary.read_raw,
    "parquet": binary.read_parquet,
    "matlab": hdf.read_matlab,
    "hdf5": hdf.read_hdf5,
    "netcdf": hdf.read_netcdf,
    "text": text.read_text,
    "root": root.read_root,
    "tiff": images.read_tiff,
    "png": images.read_png,
    "petsys": petsys.read_petsys,
    "janus": janus.read_janus,
}
_HDF5 = b"\x89HDF\r\n\x1a\n"
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19]")  # any run of binary numbers has one
_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"MATLAB ": "matlab",
    _HDF5: "hdf5",
    b"CDF\x01": "netcdf",
    b"CDF\x02": "netcdf",
    b"PAR1": "parquet",
    b"root\x00": "root",
    b"\x89PNG": "png",
}
_UNREAD = {
    **dict.fromkeys(("xlsx", "xls", "ods"), "a spreadsheet. Save it as CSV"),
    **dict.fromkeys(
        ("pkl", "pickle"), "pickled, and pickles are never loaded because they can run code. Save it as .npz"
    ),
    **dict.fromkeys(("gz", "zip", "bz2", "xz", "tar", "tgz"), "an archive. Unpack it first"),
    **dict.fromkeys(("jpg", "jpeg"), "a JPEG picture, which does not keep counts. Save it as TIFF or PNG"),
    "rawf": "raw PETsys data. Convert it with convert_raw_to_group --writeBinary --writeMultipleHits 64",
}


def ending(path: Path) -> str:
    return path.suffix.lower().lstrip(".")


def format_of(path: Path, options: Options) -> str:
    """The format that the user gave, else the one that the file's first bytes or its ending show."""
    with reading(path, "data"), path.open("rb") as file:
        head = file.read(1024)
    if not head:
        raise WorkbenchError(f"{path} is empty (0 bytes). Remove it, or save it again.")
    if options.format:
        return options.format
    named = ENDINGS.get(ending(path))
    if options.dtype and named in (None, "raw", "petsys"):
        return "raw"
    if ending(path) in _UNREAD:
        raise WorkbenchError(f"{path} is {_UNREAD[ending(path)]}.")
    if head.startswith(b"version https://git-lfs"):
        raise WorkbenchError(f"{path} is a Git LFS pointer, not the data. Fetch it with `git lfs pull`.")
    if named == "netcdf" and head.startswith(_HDF5):
        return named
    if signed := next((name for start, name in _SIGNATURES.items() if head.startswith(start)), None):
        return signed
    if named in (None, "text") and janus.is_janus(head):
        return "janus"
    if named in (None, "text") and petsys.is_petsys_text(head):
        return "petsys"
    return named or ("raw" if _CONTROL_BYTE.search(head) else "text")


def open_file(path: Path, options: Options, lazy: bool = False) -> Contents | HitFile:
    """What a file holds. With `lazy`, arrays stay in the file wherever its format allows."""
    name = format_of(path, options)
    contents = _READERS[name.partition("-")[0]](path, options, lazy)
    contents.attrs.setdefault("format", name)
    return contents
