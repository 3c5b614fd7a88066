"""The structures of HalideRuntime.h."""

from ctypes import POINTER, Structure, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

HOST_DIRTY = 1
DEVICE_DIRTY = 2
HANDLE = "handle64"

_TYPE_CODES = ("int", "uint", "float", "handle", "bfloat")


class Type(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))

    @classmethod
    def named(cls, name: str) -> "Type":
        name = "uint1" if name == "bool" else name
        kind = name.rstrip("0123456789")
        return cls(_TYPE_CODES.index(kind), int(name.removeprefix(kind)), 1)

    @property
    def name(self) -> str:
        return "bool" if self.bits == 1 else f"{_TYPE_CODES[self.code]}{self.bits}"


class Dimension(Structure):
    _fields_ = (("min", c_int32), ("extent", c_int32), ("stride", c_int32), ("flags", c_uint32))


class Buffer(Structure):
    _fields_ = (
        ("device", c_uint64),
        ("device_interface", c_void_p),
        ("host", c_void_p),
        ("flags", c_uint64),
        ("type", Type),
        ("dimensions", c_int32),
        ("dim", POINTER(Dimension)),
        ("padding", c_void_p),
    )


class FilterArgument(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int32),
        ("dimensions", c_int32),
        ("type", Type),
        ("scalar_def", c_void_p),
        ("scalar_min", c_void_p),
        ("scalar_max", c_void_p),
        ("scalar_estimate", c_void_p),
        ("buffer_estimates", POINTER(POINTER(c_int64))),
    )


class FilterMetadata(Structure):
    _fields_ = (
        ("version", c_int32),
        ("num_arguments", c_int32),
        ("arguments", POINTER(FilterArgument)),
        ("target", c_char_p),
        ("name", c_char_p),
    )
