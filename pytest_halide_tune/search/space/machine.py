"""What the space needs to know of the target."""

import math
from dataclasses import dataclass

from pytest_halide_tune.devices.device import Backend, Device
from pytest_halide_tune.schedule.tree import Node

WARP = 32
# In an SM of every card; and for a thread, unless a kernel sets its own limit.
REGISTERS = 64 << 10
HALIDES_REGISTER_LIMIT = 64
# Halide never asks for more for a block.
SHARED_BYTES = 48 << 10


@dataclass(frozen=True)
class GpuSpec:
    """The defaults are those of a middling card, so that OpenCL on a CPU gets a card's schedules."""

    is_cuda: bool = False
    sms: int = 64
    warps_per_sm: int = 48
    shared_bytes_per_sm: int = 96 << 10

    def resident_warps(self, threads: int, shared_bytes: int, registers: int = HALIDES_REGISTER_LIMIT) -> int:
        """How many an SM holds at once."""
        warps = math.ceil(threads / WARP)
        by_shared = self.shared_bytes_per_sm // max(shared_bytes, 1)
        return warps * min(self.warps_per_sm // warps, REGISTERS // (registers * WARP * warps), by_shared)


@dataclass(frozen=True)
class Machine:
    gpu: bool
    vector_bits: int
    cores: int
    card: GpuSpec = GpuSpec()

    @classmethod
    def of(cls, target: str, device: Device) -> "Machine":
        hardware, card = device.hardware, GpuSpec(device.backend is Backend.CUDA)
        if hardware.card:
            warps, kilobytes = hardware.limits["active_warp_limit"], hardware.limits["shared_memory_sm_limit_kb"]
            card = GpuSpec(True, hardware.parallelism, warps, kilobytes << 10)
        return cls(
            device.is_gpu, 512 if "avx512" in target else 256 if "avx" in target else 128, hardware.parallelism, card
        )

    @property
    def registers(self) -> int:
        return 32 if self.vector_bits == 512 else 16

    def lanes(self, node: Node) -> int:
        return self.vector_bits // max(8, node.bits)
