"""A device, as the rest of the package sees it."""

from dataclasses import dataclass, field
from enum import Enum

from pytest_halide_tune.jobs.locks import CPU, Claim


class Backend(Enum):
    """In the order that `auto` tries them."""

    CUDA = "cuda"
    OPENCL = "opencl"
    CPU = "cpu"


class UnavailableError(Exception):
    """Says what is missing, and how to get it."""


@dataclass(frozen=True)
class Hardware:
    """What a backend finds out about the device that it would use."""

    name: str
    # Cores, SMs or compute units.
    parallelism: int
    features: tuple[str, ...] = ()
    driver: str = ""
    # Tells this device from others of its kind. CPU for one that runs on the host's cores.
    lock: str = CPU
    # Makes Halide's runtime choose this device.
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Device:
    backend: Backend
    hardware: Hardware
    target: str
    # The same target without the GPU, for the default reference.
    cpu_target: str
    # Why `auto` passed over each earlier backend.
    passed_over: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.hardware.name

    @property
    def is_gpu(self) -> bool:
        """Whether it takes GPU schedules, as PoCL does too."""
        return self.backend is not Backend.CPU

    @property
    def emulated(self) -> bool:
        return self.is_gpu and self.hardware.lock == CPU

    @property
    def running(self) -> Claim:
        return Claim(shared=(CPU, self.hardware.lock))

    @property
    def racing(self) -> Claim:
        return Claim(exclusive=(self.hardware.lock,))
