"""Calls the exported pipelines on numpy arrays. It needs numpy, and the rest of this folder beside it.

    import halide_tuned
    blurred = halide_tuned.call("blur", {"sigma": 2}, image=photo)

Arrays are in numpy's axis order, the reverse of Halide's. A bfloat16 array is given as its bits, in uint16.
"""

import ctypes
import json
import threading
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

__all__ = ["HalideError", "call", "exists", "variants"]

_HERE = Path(__file__).resolve().parent
_DRIVERS = {"cuda": "libcuda.so.1", "opencl": "libOpenCL.so.1"}
_TYPE_CODES = {"int": 0, "uint": 1, "bool": 1, "float": 2, "bfloat": 4}
_STORED_AS = {"bfloat16": "uint16"}
_HOST_DIRTY, _CONSTRAINT_VIOLATED = 1, -8
_errors = threading.local()


class HalideError(RuntimeError):
    """A pipeline refused its arguments, or failed."""


class _Dimension(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int32) for name in ("min", "extent", "stride", "flags"))


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.POINTER(_Dimension)),
        ("padding", ctypes.c_void_p),
    )


def variants(generator: str) -> list[dict[str, Any]]:
    """The parameters of each variant that was exported."""
    return [dict(one["params"]) for one in _generator(generator)["variants"]]


def exists(generator: str, params: Mapping[str, Any] | None = None) -> bool:
    """Parameters that are left out take the generator's defaults."""
    return _find(generator, params or {}) is not None


def call(generator: str, params: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
    """Returns the output, or a tuple of them. Pass an output by name too if the inputs are not of the tuned size."""
    if (variant := _find(generator, params or {})) is None:
        raise LookupError(f"{generator} has no variant for {dict(params or {})}. It has: {variants(generator)}")
    declared = {one["name"]: one for one in variant["arguments"]}
    if strangers := set(arguments) - set(declared):
        raise TypeError(f"{generator} has no argument {min(strangers)!r}. It has: {', '.join(declared)}")
    if missing := [name for name, one in declared.items() if one["kind"] != "output" and name not in arguments]:
        raise TypeError(f"{generator} needs {', '.join(missing)}")
    for name, one in declared.items():
        if one["kind"] == "scalar" and not _holds(one["type"], arguments[name]):
            raise TypeError(f"{name} is a scalar of type {one['type']}, which can't hold {arguments[name]!r}")
    arrays = {
        name: _array(one, arguments[name]) for name, one in declared.items() if "region" in one and name in arguments
    }
    resized = [
        name
        for name, array in arrays.items()
        if declared[name]["kind"] == "input" and array.shape != _shape(declared[name])
    ]
    outputs = [name for name, one in declared.items() if one["kind"] == "output"]
    for name in (name for name in outputs if name not in arrays):
        if resized and declared[name]["region"]:
            raise TypeError(
                f"{resized[0]} is not of the tuned shape, {_shape(declared[resized[0]])}, so pass {name} too"
            )
        arrays[name] = np.empty(_shape(declared[name]), _dtype(declared[name]))

    status = _run(generator, variant, arguments | arrays)
    if status == _CONSTRAINT_VIOLATED:  # A view with other strides than the pipeline takes.
        dense = {name: np.array(array, order="C") for name, array in arrays.items()}
        if not (status := _run(generator, variant, arguments | dense)):
            for name in outputs:
                arrays[name][...] = dense[name]
    if status:
        raise HalideError("\n".join(_errors.messages) or f"{generator} returned {status}")
    return arrays[outputs[0]] if len(outputs) == 1 else tuple(arrays[name] for name in outputs)


@cache
def _manifest() -> dict[str, Any]:
    return dict(json.loads((_HERE / "manifest.json").read_text()))


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)  # type: ignore[untyped-decorator]
def _on_error(_: int | None, message: bytes) -> None:
    getattr(_errors, "messages", []).append(message.decode(errors="replace").strip())


@cache
def _library() -> ctypes.CDLL:
    if driver := _DRIVERS.get(_manifest()["device"]["backend"]):
        ctypes.CDLL(driver, ctypes.RTLD_GLOBAL)  # Halide would look for a name that only development packages have.
    library = ctypes.CDLL(str(_HERE / "lib" / "libhalide_tuned.so"))
    library.halide_set_error_handler(_on_error)
    return library


def _generator(name: str) -> dict[str, Any]:
    if name not in (generators := _manifest()["generators"]):
        raise LookupError(f"There is no generator {name!r}. There are: {', '.join(generators)}")
    return dict(generators[name])


def _find(generator: str, params: Mapping[str, Any]) -> dict[str, Any] | None:
    described = _generator(generator)
    if strangers := set(params) - {one["name"] for one in described["parameters"]}:
        raise TypeError(f"{generator} has no parameter {min(strangers)!r}")
    wanted = {
        one["name"]: _read(one["kind"], params.get(one["name"], one["default"])) for one in described["parameters"]
    }
    for one in described["parameters"]:
        if isinstance(wanted[one["name"]], str) != (one["kind"] == "text") and wanted[one["name"]] is not None:
            raise TypeError(f"{generator}'s {one['name']} takes {one['kind']}, not {wanted[one['name']]!r}")
    # Floats match at single precision, as in the dispatcher, unless two variants differ by less.
    for precision in (np.float64, np.float32):
        for variant in described["variants"]:
            if all(_same(wanted[name], value, precision) for name, value in variant["params"].items()):
                return dict(variant)
    return None


