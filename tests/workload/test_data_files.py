import subprocess
import sys

import imagecodecs
import netpbmfile
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image, ImageOps

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.ir.signature import Argument, ArgumentKind, Span
from pytest_halide_tune.workload import data_files

RGB = np.random.default_rng(0).integers(0, 65536, (6, 8, 3), np.uint16)
PLANAR = np.moveaxis(RGB, 2, 0)
NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


def load(file, kind="uint16", dimensions=3, region=None):
    return data_files.load(file, Argument("image", ArgumentKind.INPUT, kind, dimensions, region))


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.PNG", lambda file: file.write_bytes(imagecodecs.png_encode(RGB))),
        ("a.tiff", lambda file: file.write_bytes(imagecodecs.tiff_encode(RGB))),
        ("a.tif", lambda file: tifffile.imwrite(file, PLANAR, photometric="rgb", planarconfig="separate")),
        ("a.ppm", lambda file: netpbmfile.imwrite(file, RGB)),
        ("a.npy", lambda file: np.save(file, PLANAR.astype(">u2"))),
        ("a.mat", lambda file: scipy.io.savemat(file, {"image": PLANAR.T})),
    ],
)
def test_each_format_gives_all_sixteen_bits_in_planes(tmp_path, name, write):
    write(tmp_path / name)
    array, notes = load(tmp_path / name)
    assert (array == PLANAR).all() and array.dtype == np.uint16 and notes == ()


def test_an_image_is_scaled_and_loses_the_channels_that_do_not_fit(tmp_path):
    (file := tmp_path / "a.png").write_bytes(imagecodecs.png_encode(RGB))
    grey, notes = load(file, "float32", 2)
    assert np.allclose(grey, RGB[..., 0] / 65535) and "first of its 3 channels" in notes[0] and "float32" in notes[1]
    assert (load(file, "uint8").array == np.round(PLANAR / 257)).all()
    assert load(file, dimensions=4).array.shape == (1, 3, 6, 8)
    assert (load(file, region=(Span(0, 3), Span(0, 640), Span(0, 480))).array == RGB).all()
    file.write_bytes(imagecodecs.png_encode(np.array([[0, 1, 255]], np.uint8)))
    assert load(file, dimensions=2).array.tolist() == [[0, 257, 65535]]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16", "P with alpha"])
def test_a_png_is_read_as_libpng_reads_it(tmp_path, mode):
    image = Image.fromarray(RGB[..., 0]) if mode == "I;16" else Image.fromarray(NOISE).convert(mode.split()[0])
    image.save(file := tmp_path / "a.png", **{"transparency": 3} if "alpha" in mode else {})
    expected = np.moveaxis(np.atleast_3d(imagecodecs.png_decode(file.read_bytes())), 2, 0)
    assert np.array_equal(load(file, expected.dtype.name).array, expected)


@pytest.mark.parametrize(("name", "library", "extra"), [("a.mat", "scipy", "mat"), ("a.tif", "imagecodecs", "tiff")])
def test_a_format_that_needs_an_extra_names_it(tmp_path, name, library, extra):
    scipy.io.savemat(tmp_path / "a.mat", {"image": NOISE})
    tifffile.imwrite(tmp_path / "a.tif", NOISE, compression="lzw")
    script = (
        f"import pathlib, sys; sys.modules[{library!r}] = None; from {data_files.__name__} import *;"
        f"load(pathlib.Path({name!r}), Argument('image', None, 'uint8', 3))"
    )
    said = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stderr
    assert f"The extra {extra} adds that: pip install {library}" in said


def test_a_jpeg_is_read(tmp_path):
    (file := tmp_path / "a.jpg").write_bytes(imagecodecs.jpeg_encode(np.full((16, 24), 99, np.uint8)))
    assert load(file, "uint8", 2).array.tolist() == [[99] * 24] * 16
    Image.new("CMYK", (24, 16), (0, 255, 255, 0)).save(file)
    assert load(file, "uint8").array[:, 0, 0].tolist() == [255, 0, 0]


@pytest.mark.parametrize(
    ("name", "write", "values"),
    [
        ("a.npy", lambda file: np.save(file, [[0, 241]]), [0, 241]),
        ("a.npy", lambda file: np.save(file, np.uint8([[0, 241]])), [0, 241]),
        ("a.mat", lambda file: scipy.io.savemat(file, {"a": np.int16([[-3], [7]])}), [-3, 7]),
        ("a.tif", lambda file: tifffile.imwrite(file, np.int16([[-32768, -8192, 32767]])), [-1, -0.25, 1]),
        ("a.tif", lambda file: tifffile.imwrite(file, np.uint16([[0, 4095]]), bitspersample=12), [0, 1]),
        ("a.tif", lambda file: tifffile.imwrite(file, np.float64([[-2, 7]])), [-2, 7]),
        ("a.pgm", lambda file: netpbmfile.imwrite(file, np.uint16([[0, 341, 1023]]), maxval=1023), [0, 1 / 3, 1]),
        ("a.pgm", lambda file: file.write_text("P2 2 1 100 25 100\n"), [0.25, 1]),
    ],
)
def test_an_array_keeps_its_values_and_an_image_is_scaled_by_its_declared_range(tmp_path, name, write, values):
    write(tmp_path / name)
    array, notes = load(tmp_path / name, "float32", 2)
    assert np.allclose(array, [values], atol=1e-4) and "became float32 of" in notes[0]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_upright(tmp_path, orientation):
    exif, stored = Image.Exif(), NOISE[:16, :24, 0]
    exif[274] = orientation
    Image.fromarray(stored).save(tmp_path / "a.jpg", exif=exif)
    with Image.open(tmp_path / "a.jpg") as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
        tifffile.imwrite(tmp_path / "a.tif", np.asarray(image), extratags=[(274, "H", 1, orientation)])
    for name in ("a.jpg", "a.tif"):
        assert np.array_equal(load(tmp_path / name, "uint8", 2).array, upright)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.png", lambda file: file.write_text("version https://git-lfs"), "can't be read as .png"),
        ("a.jpg", lambda file: file.write_bytes(imagecodecs.jpeg_encode(NOISE)[:-900]), "truncated"),
        ("a.tif", lambda file: Image.fromarray(NOISE).convert("P").save(file), "PALETTE. Save it as RGB"),
        ("a.bmp", lambda file: file.touch(), "not of a kind"),
        ("a.npy", lambda file: None, "not a file that exists"),
        ("a.npy", lambda file: np.save(file, np.ones((2, 3, 4, 5))), r"shape \(2, 3, 4, 5\), and the input has 3"),
        ("a.npy", lambda file: np.save(file, np.array(["a"])), "no real numbers"),
        ("a.npy", lambda file: np.save(file, [-1, 5]), "uint16 can't hold: it is int64 of -1 to 5"),
        ("a.npy", lambda file: np.save(file, [0.5]), "uint16 can't hold"),
        ("a.npy", lambda file: np.save(file, [np.nan]), "uint16 can't hold"),
        ("a.tif", lambda file: tifffile.imwrite(file, np.int8([[-1, 5]])), "uint16 can't hold"),
        ("a.mat", lambda file: scipy.io.savemat(file, {"a": 1, "b": 2}), "holds a, b"),
    ],
)
def test_a_file_that_does_not_fit_says_why(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(TuneError, match=message):
        load(tmp_path / name)
