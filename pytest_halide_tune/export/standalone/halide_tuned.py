"""Calls the exported pipelines. It needs numpy, and the rest of this folder beside it.

    import halide_tuned
    blurred = halide_tuned.call("blur", {"sigma": 2}, image=photo)

An array is numpy's, or anything that speaks DLPack; those of cupy and PyTorch stay on their CUDA device. Axes are in
numpy's order, the reverse of Halide's. numpy holds a bfloat16 array as its bits, in uint16.

`call` also works under torch.compile. If torch was imported first, or after `register_torch_operators()`, each
generator is an operator too: torch.ops.halide_tuned.blur(photo, sigma=2).
"""

import ctypes
import importlib.util
import json
import math
import os
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

__all__ = ["HalideError", "call", "exists", "register_torch_operators", "use_in_inductor", "variants"]

_HERE = Path(__file__).resolve().parent
_TYPE_CODES = {"int": 0, "uint": 1, "bool": 1, "float": 2, "bfloat": 4}
_STORED_AS = {"bfloat16": "uint16"}
_HOST_DIRTY = 1
_DEVICE_DIRTY = 2
_CONSTRAINT_VIOLATED = -8
_UNALIGNED_HOST_POINTER = -24
_NO_SUITABLE_DEVICE = -1001
# Halide's kernels load this many bytes at once, and never check the address. A fault would ruin the caller's context.
_DEVICE_ALIGNMENT = 16
# For the arrays that are made here, whatever set_host_alignment asks.
_HOST_ALIGNMENT = 4096
# Copying this many bytes to a GPU takes about as long as a call of its driver.
_BYTES_WORTH_A_CALL = 1 << 16
# DLPack's numbers. Pinned memory is the host's, and managed memory the device's.
_HOST_MEMORY = (1, 3)
_CUDA_MEMORY = (2, 13)
_DLPACK_DEFAULT_STREAM = 1
_DLPACK_BFLOAT = 4
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 4: "u", 5: "c", 6: "b"}
_errors = threading.local()
# The CUDA device of this process, once it has one.
_cuda: dict[str, int] = {}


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


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (*((name, ctypes.c_uint64) for name in ("version", "context", "deleter", "flags")), ("tensor", _Tensor))


class _Borrowed:
    """Another library's memory, described as numpy would. It stays valid while this lives."""

    _name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    _open = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )

    def __init__(self, name: str, value: Any, on_stream: int) -> None:
        value = value.detach() if getattr(value, "requires_grad", False) else value
        memory, self.ordinal = value.__dlpack_device__()
        if memory not in (*_HOST_MEMORY, *_CUDA_MEMORY):
            raise TypeError(f"{name} is neither on the host nor on a CUDA device")
        self.is_on_host = memory in _HOST_MEMORY
        # Naming Halide's stream has the owner's pending work finish before ours.
        stream = {} if self.is_on_host else {"stream": on_stream or _DLPACK_DEFAULT_STREAM}
        try:  # Only DLPack 1.0 can lend what is read-only. This is the standard's way to ask for it.
            self._capsule = value.__dlpack__(**stream, max_version=(1, 0))
        except TypeError:
            self._capsule = value.__dlpack__(**stream)
        pointer = _Borrowed._open(self._capsule, kind := _Borrowed._name(self._capsule))
        versioned = _VersionedTensor.from_address(pointer) if kind == b"dltensor_versioned" else None
        tensor = versioned.tensor if versioned else _Tensor.from_address(pointer)
        self.owner, self.stream, self.is_read_only = value, on_stream, bool(versioned and versioned.flags & 1)
        self.address, self.itemsize, self.ndim = tensor.data + tensor.byte_offset, tensor.bits // 8, tensor.ndim
        self.dtype = np.dtype(f"{_DLPACK_KINDS.get(tensor.code, 'V')}{self.itemsize}")
        self.type = "bfloat16" if tensor.code == _DLPACK_BFLOAT else self.dtype.name
        self.shape = tuple(tensor.shape[axis] for axis in range(self.ndim))
        dense = [math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim)]
        self.strides = tuple(
            (tensor.strides if tensor.strides and self.shape[axis] > 1 else dense)[axis] * self.itemsize
            for axis in range(self.ndim)
        )
        if self.is_on_host:
            described = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
            self.__array_interface__ = {"version": 3, "data": (self.address, self.is_read_only), **described}
        else:
            # For a stage that runs on the host. Pages that nothing touches cost nothing.
            self.spare = _aligned((max(0, _span(self)),), self.dtype)


