"""Reads an input's data from an image or array file. An array keeps its values, and an image its brightness."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.ir.signature import Argument
from pytest_halide_tune.workload import dtypes
from pytest_halide_tune.workload.dtypes import Array

_ARRAYS = (".npy", ".mat")
_MOST_CHANNELS = 4
_ORIENTATION = 274
# The optional libraries, each with the extra that installs it.
_EXTRAS = {"scipy": "mat", "imagecodecs": "tiff"}

# An array, with the value of white if its file declares one.
_Decoded = tuple[Array, int | None]


class LoadedInput(NamedTuple):
    array: Array
    # What was done to it that loses or changes something.
    notes: tuple[str, ...]


def load(file: Path, argument: Argument) -> LoadedInput:
    suffix, about = file.suffix.lower(), f"The input {argument.name}, {file},"
    if suffix not in _READERS:
        raise TuneError(f"{about} is not of a kind that can be read: {', '.join(_READERS)}.")
    if not file.is_file():
        raise TuneError(f"{about} is not a file that exists.")
    try:
        array, white = _READERS[suffix](file)
    except Exception as error:  # Each library has errors of its own.
        cure = "".join(
            f". The extra {extra} adds that: pip install {library}"
            for library, extra in _EXTRAS.items()
            if library in str(error)
        )
        raise TuneError(f"{about} can't be read as {suffix}: {error}{cure}") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise TuneError(f"{about} holds no real numbers: it is {array.dtype}{list(array.shape)}.")
    array, notes = array.astype(array.dtype.newbyteorder("="), copy=False), []
    if (
        suffix not in _ARRAYS
        and array.ndim == 3
        and array.shape[2] <= _MOST_CHANNELS
        and not _is_channels_first(argument)
    ):
        array = np.moveaxis(array, 2, 0)
    while array.ndim > argument.dimensions:
        if len(array) > 1 and suffix in _ARRAYS:
            raise TuneError(f"{about} has shape {array.shape}, and the input has {argument.dimensions} dimensions.")
        if argument.dimensions < 2 and len(array) > 1:
            raise TuneError(f"{about} is an image, and the input has {argument.dimensions} dimensions.")
        notes += [f"only the first of its {len(array)} channels is used"] * (len(array) > 1)
        array = array[0, ...]
    array = array.reshape((1,) * (argument.dimensions - array.ndim) + array.shape)
    if array.dtype != (dtype := dtypes.numpy_type(argument.type)):
        before = f"{array.dtype} of {_span(array)}"
        if (converted := _scaled(array, white, dtype) if suffix not in _ARRAYS else _cast(array, dtype)) is None:
            raise TuneError(f"{about} has values that {argument.type} can't hold: it is {before}.")
        notes.append(f"its {before} became {argument.type} of {_span(array := converted)}")
    elif white and white != _white(dtype):
        notes.append(f"its white is {white}, and its values were kept")
    return LoadedInput(array.copy(order="C"), tuple(f"{argument.name} is from {file.name}: {note}." for note in notes))


def _cast(array: Array, dtype: np.dtype[np.generic]) -> Array | None:
    """None if that changes a value by more than a float's rounding."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(dtype)
    is_kept = np.isinf(cast) == np.isinf(array) if dtype.kind == "f" else cast.astype(np.longdouble) == array
    return cast if is_kept.all() else None


def _scaled(image: Array, white: int | None, dtype: np.dtype[np.generic]) -> Array | None:
    """Zero stays zero, and white becomes that of the type. None if negative values would be lost."""
    if dtype.kind == "b" or image.dtype.kind == dtype.kind == "f":
        return image.astype(dtype)
    if image.dtype.kind == "i" and dtype.kind == "u" and image.min() < 0:
        return None
    fraction = np.nan_to_num(image.astype(np.longdouble)) / (white or _white(image.dtype))
    fraction = np.clip(fraction, 0 if dtype.kind == "u" else -1, 1)
    return np.asarray(fraction if dtype.kind == "f" else np.floor(fraction * _white(dtype) + 0.5)).astype(dtype)


def _white(dtype: np.dtype[Any]) -> int:
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def _upright(image: Array, orientation: int) -> Array:
    """By the number of Exif's and TIFF's tag."""
    image = np.swapaxes(image, 0, 1) if orientation in (5, 6, 7, 8) else image
    return image[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _span(array: Array) -> str:
    return f"{float(array.min()):.5g} to {float(array.max()):.5g}"


def _is_channels_first(argument: Argument) -> bool:
    """Its estimates say that it is indexed (c, x, y), and not (x, y, c) as RunGen takes for granted."""
    extents = [span.extent for span in argument.region or ()]
    return len(extents) == 3 and extents[0] <= _MOST_CHANNELS < extents[2]


def _read_npy(file: Path) -> _Decoded:
    return np.asarray(np.load(file)), None


def _read_mat(file: Path) -> _Decoded:
    from scipy.io import loadmat

    arrays = {name: value for name, value in loadmat(file, mat_dtype=True).items() if not name.startswith("__")}
    if len(arrays) != 1:
        raise ValueError(f"it must hold one array, and holds {', '.join(arrays) or 'none'}")
    # MATLAB's first index is the innermost, as Halide's is.
    return np.asarray(next(iter(arrays.values()))).T, None


def _read_netpbm(file: Path) -> _Decoded:
    import netpbmfile

    with netpbmfile.NetpbmFile(file) as netpbm:
        return np.asarray(netpbm.asarray()), netpbm.maxval


def _read_jpeg(file: Path) -> _Decoded:
    from PIL import Image

    with Image.open(file) as image:
        pixels = np.asarray(image.convert(Image.getmodebase(image.mode)))
        return _upright(pixels, image.getexif().get(_ORIENTATION, 1)), None


def _read_png(file: Path) -> _Decoded:
    """Pillow keeps only 8 bits of a colour, and pypng is too slow to use for the rest."""
    import png
    from PIL import Image

    width, height, rows, info = png.Reader(bytes=file.read_bytes()).read()
    if info["bitdepth"] == 16:
        pixels = np.array(list(rows), np.uint16).reshape(height, width, -1)
        return pixels[..., 0] if info["planes"] == 1 else pixels, None
    with Image.open(file) as image:
        return np.asarray(
            image.convert(("L" if info["greyscale"] else "RGB") + "A" * image.has_transparency_data)
        ), None


def _read_tiff(file: Path) -> _Decoded:
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
            raise ValueError(f"its colours are {tifffile.PHOTOMETRIC(page.photometric).name}. Save it as RGB or grey")
        pixels = np.moveaxis(tiff.asarray(), 0, -1) if page.axes == "SYX" else np.asarray(tiff.asarray())
        if pixels.ndim == page.ndim:  # Not a stack of pages.
            pixels = _upright(pixels, page.tags.valueof(_ORIENTATION, 1))
        is_integer = pixels.dtype.kind in "iu" and isinstance(page.bitspersample, int)
        return pixels, 2 ** (page.bitspersample - (pixels.dtype.kind == "i")) - 1 if is_integer else None


# Each imports its library when it is called, since they are slow to import.
_READERS = {
    ".png": _read_png,
    ".jpg": _read_jpeg,
    ".jpeg": _read_jpeg,
    ".tif": _read_tiff,
    ".tiff": _read_tiff,
    ".pgm": _read_netpbm,
    ".ppm": _read_netpbm,
    ".npy": _read_npy,
    ".mat": _read_mat,
}