def _read(kind: str, value: Any) -> Any:
    if kind in ("ints", "floats"):
        return [float(one) for one in value.split(",") if one] if isinstance(value, str) else np.ravel(value).tolist()
    return ",".join(map(str, value)) if kind == "text" and isinstance(value, list | tuple) else value


def _same(given: Any, exported: Any, precision: Any) -> bool:
    if isinstance(exported, list):
        return len(given) == len(exported) and all(
            _same(*pair, precision) for pair in zip(given, exported, strict=True)
        )
    if isinstance(exported, float) and isinstance(given, int | float | np.number):
        return bool(precision(given) == precision(exported))
    return bool(given == exported)


def _shape(declared: Mapping[str, Any]) -> tuple[int, ...]:
    return tuple(extent for _, extent in reversed(declared["region"]))


def _dtype(declared: Mapping[str, Any]) -> np.dtype[Any]:
    return np.dtype(_STORED_AS.get(declared["type"], declared["type"]))


def _holds(halide_type: str, value: Any) -> bool:
    """ctypes would wrap an integer round without a word."""
    dtype = np.dtype(_STORED_AS.get(halide_type, halide_type))
    if dtype.kind in "iu":
        return isinstance(value, int | np.integer) and np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max
    return isinstance(value, int | float | np.number | np.bool_)


def _array(declared: Mapping[str, Any], value: Any) -> Any:
    name, array = declared["name"], np.asarray(value)
    if array.dtype != _dtype(declared) or array.ndim != len(declared["region"]):
        raise TypeError(
            f"{name} takes a {len(declared['region'])}-D array of {_dtype(declared)}, not {array.ndim}-D {array.dtype}"
        )
    is_plain = array.flags.aligned and all(stride > 0 and not stride % array.itemsize for stride in array.strides)
    if declared["kind"] == "output" and not (array is value and array.flags.writeable and is_plain):
        raise TypeError(f"{name} is an output, so it takes a writeable numpy array with positive strides")
    return array if is_plain else np.array(array, order="C")


def _run(generator: str, variant: Mapping[str, Any], values: Mapping[str, Any]) -> int:
    described, library = _generator(generator), _library()
    declared = {one["name"]: one for one in variant["arguments"]}
    buffers = {name: _buffer(one, values[name]) for name, one in declared.items() if "region" in one}
    passed = [
        word for one in described["parameters"] for word in _parameter(one["kind"], variant["params"][one["name"]])
    ]
    for slot in described["arguments"]:
        if slot["type"] in ("buffer", "handle64"):
            passed.append(ctypes.byref(buffers[slot["name"]]) if slot["name"] in buffers else None)
        else:
            taken = declared.get(slot["name"], {}).get("type") == slot["type"]
            passed.append(_scalar(slot["type"], values[slot["name"]] if taken else 0))
    _errors.messages = []
    status = getattr(library, described["function"])(*passed)
    for name, buffer in buffers.items():
        if not status and declared[name]["kind"] == "output":
            status = library.halide_copy_to_host(None, ctypes.byref(buffer))
    for buffer in buffers.values():
        library.halide_device_free(None, ctypes.byref(buffer))
    return int(status)


def _parameter(kind: str, value: Any) -> list[Any]:
    if kind in ("ints", "floats"):
        element = ctypes.c_int64 if kind == "ints" else ctypes.c_double
        return [(element * len(value))(*value), ctypes.c_size_t(len(value))]
    if kind == "text":
        return [value.encode()]
    return [{"bool": ctypes.c_bool, "int": ctypes.c_int64, "float": ctypes.c_double}[kind](value)]


def _scalar(halide_type: str, value: Any) -> Any:
    if halide_type == "float16":
        return ctypes.c_uint16(int(np.float16(value).view(np.uint16)))
    return np.ctypeslib.as_ctypes_type(np.dtype(_STORED_AS.get(halide_type, halide_type)))(value)


def _buffer(declared: Mapping[str, Any], array: Any) -> _Buffer:
    axes = zip(declared["region"], array.shape[::-1], array.strides[::-1], strict=True)
    dimensions = [_Dimension(start, extent, stride // array.itemsize) for (start, _), extent, stride in axes]
    return _Buffer(
        host=array.ctypes.data,
        flags=_HOST_DIRTY,
        code=_TYPE_CODES[declared["type"].rstrip("0123456789")],
        bits=1 if declared["type"] == "bool" else 8 * array.itemsize,
        lanes=1,
        dimensions=array.ndim,
        dim=(_Dimension * array.ndim)(*dimensions),
    )
