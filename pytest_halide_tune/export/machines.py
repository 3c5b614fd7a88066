"""What a machine must have to run the code of one target, as tests in C."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.devices import cpu
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.store.device_kind import DeviceKind

# By the arguments of CPUID and the register of its answer: each flag's bit.
_CPUID = {
    "1, 0, ECX": {"fma": 12, "sse4_1": 19, "avx": 28, "f16c": 29},
    "7, 0, EBX": {"avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21, "avx512pf": 26}
    | {"avx512er": 27, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    "7, 0, ECX": {"avx512vbmi": 1, "avx512_vbmi2": 6, "gfni": 8, "avx512_vnni": 11, "avx512_bitalg": 12},
    "7, 0, EDX": {"avx512_vp2intersect": 8, "avx512_fp16": 23, "amx_tile": 24},
    "7, 1, EAX": {"avx_vnni": 4, "avx512_bf16": 5},
    "7, 1, EDX": {"apx": 21},
    "0x80000001, 0, ECX": {"sse4a": 6, "fma4": 16},
}
_TESTS = {flag: f"cpuid_has({place}, {bit})" for place, bits in _CPUID.items() for flag, bit in bits.items()}
# The operating system must save the wider registers too.
_TESTS["avx"] += " && system_saves(0x6)"
_TESTS["avx512f"] += " && system_saves(0xe6)"
_TESTS |= {
    flag: f"getauxval({word}) >> {bit} & 1"
    for word, bits in {"AT_HWCAP": {"asimdhp": 10, "asimddp": 20, "sve": 22}, "AT_HWCAP2": {"sve2": 1}}.items()
    for flag, bit in bits.items()
}


@dataclass(frozen=True)
class Machine:
    backend: str
    # That of the run which tuned for it.
    target: str
    # As /proc/cpuinfo names them.
    flags: tuple[str, ...]
    # 86 for CUDA's 8.6.
    capability: int

    @classmethod
    def for_code(cls, kind: DeviceKind, targets: Sequence[str]) -> "Machine":
        """A library of a CMake build may be compiled for less than its device has, and a generator for more."""
        flags = {flag for target in targets for flag in cpu.flags_used_by(target)}
        capabilities = map(int, re.findall(r"cuda_capability_(\d+)", " ".join(targets)))
        return cls(kind.backend, kind.target, tuple(sorted(flags)), max(capabilities, default=0))

    @property
    def rank(self) -> tuple[int, int, int, str]:
        """The lowest that suits a machine is used: a GPU before the CPU, and the most demanding code first."""
        return list(Backend).index(Backend(self.backend)), -self.capability, -len(self.flags), self.target

    @property
    def tests(self) -> list[str]:
        device = {"cuda": [f"has_cuda({self.capability})"], "opencl": ["has_opencl()"]}.get(self.backend, [])
        return [*(_TESTS[flag] for flag in self.flags), *device]
