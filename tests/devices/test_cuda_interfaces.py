"""What the product calls in cupy, NVML and the driver, against the real modules and NVIDIA's own header."""

import ast
import importlib.util
import inspect
import re
from pathlib import Path

import pynvml
import pytest

import pytest_halide_tune
from pytest_halide_tune.devices import cuda, nvml

PACKAGE = Path(pytest_halide_tune.__file__).parent


@pytest.fixture(scope="module")
def cupy(need):
    need("cupy", importlib.util.find_spec("cupy"))
    return importlib.import_module("cupy")


@pytest.fixture(scope="module")
def header(need):
    wheels = importlib.util.find_spec("nvidia")
    found = [path for folder in wheels.submodule_search_locations for path in Path(folder).glob("*/include/cuda.h")]
    need("cuda.h (nvidia-cuda-runtime-cu12)", found)
    return found[0].read_text()


def test_cupy_has_every_name_and_keyword_that_is_used(cupy):
    calls = [
        node for node in ast.walk(ast.parse((PACKAGE / "run/cupy_stream.py").read_text())) if isinstance(node, ast.Call)
    ]
    used = {ast.unparse(call.func): call for call in calls if re.fullmatch(r"cupy[\w.]+", ast.unparse(call.func))}
    assert len(used) == 5
    for name, call in used.items():
        real = eval(name, {"cupy": cupy})
        for keyword in call.keywords:
            assert keyword.arg in real.__doc__
    assert callable(cupy.cuda.Device.use)
    assert hasattr(cupy.cuda.Memory, "ptr")
    assert all(re.search(r"\bptr\b", kind.__doc__) for kind in (cupy.cuda.Stream, cupy.cuda.Event))
    assert callable(cupy.ndarray.get) and callable(cupy.ndarray.copy)
    assert cupy.ndarray.__module__.partition(".")[0] == "cupy"


def test_nvml_is_only_read_and_has_every_name():
    source = (PACKAGE / "devices/nvml.py").read_text()
    names = set(re.findall(r'"(nvml\w+)"', source))
    assert all(re.fullmatch("nvmlInit|nvml(Device|System)Get.*", name) for name in names)
    required = {
        name: sum(one.default is one.empty for one in inspect.signature(getattr(pynvml, name)).parameters.values())
        for name in names
    }
    two = {"nvmlDeviceGetClockInfo", "nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV"}
    assert required == {name: 2 if name in two else int("Device" in name) for name in names}
    for name, bit in nvml.REASONS.items():
        assert getattr(pynvml, f"nvmlClocksThrottleReason{name}") == bit


def test_attributes_have_the_drivers_values(header):
    for attribute in cuda.Attribute:
        assert re.search(rf"CU_DEVICE_ATTRIBUTE_{attribute.name} = {attribute.value},", header)


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("cuInit", "unsigned int"),
        ("cuDriverGetVersion", "int *"),
        ("cuGetErrorName", "CUresult, const char **"),
        ("cuDeviceGetCount", "int *"),
        ("cuDeviceGet", "CUdevice *, int"),
        ("cuDeviceGetName", "char *, int, CUdevice"),
        ("cuDeviceGetPCIBusId", "char *, int, CUdevice"),
        ("cuDeviceTotalMem", "size_t *, CUdevice"),
        ("cuDeviceGetUuid", "CUuuid *, CUdevice"),
        ("cuDeviceGetAttribute", "int *, CUdevice_attribute, CUdevice"),
        ("cuEventRecord", "CUevent, CUstream"),
        ("cuEventElapsedTime", "float *, CUevent, CUevent"),
        ("cuMemsetD8Async", "CUdeviceptr, unsigned char, size_t, CUstream"),
    ],
)
def test_driver_calls_take_what_they_are_given(header, name, types):
    parameters = re.search(rf"CUresult CUDAAPI {name}\((.*?)\);", header)[1]
    assert ", ".join(re.sub(r" ?\w+$", "", one.strip()) for one in parameters.split(",")) == types
