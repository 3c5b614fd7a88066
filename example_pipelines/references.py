"""What each example pipeline should compute, in numpy alone.

A function has its generator's name, takes the inputs by name, and takes the generator params as keywords.
Arrays are in numpy's axis order, the reverse of Halide's.
"""

from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

_BINOMIAL = np.array([1.0, 4.0, 6.0, 4.0, 1.0])


def _filter(
    array: Array,
    kernel: Array,
    *,
    step: int = 1,
    mode: Literal["edge", "constant"] = "edge",
    axes: tuple[int, ...] = (-2, -1),
) -> Array:
    """Correlate with the normalised kernel along each axis, keeping every `step`-th sample."""
    array = np.asarray(array, dtype=np.float64)
    for axis in axes:
        padding = [(0, 0)] * array.ndim
        padding[axis] = ((kernel.size - 1) // 2, kernel.size // 2)
        windows = sliding_window_view(np.pad(array, padding, mode=mode), kernel.size, axis=axis)
        kept = [slice(None)] * array.ndim
        kept[axis] = slice(None, None, step)
        array = np.einsum("...k,k->...", windows[tuple(kept)], kernel / kernel.sum())
    return array


def _bell(sigma: float) -> Array:
    radius = np.ceil(3 * sigma)
    return np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * sigma**2))


def _enlarge(array: Array, factor: int) -> Array:
    """Enlarge the last two axes by linear interpolation between pixel centres."""
    for axis in (-2, -1):
        size = array.shape[axis]
        position = np.clip((np.arange(size * factor) + 0.5) / factor - 0.5, 0, size - 1)
        before = np.minimum(position.astype(int), size - 2)
        weight = (position - before).reshape((-1, 1) if axis == -2 else -1)
        array = array.take(before, axis) * (1 - weight) + array.take(before + 1, axis) * weight
    return array


def _tent(distance: Array) -> Array:
    return np.maximum(1 - np.abs(distance), 0)


def gaussian(image: Array, *, sigma: float = 1.0) -> Array:
    """Blur with a Gaussian cut off at three sigmas."""
    return _filter(image, _bell(sigma))


def downsample(image: Array) -> Array:
    """Halve both axes with a three-lobed Lanczos filter."""
    distance = np.linspace(-2.75, 2.75, 12)
    return _filter(image, np.sinc(distance) * np.sinc(distance / 3), step=2)


def sum_reduction(values: Array, start: int) -> Array:
    """Add up the values from `start` on."""
    return np.asarray(values[int(start) :].sum(dtype=np.float64))


def multiscale_loss(
    prediction: Array,
    truth: Array,
    *,
    scales: int = 4,
    smoothing: float = 0.0,
    start_stage: int = 0,
    loss_only: bool = True,
) -> Array | dict[str, Array]:
    """Add up the mean squared block averages of the difference, for blocks of 1, 2, 4... pixels a side."""

    def smooth(array: Array) -> Array:
        return _filter(array, _bell(smoothing), mode="constant") if smoothing else array

    error = smooth(prediction.astype(np.float64) - truth)
    loss, gradient = 0.0, np.zeros_like(error)
    for scale in range(start_stage, scales):
        side = 2**scale
        rows, columns = error.shape[0] // side, error.shape[1] // side
        covered = np.s_[: rows * side, : columns * side]
        means = error[covered].reshape(rows, side, columns, side).mean(axis=(1, 3))
        loss += np.mean(means**2)
        gradient[covered] += 2 * means.repeat(side, 0).repeat(side, 1) / error[covered].size
    if loss_only:
        return np.asarray(loss)
    return {"loss": np.asarray(loss), "gradient": smooth(gradient)}


def gaussian_pyramid(image: Array, *, levels: int = 4) -> Array | dict[str, Array]:
    """Blur and halve repeatedly."""
    pyramid = {}
    for level in range(1, levels + 1):
        pyramid[f"level_{level}"] = image = _filter(image, _BINOMIAL, step=2)
    return pyramid if levels > 1 else image