def variants(generator: str) -> list[dict[str, Any]]:
    """The parameters of each variant that was exported."""
    return [dict(variant["params"]) for variant in _generator(generator)["variants"]]


def exists(generator: str, params: Mapping[str, Any] | None = None) -> bool:
    """Parameters that are left out take the generator's defaults."""
    return _find(generator, params or {}) is not None


def call(generator: str, params: Mapping[str, Any] | None = None, /, **arguments: Any) -> Any:
    """Returns the output, or a tuple of them. Pass an output by name too if the inputs are not of a tuned size.

    An output that you leave out is a numpy array; or, beside an input on a CUDA device, an array of that input's kind.
    """
    torch = sys.modules.get("torch")
    if torch and (torch.compiler.is_compiling() or any(_requires_grad(torch, value) for value in arguments.values())):
        return _call_the_operator(torch, generator, dict(params or {}), arguments)
    return _call(generator, params or {}, arguments, waits=True)


def register_torch_operators() -> str:
    """Makes each generator an operator, and returns their namespace under torch.ops. Calling it again does nothing."""
    return str(_sibling("torch").register(sys.modules[__name__]))


def use_in_inductor() -> list[str]:
    """Has Inductor's Halide backend use the exported kernels. The list that is returned gains each one that it uses."""
    return _sibling("inductor").use_export(sys.modules[__name__])


