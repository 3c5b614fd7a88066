"""The likely cause of each CUDA error, in terms of the card at hand."""

import re

from pytest_halide_tune.devices.device import Hardware


def cause(message: str, hardware: Hardware, target: str) -> str:
    """Empty if there is nothing to add."""
    if (card := hardware.card) is None:
        return ""
    if re.search("CUDA_ERROR_(INVALID_PTX|NO_BINARY_FOR_GPU|UNSUPPORTED_PTX_VERSION)", message):
        asked = max(map(int, re.findall(r"cuda_capability_(\d+)", target)), default=20)
        facts = (
            f"The target asks for capability {asked / 10:.1f}, and the {hardware.name} has {card.capability / 10:.1f}."
        )
        if asked > card.capability:
            return f"{facts} Use {hardware.features[-1]}, or leave --halide-target out."
        return (
            f"{facts} So the driver ({hardware.driver}) is too old, or the PTX is at fault: --halide-compile-only "
            "shows what ptxas says."
        )
    # Halide has no name for the newer errors, and drops their numbers. The call that failed narrows them down.
    if re.search("<Unknown error>.*cuCtxCreate|DEVICE_UNAVAILABLE", message):
        mode = "is in exclusive-process or prohibited mode" if card.is_exclusive else "may be in exclusive-process mode"
        return (
            f"That is probably error 46, CUDA_ERROR_DEVICE_UNAVAILABLE: the card {mode}, and another process has it "
            "(see nvidia-smi). pytest's own does, once a test has made a cupy array."
        )
    if re.search("cuModuleLoadData.*<Unknown error>", message):
        return (
            f"That is probably error 222, CUDA_ERROR_UNSUPPORTED_PTX_VERSION: the driver ({hardware.driver}) is too "
            "old for this PTX. Upgrade it, or give --halide-target a lower capability."
        )
    if "CUDA_ERROR_JIT_COMPILER_NOT_FOUND" in message:
        return (
            "That is error 221: libnvidia-ptxjitcompiler is missing, as in a container that was given only part of "
            "the driver. Run it with NVIDIA_DRIVER_CAPABILITIES=compute,utility, or install the driver again."
        )
    if re.search("CUDA_ERROR_INVALID_VALUE.*cuLaunchKernel", message):
        return (
            "The schedule asks for more than a launch allows: probably over "
            f"{hardware.limits['shared_memory_limit_kb']} KB of shared memory or over 1024 threads in a block, or "
            "over 65535 blocks along y or z."
        )
    if "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES" in message:
        return "A block's threads need more registers than an SM has. Use fewer threads in a block."
    if re.search("CUDA_ERROR_(ILLEGAL_ADDRESS|MISALIGNED_ADDRESS)", message):
        return (
            "A kernel went outside its buffers; a tail strategy, or no_asserts with too small an input, is the usual "
            "cause. That ruins a CUDA context, so the next candidate runs in a fresh process."
        )
    if "CUDA_ERROR_OUT_OF_MEMORY" in message:
        return (
            f"The GPU's {card.memory_bytes / 2**30:.3g} GiB ran out: the schedule stores large Funcs whole, the "
            "workload is too large, or another process holds the memory (see nvidia-smi)."
        )
    return ""