def local_laplacian(image: Array, boost: float, threshold: float, *, levels: int = 4) -> Array:
    """Blend the Laplacian pyramids of eight remapped images by local brightness, and collapse the blend."""

    def reduce_repeatedly(array: Array) -> list[Array]:
        pyramid = [array]
        for _ in range(levels - 1):
            pyramid.append(_filter(pyramid[-1], np.array([1.0, 3.0, 3.0, 1.0]), step=2))
        return pyramid

    # The margin is wider than the filters reach, so only the image's own edges are ever repeated.
    margin = 2 ** (levels + 1)
    padding = [(margin, margin + -size % margin) for size in image.shape]
    guide = reduce_repeatedly(np.pad(image.astype(np.float64), padding, mode="edge"))

    blend = [np.zeros_like(level) for level in guide[:-1]]
    for anchor in np.linspace(0, 1, 8):
        contrast = guide[0] - anchor
        remapped = reduce_repeatedly(guide[0] + boost * contrast * _tent((contrast / threshold) ** 2) ** 2)
        for level, coefficients in enumerate(blend):
            weight = _tent(7 * (np.clip(guide[level], 0, 1) - anchor))
            coefficients += weight * (remapped[level] - _enlarge(remapped[level + 1], 2))

    result = guide[-1]
    for coefficients in reversed(blend):
        result = coefficients + _enlarge(result, 2)
    return result[margin : margin + image.shape[0], margin : margin + image.shape[1]]


def bilateral_grid(image: Array, range_sigma: float) -> Array:
    """Bin the pixels, blur the bins, and read each pixel's weighted mean back out."""
    cell, margin = 8, 24
    padding = [(margin, margin + -size % cell) for size in image.shape]
    padded = np.clip(np.pad(image, padding, mode="edge"), 0, 1).astype(np.float32)
    # The bin is a step function of the value, so it has to be rounded as the pipeline rounds it. The
    # offset leaves room for the empty bin below the darkest one, which the blur spreads into.
    depth = padded * (np.float32(1) / np.float32(range_sigma))
    bins = depth.astype(int) + 1

    shape = (bins.max() + 2, padded.shape[0] // cell, padded.shape[1] // cell)
    rows, columns = np.indices(padded.shape, sparse=True)
    slots = np.ravel_multi_index((bins, rows // cell, columns // cell), shape).ravel()
    sums = np.stack([np.bincount(slots, weights, np.prod(shape)) for weights in (padded.ravel(), None)])
    grid = _filter(sums.reshape(2, *shape), _BINOMIAL, mode="constant", axes=(1, 2, 3))

    slices = (_tent(depth + 0.5 - index) * _enlarge(grid[:, index], cell) for index in range(shape[0]))
    total, count = sum(slices, np.zeros(()))
    return (total / count)[margin : margin + image.shape[0], margin : margin + image.shape[1]]


def max_pool(activations: Array) -> dict[str, Array]:
    """Find the maximum of each 3x3 window, and its index in the input plane. Axes are NHWC."""
    padded = np.pad(activations, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2))[:, ::2, ::2]
    windows = windows.reshape(*windows.shape[:4], 9)
    down, across = np.divmod(windows.argmax(axis=-1), 3)
    _, rows, columns, _ = np.indices(down.shape, sparse=True)
    indices = (2 * rows + down - 1) * activations.shape[2] + 2 * columns + across - 1
    return {"values": windows.max(axis=-1), "indices": indices.astype(np.int32)}


def conv_layer(activations: Array, weights: Array, bias: Array) -> Array:
    """Correlate NHWC activations with HWIO weights, add the bias, and drop what is negative."""
    windows = sliding_window_view(activations.astype(np.float64), (3, 3), axis=(1, 2))
    convolved = np.einsum("nyxihw,hwio->nyxo", windows, weights.astype(np.float64), optimize=True)
    return np.maximum(convolved + bias, 0)


def sharpen(image: Array, *, amount: int = 16) -> Array:
    """Add back `amount` sixteenths of what a binomial blur takes away, rounding halves up."""
    blurred = np.floor(_filter(image, _BINOMIAL) + 0.5)
    return np.clip(image + np.floor((image - blurred) * amount / 16 + 0.5), 0, 255).astype(np.uint8)


def derivatives(image: Array) -> dict[str, Array]:
    """Correlate with the two Sobel kernels."""
    windows = sliding_window_view(np.pad(image.astype(np.float64), 1, mode="edge"), (3, 3))
    along_x = np.outer([1, 2, 1], [-1, 0, 1])
    return {f"derivative_{axis}": np.einsum("yxij,ij->yx", windows, k) for axis, k in enumerate([along_x, along_x.T])}


def edge_strength(image: Array) -> Array:
    """Take the length of the Sobel gradient."""
    return np.hypot(*derivatives(image).values())