@cache
def _sibling(suffix: str) -> Any:
    """By its path, since this folder need not be a package, nor on sys.path."""
    spec = importlib.util.spec_from_file_location(f"{__name__}_{suffix}", _HERE / f"halide_tuned_{suffix}.py")
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _requires_grad(torch: Any, value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def _call_the_operator(torch: Any, generator: str, params: dict[str, Any], arguments: dict[str, Any]) -> Any:
    namespace, name, spelled, constants, outputs = _operator(generator, params, tuple(arguments))
    operator = getattr(getattr(torch.ops, namespace), name)
    results = operator(**dict(zip(spelled, arguments.values(), strict=False)), **dict(constants))
    results = [
        arguments[output].copy_(result) if output in arguments else result
        for output, result in zip(outputs, results if isinstance(results, list) else [results], strict=False)
    ]
    return results[0] if len(results) == 1 else tuple(results)


def _operator(generator: str, params: dict[str, Any], given: tuple[str, ...]) -> Any:
    return register_torch_operators(), *_sibling("torch").spelling(_variant(generator, params, given), generator, given)


# As torch.compiler.assume_constant_result does, which can't be called here without importing torch.
_operator._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _variant(generator: str, params: Mapping[str, Any], given: Collection[str]) -> dict[str, Any]:
    if (variant := _find(generator, params)) is None:
        raise LookupError(f"{generator} has no variant for {dict(params)}. It has: {variants(generator)}")
    kinds = {argument["name"]: argument["kind"] for argument in variant["arguments"]}
    if strangers := set(given) - set(kinds):
        raise TypeError(f"{generator} has no argument {min(strangers)!r}. It has: {', '.join(kinds)}")
    if missing := [name for name, kind in kinds.items() if kind != "output" and name not in given]:
        raise TypeError(f"{generator} needs {', '.join(missing)}")
    return variant


def _nearest_workload(variant: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Its arguments by name. They give the shapes of the outputs that are not among `arrays`."""
    workloads = [
        {argument["name"]: argument for argument in workload["arguments"]}
        for target in variant["targets"]
        for workload in target["workloads"]
    ]
    if not (
        left_out := [name for name, argument in workloads[0].items() if argument.get("region") and name not in arrays]
    ):
        return workloads[0]
    declared = min(workloads, key=lambda workload: len(_resized(workload, arrays)))
    for name in (name for name in _resized(declared, arrays) if declared[name]["kind"] == "input"):
        raise TypeError(f"{name} is not of the tuned shape, {_shape(declared[name])}, so pass {left_out[0]} too")
    return declared


def _call(generator: str, params: Mapping[str, Any], arguments: dict[str, Any], *, waits: bool) -> Any:
    variant = _variant(generator, params, arguments)
    declared = {argument["name"]: argument for argument in variant["arguments"]}
    for name, argument in declared.items():
        if argument["kind"] == "scalar" and not _holds(argument["type"], arguments[name]):
            raise TypeError(f"{name} is a scalar of type {argument['type']}, which can't hold {arguments[name]!r}")
    stream = next(filter(None, map(_current_stream, arguments.values())), 0)
    given = {
        name: _array(argument, arguments[name], stream)
        for name, argument in declared.items()
        if "region" in argument and name in arguments
    }
    arrays = {name: array if _is_regular(array) else _dense_copy(array) for name, array in given.items()}
    declared = _nearest_workload(variant, arrays)
    on_device = [name for name, array in arrays.items() if isinstance(array, _Borrowed)]
    _choose_cuda_device(variant, {name: arrays[name].ordinal for name in on_device})
    tensors = [name for name in arrays if hasattr(arguments[name], "new_empty")]
    outputs = [name for name, argument in declared.items() if argument["kind"] == "output"]
    for name in (name for name in outputs if name not in arrays):
        owners = on_device or tensors * (declared[name]["type"] in _STORED_AS)
        arguments[name] = _allocate(declared[name], arguments[owners[0]] if owners else None, variant["reads_outputs"])
        arrays[name] = given[name] = _array(declared[name], arguments[name], stream)

    status = _run(generator, variant, declared, arguments | arrays, stream, waits)
    if status in (_CONSTRAINT_VIOLATED, _UNALIGNED_HOST_POINTER):  # A view that the pipeline does not take as it is.
        arrays = {name: array if name in on_device else _dense_copy(array) for name, array in arrays.items()}
        status = _run(generator, variant, declared, arguments | arrays, stream, waits)
    if status == _NO_SUITABLE_DEVICE:
        targets = ", ".join(target["device"]["target"] for target in variant["targets"])
        allowed = " and HALIDE_TUNED_DEVICE allows" * bool(os.environ.get("HALIDE_TUNED_DEVICE"))
        raise HalideError(f"{generator} has no code that this machine can run{allowed}. It is built for {targets}")
    if status:
        raise HalideError("\n".join(_errors.messages) or f"{generator} returned {status}")
    for name in (name for name in outputs if arrays[name] is not given[name]):
        getattr(given[name], "owner", given[name])[...] = getattr(arrays[name], "owner", arrays[name])
    return arguments[outputs[0]] if len(outputs) == 1 else tuple(arguments[name] for name in outputs)


@cache
def _manifest() -> dict[str, Any]:
    if "generators" not in (manifest := dict(json.loads((_HERE / "manifest.json").read_text()))):
        raise HalideError(f"The export into {_HERE} did not finish. Export again")
    return manifest


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)  # type: ignore[untyped-decorator]
def _on_error(_: int | None, message: bytes) -> None:
    getattr(_errors, "messages", []).append(message.decode(errors="replace").strip())


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(_HERE / "lib" / "libhalide_tuned.so"))
    library.halide_set_error_handler(_on_error)
    library.halide_tuned_can_run.restype = ctypes.c_bool
    return library


def _choose_cuda_device(variant: Mapping[str, Any], ordinals: Mapping[str, int]) -> None:
    """cupy and PyTorch work in a device's primary context. Left alone, Halide would make one of its own."""
    if all(target["device"]["backend"] != "cuda" for target in variant["targets"]):
        if ordinals:
            raise TypeError(f"{min(ordinals)} is on a CUDA device, and this variant was not exported for CUDA")
        return
    if not _cuda:
        ordinal = next(iter(ordinals.values()), max(0, _library().halide_get_gpu_device(None)))
        _library().halide_tuned_use_primary_context(_cuda.setdefault("ordinal", ordinal))
    for name, ordinal in ordinals.items():
        if ordinal != _cuda["ordinal"]:
            raise TypeError(
                f"{name} is on CUDA device {ordinal}, and this process already runs on device {_cuda['ordinal']}. "
                "A first call with arrays on the host takes the device that HL_GPU_DEVICE names, or else 0"
            )


def _generator(name: str) -> dict[str, Any]:
    if name not in (generators := _manifest()["generators"]):
        raise LookupError(f"There is no generator {name!r}. There are: {', '.join(generators)}")
    return dict(generators[name])


def _find(generator: str, params: Mapping[str, Any]) -> dict[str, Any] | None:
    described = _generator(generator)
    if strangers := set(params) - {parameter["name"] for parameter in described["parameters"]}:
        raise TypeError(f"{generator} has no parameter {min(strangers)!r}")
    wanted = {
        parameter["name"]: _read(parameter["kind"], params.get(parameter["name"], parameter["default"]))
        for parameter in described["parameters"]
    }
    for declared in described["parameters"]:
        if (
            isinstance(wanted[declared["name"]], str) != (declared["kind"] == "text")
            and wanted[declared["name"]] is not None
        ):
            raise TypeError(
                f"{generator}'s {declared['name']} takes {declared['kind']}, not {wanted[declared['name']]!r}"
            )
    # Floats match at single precision, as in the dispatcher, unless two variants differ by less.
    for precision in (np.float64, np.float32):
        for variant in described["variants"]:
            if all(_same(wanted[name], value, precision) for name, value in variant["params"].items()):
                return dict(variant)
    return None


def _read(kind: str, value: Any) -> Any:
    if kind in ("ints", "floats"):
        return (
            [float(word) for word in value.split(",") if word] if isinstance(value, str) else np.ravel(value).tolist()
        )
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


def _resized(declared: Mapping[str, Any], arrays: Mapping[str, Any]) -> list[str]:
    return [name for name, array in arrays.items() if array.shape != _shape(declared[name])]


def _current_stream(value: Any) -> int:
    """That of the library which owns an array on a CUDA device. 0 is the default stream."""
    if getattr(value, "is_cuda", False):
        return int(sys.modules["torch"].cuda.current_stream(value.device).cuda_stream)
    if type(value).__module__.partition(".")[0] == "cupy":
        with value.device:
            return int(sys.modules["cupy"].cuda.get_current_stream().ptr)
    return 0


def _allocate(declared: Mapping[str, Any], beside: Any, is_read: bool) -> Any:
    """An output, from the library that owns `beside`. One that the pipeline reads starts as zeros."""
    maker = "zeros" if is_read else "empty"
    if beside is None:
        return _aligned(_shape(declared), _dtype(declared), getattr(np, maker))
    if hasattr(beside, "new_empty"):
        return getattr(beside, f"new_{maker}")(_shape(declared), dtype=getattr(sys.modules["torch"], declared["type"]))
    owner = sys.modules[type(beside).__module__.partition(".")[0]]
    if not hasattr(owner, "zeros"):
        raise TypeError(f"{owner.__name__} has no zeros() to make {declared['name']} with, so pass that too")
    # cupy allocates on its current device, and its Device is a context manager that changes that.
    with beside.device if hasattr(getattr(beside, "device", None), "__enter__") else nullcontext():
        return getattr(owner, maker, owner.zeros)(_shape(declared), dtype=_dtype(declared))


def _aligned(shape: tuple[int, ...], dtype: np.dtype[Any], make: Callable[..., Any] = np.empty) -> Any:
    memory = make(math.prod(shape) * dtype.itemsize + _HOST_ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _HOST_ALIGNMENT)


def _is_regular(array: Any) -> bool:
    """Halide can't copy a reversed or broadcast view to a device."""
    is_aligned = isinstance(array, _Borrowed) or array.flags.aligned
    return is_aligned and all(stride > 0 and not stride % array.itemsize for stride in array.strides)


def _dense_copy(array: Any) -> Any:
    if isinstance(array, _Borrowed):
        return _Borrowed("a copy", (getattr(array.owner, "contiguous", None) or array.owner.copy)(), array.stream)
    copy = _aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def _span(array: Any) -> int:
    """In elements, from the first to the last."""
    reach = sum(stride * (extent - 1) for stride, extent in zip(array.strides, array.shape, strict=True))
    return int(reach // array.itemsize + 1)


def _dtype(declared: Mapping[str, Any]) -> np.dtype[Any]:
    return np.dtype(_STORED_AS.get(declared["type"], declared["type"]))


def _holds(halide_type: str, value: Any) -> bool:
    """ctypes would wrap an integer round without a word."""
    dtype = np.dtype(_STORED_AS.get(halide_type, halide_type))
    if dtype.kind in "iu":
        return isinstance(value, int | np.integer) and np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max
    return isinstance(value, int | float | np.number | np.bool_)


def _array(declared: Mapping[str, Any], value: Any, stream: int) -> Any:
    """A numpy array, or what is borrowed on a device."""
    name, borrowed = declared["name"], None
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        borrowed = _Borrowed(name, value, stream)
        value = np.asarray(borrowed) if borrowed.is_on_host else borrowed
    array: Any = value if isinstance(value, _Borrowed) else np.asarray(value)
    found, wanted = borrowed.type if borrowed else str(array.dtype), declared["type"]
    if found not in (wanted, _STORED_AS.get(wanted)) or array.ndim != len(declared["region"]):
        raise TypeError(f"{name} takes a {len(declared['region'])}-D array of {wanted}, not {array.ndim}-D {found}")
    is_writeable = not array.is_read_only if isinstance(array, _Borrowed) else array is value and array.flags.writeable
    is_broadcast = any(not stride and extent > 1 for stride, extent in zip(array.strides, array.shape, strict=True))
    if declared["kind"] == "output" and (not is_writeable or (is_broadcast and 0 not in array.shape)):
        raise TypeError(f"{name} is an output, so it takes a writeable array that is not broadcast")
    return array


def _run(
    generator: str,
    variant: Mapping[str, Any],
    declared: Mapping[str, Any],
    values: Mapping[str, Any],
    stream: int,
    waits: bool,
) -> int:
    described, library = _generator(generator), _library()
    buffers = {name: _buffer(argument, values[name]) for name, argument in declared.items() if "region" in argument}
    passed = [
        word
        for parameter in described["parameters"]
        for word in _parameter(parameter["kind"], variant["params"][parameter["name"]])
    ]
    for slot in described["arguments"]:
        if slot["type"] in ("buffer", "handle64"):
            passed.append(ctypes.byref(buffers[slot["name"]]) if slot["name"] in buffers else None)
        else:
            taken = declared.get(slot["name"], {}).get("type") == slot["type"]
            passed.append(_scalar(slot["type"], values[slot["name"]] if taken else 0))
    _errors.messages = []
    interface = _device_interface(variant)
    if interface and (empty := [name for name in buffers if 0 in values[name].shape]):  # Halide would abort.
        if all(name in empty for name in buffers if declared[name]["kind"] == "output"):
            return 0
        raise HalideError(f"{empty[0]} is empty, and Halide can't put an empty array on a GPU")
    with ExitStack() as cleanup:
        fetches, borrowed = [], [name for name in buffers if isinstance(values[name], _Borrowed)]
        if _cuda:
            library.halide_tuned_begin_stream(ctypes.c_void_p(stream))
            cleanup.callback(library.halide_tuned_end_stream)
        for name, buffer in buffers.items():
            place = _on_a_device if name in borrowed else _on_the_host
            fetch = place(values[name], buffer, interface, cleanup)
            fetches += [fetch] * (declared[name]["kind"] == "output")
        if not (status := int(getattr(library, described["function"])(*passed))):
            for fetch in fetches:
                fetch()
            if borrowed and waits:
                _halide("wait")
    return status


def _halide(function: str, *arguments: Any) -> None:
    """With CUDA, the library has versions of some that know of the caller's stream."""
    given = [ctypes.byref(argument) if isinstance(argument, _Buffer) else argument for argument in arguments]
    own = getattr(_library(), f"halide_tuned_{function}", None)
    if status := (own or getattr(_library(), f"halide_{function}"))(None, *given):
        raise HalideError("\n".join(_errors.messages) or f"halide_{function} returned {status}")


def _interface_of(backend: str) -> ctypes.c_void_p:
    get = getattr(_library(), f"halide_{backend}_device_interface")
    get.restype = ctypes.c_void_p
    return ctypes.c_void_p(get())


def _device_interface(variant: Mapping[str, Any]) -> ctypes.c_void_p | None:
    """That of the code which will run. None for the CPU."""
    devices = (target["device"] for target in variant["targets"])
    backend = next(
        (device["backend"] for device in devices if _library().halide_tuned_can_run(device["target"].encode())), "cpu"
    )
    return None if backend == "cpu" else _interface_of(backend)


def _flat(buffer: _Buffer, span: int) -> _Buffer:
    """The same memory as one row, with its gaps."""
    flat = _Buffer.from_buffer_copy(buffer)
    flat.dimensions, flat.dim = 1, (_Dimension * 1)(_Dimension(0, span, 1))
    return flat


def _on_the_host(
    array: Any, buffer: _Buffer, interface: ctypes.c_void_p | None, cleanup: ExitStack
) -> Callable[[], None]:
    """Gives the function that brings an output's values to `array`.

    Halide makes a call of the driver for each contiguous run, which in `rgba[..., :3]` is each pixel. So a view is
    copied with its gaps, unless they are long.
    """
    cleanup.callback(_library().halide_device_free, None, ctypes.byref(buffer))
    if (
        not interface
        or array.size in (0, span := _span(array))
        or span * array.itemsize > _runs(array) * _BYTES_WORTH_A_CALL
    ):
        return lambda: _halide("copy_to_host", buffer)
    flat = _flat(buffer, span)
    _halide("copy_to_device", flat, interface)
    buffer.device, buffer.device_interface, buffer.flags = flat.device, flat.device_interface, 0

    def fetch() -> None:
        if buffer.flags & _DEVICE_DIRTY:  # Not in place, since the gaps may hold another output.
            arrived = np.empty(span, array.dtype)
            flat.host, flat.flags = arrived.ctypes.data, _DEVICE_DIRTY
            _halide("copy_to_host", flat)
            array[...] = np.ndarray(array.shape, array.dtype, arrived, 0, array.strides)

    return fetch


def _runs(array: Any) -> int:
    contiguous = 1
    for stride, extent in sorted(zip(array.strides, array.shape, strict=True)):
        contiguous *= extent if stride == contiguous * array.itemsize else 1
    return int(array.size // contiguous)


def _on_a_device(array: _Borrowed, buffer: _Buffer, _: object, cleanup: ExitStack) -> Callable[[], None]:
    """As `_on_the_host`. A view such as `x[1:]` is worked on in an aligned copy."""
    interface, is_aligned = _interface_of("cuda"), array.address % _DEVICE_ALIGNMENT == 0
    owners = buffer if is_aligned else _Buffer.from_buffer_copy(buffer)
    _halide("cuda_wrap_device_ptr", owners, ctypes.c_uint64(array.address))
    cleanup.callback(_library().halide_cuda_detach_device_ptr, None, ctypes.byref(owners))
    if not is_aligned:
        cleanup.callback(_library().halide_tuned_device_free, None, ctypes.byref(buffer))
        _halide("device_malloc", buffer, interface)
        _halide("buffer_copy", _flat(owners, _span(array)), interface, _flat(buffer, _span(array)))

    def fetch() -> None:
        _halide("copy_to_device", buffer, interface)  # Only if it was written on the host.
        if not is_aligned:
            _halide("buffer_copy", buffer, interface, owners)

    return fetch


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
    is_borrowed = isinstance(array, _Borrowed)
    return _Buffer(
        host=(array.spare if is_borrowed else array).ctypes.data,
        flags=_DEVICE_DIRTY if is_borrowed else _HOST_DIRTY,
        code=_TYPE_CODES[declared["type"].rstrip("0123456789")],
        bits=1 if declared["type"] == "bool" else 8 * array.itemsize,
        lanes=1,
        dimensions=array.ndim,
        dim=(_Dimension * array.ndim)(*dimensions),
    )


if "torch" in sys.modules and (_HERE / "manifest.json").exists():
    register_torch_operators()
