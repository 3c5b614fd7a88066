"""The host: its name, and a target that holds only what the operating system reports."""

import os
import platform
from pathlib import Path

from pytest_halide_tune.devices.device import Hardware

_AVX512 = {"avx512f", "avx512cd"}
_SKYLAKE = _AVX512 | {"avx512vl", "avx512bw", "avx512dq"}
_CANNONLAKE = _SKYLAKE | {"avx512ifma", "avx512vbmi"}
_ZEN4 = _CANNONLAKE | {"avx512_bf16", "avx512_vnni", "avx512_vbmi2", "avx512_bitalg"}
# The flags of /proc/cpuinfo that each of Halide's features needs.
_NEEDS = {
    "sse41": {"sse4_1"},
    "avx": {"avx"},
    "avx2": {"avx2"},
    "f16c": {"f16c"},
    "fma": {"fma"},
    "fma4": {"fma4"},
    "avxvnni": {"avx_vnni"},
    "avx512": _AVX512,
    "avx512_knl": _AVX512 | {"avx512pf", "avx512er"},
    "avx512_skylake": _SKYLAKE,
    "avx512_cannonlake": _CANNONLAKE,
    "avx512_zen4": _ZEN4,
    "avx512_zen5": _ZEN4 | {"avx_vnni", "avx512_vp2intersect"},
    "avx512_sapphirerapids": _ZEN4 | {"avx_vnni", "amx_tile"},
    "avx10_1": _ZEN4 | {"avx512_fp16"},
    "x86apx": {"apx"},
    "arm_dot_prod": {"asimddp"},
    "arm_fp16": {"asimdhp"},
    "sve": {"sve"},
    "sve2": {"sve2"},
}

# What Halide or LLVM takes for granted on any processor that has the first.
_IMPLIED = {
    "avx512f": {"avx2"},
    "avx_vnni": {"avx2"},
    "avx2": {"avx", "f16c", "fma", "bmi2"},
    **{flag: {"avx"} for flag in ("f16c", "fma", "fma4")},
    "avx": {"sse4_1"},
    "avx512_bitalg": {"gfni"},
    "amx_tile": {"avx512_fp16"},
}


def find() -> Hardware:
    threads = os.environ.get("HL_NUM_THREADS", "")
    cores = int(threads) if threads.isdigit() and int(threads) else len(os.sched_getaffinity(0))
    return Hardware(
        name=_cpuinfo("model name") or platform.machine(),
        parallelism=cores,
        # Halide's thread pool counts the machine's cores, not those that this process may use.
        environment={"HL_NUM_THREADS": str(cores)},
    )


def reported_flags() -> set[str]:
    return set((_cpuinfo("flags") or _cpuinfo("Features")).split())


def unsupported(target: str, flags: set[str]) -> list[str]:
    return [feature for feature in target.split("-") if not _NEEDS.get(feature, set()) <= flags]


def flags_used_by(target: str) -> set[str]:
    flags = {flag for feature in target.split("-") for flag in _NEEDS.get(feature, ())}
    for flag, implied in _IMPLIED.items():
        flags |= implied if flag in flags else set()
    # Halide compiles such a target for AMD's processors, unless it is Sapphire Rapids.
    return flags | ({"sse4a"} if "avx512_zen" in target and "sapphirerapids" not in target else set())


def supported_part(target: str, flags: set[str]) -> str:
    """Halide goes by the CPU's model, so it claims AVX-512 on a virtual machine that hides it."""
    lacking = unsupported(target, flags)
    return "-".join(feature for feature in target.split("-") if feature not in lacking)


def _cpuinfo(key: str) -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == key:
            return " ".join(value.split())
    return ""
