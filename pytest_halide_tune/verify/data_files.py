"""Reads an input's data from an image or array file, and converts it as Halide's RunGen would."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.pipeline.signature import Argument
from pytest_halide_tune.run import elements
from pytest_halide_tune.run.elements import Array

_IMAGES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".pgm", ".ppm")
_ARRAYS = (".npy", ".mat")
_MOST_CHANNELS = 4


class Loaded(NamedTuple):
    array: Array
    # What was done to it that loses or changes something.
    notes: tuple[str, ...]


def load(file: Path, argument: Argument) -> Loaded:
    suffix, about = file.suffix.lower(), f"The input {argument.name}, {file},"
    if suffix not in (*_IMAGES, *_ARRAYS):
        raise TuneError(f"{about} is not of a kind that can be read: {', '.join((*_IMAGES, *_ARRAYS))}.")
    if not file.is_file():
        raise TuneError(f"{about} is not a file that exists.")
    try:
        array = _decode(file, suffix)
    except Exception as error:  # Each library has errors of its own.
        raise TuneError(f"{about} can't be read as {suffix}: {error}") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise TuneError(f"{about} holds no real numbers: it is {array.dtype}{list(array.shape)}.")
    array, notes = array.astype(array.dtype.newbyteorder("="), copy=False), []
    if suffix in _IMAGES and array.ndim == 3 and array.shape[2] <= _MOST_CHANNELS and not _is_channels_first(argument):
        array = np.moveaxis(array, 2, 0)
    while array.ndim > argument.dimensions:
        if len(array) > 1 and suffix in _ARRAYS:
            raise TuneError(f"{about} has shape {array.shape}, and the input has {argument.dimensions} dimensions.")
        if argument.dimensions < 2 and len(array) > 1:
            raise TuneError(f"{about} is an image, and the input has {argument.dimensions} dimensions.")
        notes += [f"only the first of its {len(array)} channels is used"] * (len(array) > 1)
        array = array[0, ...]
    array = array.reshape((1,) * (argument.dimensions - array.ndim) + array.shape)
    if array.dtype != (dtype := elements.numpy_type(argument.type)):
        before, array = array, convert(array, dtype)
        notes.append(f"its {before.dtype} of {_span(before)} became {argument.type} of {_span(array)}")
    return Loaded(array.copy(order="C"), tuple(f"{argument.name} is from {file.name}: {one}." for one in notes))


def convert(array: Array, dtype: np.dtype[np.generic]) -> Array:
    """The full range of an integer is 0 to 1 as a float. A signed one is taken by its bits, as an unsigned one."""
    if "b" in (dtype.kind, array.dtype.kind) or array.dtype.kind == dtype.kind == "f":
        return array.astype(dtype)
    unsigned = np.dtype(f"u{dtype.itemsize}")
    if array.dtype.kind == "f":
        fraction = np.clip(np.nan_to_num(array.astype(np.longdouble)), 0, 1)
    else:
        bits = array.view(f"u{array.itemsize}")
        fraction = bits.astype(np.longdouble) / np.iinfo(bits.dtype).max
    if dtype.kind == "f":
        return fraction.astype(dtype)
    return np.asarray(np.floor(fraction * np.iinfo(unsigned).max + 0.5)).astype(unsigned).view(dtype)


def _span(array: Array) -> str:
    return f"{float(array.min()):.5g} to {float(array.max()):.5g}"


def _is_channels_first(argument: Argument) -> bool:
    """Its estimates say that it is indexed (c, x, y), and not (x, y, c) as RunGen takes for granted."""
    extents = [span.extent for span in argument.region or ()]
    return len(extents) == 3 and extents[0] <= _MOST_CHANNELS < extents[2]


def _decode(file: Path, suffix: str) -> Array:
    """Each library is slow to import."""
    if suffix == ".npy":
        return np.asarray(np.load(file))
    if suffix == ".mat":
        from scipy.io import loadmat

        arrays = {name: value for name, value in loadmat(file, mat_dtype=True).items() if not name.startswith("__")}
        if len(arrays) != 1:
            raise ValueError(f"it must hold one array, and holds {', '.join(arrays) or 'none'}")
        # MATLAB's first index is the innermost, as Halide's is.
        return np.asarray(next(iter(arrays.values()))).T
    if suffix in (".pgm", ".ppm"):
        import netpbmfile

        return np.asarray(netpbmfile.imread(file))
    if suffix in (".jpg", ".jpeg"):
        from PIL import Image

        with Image.open(file) as image:
            return np.asarray(image.convert(Image.getmodebase(image.mode)))
    if suffix in (".tif", ".tiff"):
        import tifffile

        with tifffile.TiffFile(file) as tiff:
            page = tiff.pages.first
            if page.photometric not in (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB):
                raise ValueError(
                    f"its colours are {tifffile.PHOTOMETRIC(page.photometric).name}. Save it as RGB or grey"
                )
            return np.moveaxis(tiff.asarray(), 0, -1) if page.axes == "SYX" else np.asarray(tiff.asarray())
    import imagecodecs

    return np.asarray(imagecodecs.png_decode(file.read_bytes()))
