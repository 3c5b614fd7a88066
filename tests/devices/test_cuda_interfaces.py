"""What the product calls in cupy, NVML and the driver, against the real modules and NVIDIA's own header."""

import ast
import importlib.util
import inspect
import re
import subprocess
from pathlib import Path

import pynvml
import pytest

import pytest_halide_tune
from pytest_halide_tune.devices import cuda, nvml
from pytest_halide_tune.runtime import guard_pages

PACKAGE = Path(pytest_halide_tune.__file__).parent


@pytest.fixture(scope="module")
def cupy(need):
    need("cupy", importlib.util.find_spec("cupy"))
    return importlib.import_module("cupy")


def test_the_real_cupy_has_every_name_of_the_stand_in(cupy, repository):
    stand_in = ast.parse((repository / "tests/emulated_cuda/stand_in/cupy/__init__.py").read_text())
    real = {"Device": cupy.cuda.Device, "ndarray": cupy.ndarray, "Stream": cupy.cuda.Stream}
    functions = [node.name for node in stand_in.body if isinstance(node, ast.FunctionDef) and node.name[0] != "_"]
    assert functions and all(callable(getattr(cupy, name)) for name in functions)
    for kind in (node for node in stand_in.body if isinstance(node, ast.ClassDef)):
        assert all(hasattr(real[kind.name], node.name) for node in kind.body if isinstance(node, ast.FunctionDef))
    assert hasattr(cupy.ndarray, "device") and cupy.ndarray.__module__.partition(".")[0] == "cupy"


def test_nvml_is_only_read_and_has_every_name():
    source = (PACKAGE / "devices/nvml.py").read_text()
    names = set(re.findall(r'"(nvml\w+)"', source))
    assert all(re.fullmatch("nvmlInit|nvml(Device|System)Get.*", name) for name in names)
    required = {
        name: sum(
            parameter.default is parameter.empty
            for parameter in inspect.signature(getattr(pynvml, name)).parameters.values()
        )
        for name in names
    }
    two = {"nvmlDeviceGetClockInfo", "nvmlDeviceGetTemperature", "nvmlDeviceGetTemperatureV"}
    assert required == {name: 2 if name in two else int("Device" in name) for name in names}
    for name, bit in nvml.REASONS.items():
        assert getattr(pynvml, f"nvmlClocksThrottleReason{name}") == bit


def test_attributes_have_the_drivers_values(cuda_header):
    for attribute in cuda.Attribute:
        assert re.search(rf"CU_DEVICE_ATTRIBUTE_{attribute.name} = {attribute.value},", cuda_header.read_text())


def test_the_structures_for_guard_pages_are_laid_out_as_the_header_says(cuda_header, program):
    facts = [
        "sizeof(CUmemAllocationProp) == 8 * sizeof(int) && offsetof(CUmemAllocationProp, location.id) == 12",
        "sizeof(CUmemAccessDesc) == 3 * sizeof(int) && offsetof(CUmemAccessDesc, flags) == 8",
        f"CU_MEM_ALLOCATION_TYPE_PINNED == {guard_pages._PINNED}",
        f"CU_MEM_LOCATION_TYPE_DEVICE == {guard_pages._ON_A_DEVICE}",
        f"CU_MEM_ACCESS_FLAGS_PROT_READWRITE == {guard_pages._READ_AND_WRITE}",
    ]
    source = "".join(f'_Static_assert({fact}, "");' for fact in facts)
    command = [program("cc"), "-fsyntax-only", "-include", "stddef.h", "-include", cuda_header, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)


def test_the_emulators_statuses_and_attributes_are_the_headers(cuda_header, repository):
    sources, text = repository / "tests/emulated_cuda/src", cuda_header.read_text()
    statuses = re.findall(r"X\((\w+), (\d+)\)", (sources / "status.h").read_text())
    attributes = re.findall(r"(\d+) /\* ([A-Z_2]+) \*/", (sources / "api_devices.cpp").read_text())
    assert len(statuses) > 15 and len(attributes) > 20
    assert all(re.search(rf"CUDA_(ERROR_)?{name} += {value},", text) for name, value in statuses)
    assert all(f"CU_DEVICE_ATTRIBUTE_{name} = {value}," in text for value, name in attributes)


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
        ("cuEventCreate", "CUevent *, unsigned int"),
        ("cuMemAlloc", "CUdeviceptr *, size_t"),
        ("cuLaunchHostFunc", "CUstream, CUhostFn, void *"),
        ("cuCtxGetDevice", "CUdevice *"),
        ("cuDevicePrimaryCtxGetState", "CUdevice, unsigned int *, int *"),
        ("cuMemGetAllocationGranularity", "size_t *, const CUmemAllocationProp *, CUmemAllocationGranularity_flags"),
        ("cuMemAddressReserve", "CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long"),
        ("cuMemCreate", "CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long"),
        ("cuMemMap", "CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long"),
        ("cuMemSetAccess", "CUdeviceptr, size_t, const CUmemAccessDesc *, size_t"),
        ("cuMemUnmap", "CUdeviceptr, size_t"),
        ("cuMemRelease", "CUmemGenericAllocationHandle"),
        ("cuMemAddressFree", "CUdeviceptr, size_t"),
    ],
)
def test_driver_calls_take_what_they_are_given(cuda_header, name, types):
    parameters = re.search(rf"CUresult CUDAAPI {name}\((.*?)\);", cuda_header.read_text())[1]
    assert ", ".join(re.sub(r" ?\w+$", "", parameter.strip()) for parameter in parameters.split(",")) == types
