"""A device, as the rest of the package sees it."""

from dataclasses import dataclass, field
from enum import Enum

from pytest_halide_tune.executor.local.locks import CPU, LockRequest
from pytest_halide_tune.ir.signature import Signature

# Each takes hundreds of megabytes of the card's memory. One is for the search's worker.
_CONTEXTS = 4


# How the name of a card of scripts/emulated-cuda starts.
EMULATED = "Emulated "


class Backend(Enum):
    """In the order that `auto` tries them."""

    CUDA = "cuda"
    OPENCL = "opencl"
    CPU = "cpu"


class UnavailableError(Exception):
    """Says what is missing, and how to get it."""


@dataclass(frozen=True)
class CudaInfo:
    """What only a CUDA device has."""

    uuid: str
    bus_id: str
    # 86 for 8.6.
    capability: int
    l2_bytes: int
    memory_bytes: int
    # Its number for the driver, among those that its process can see.
    ordinal: int
    # Whether NVML loads.
    has_sensors: bool
    # In exclusive-process mode, a second process gets no context.
    is_exclusive: bool = False


@dataclass(frozen=True)
class Hardware:
    """One GPU, or the host's cores."""

    name: str
    # Cores, SMs or compute units.
    parallelism: int
    features: tuple[str, ...] = ()
    driver: str = ""
    # Tells this device from others of its kind. CPU for one that runs on the host's cores.
    lock: str = CPU
    # Makes Halide's runtime choose this device.
    environment: dict[str, str] = field(default_factory=dict)
    # Anderson2021's machine parameters, as far as the device tells them.
    limits: dict[str, int] = field(default_factory=dict)
    # Its number for --halide-devices.
    index: int = 0
    card: CudaInfo | None = None
    # On a cluster: the name of the actor that holds it, and of its node.
    actor: str = ""
    node: str = ""

    def is_like(self, other: "Hardware") -> bool:
        return all(
            getattr(self, name) == getattr(other, name) for name in ("name", "parallelism", "features", "limits")
        )

    @property
    def admits_a_worker(self) -> bool:
        """Whether a process may keep it open while others use it."""
        return self.lock == CPU or (self.card is not None and not self.card.is_exclusive)

    def running(self, turn: int) -> LockRequest:
        """Jobs take turns at a few places on a card. OpenCL does not tell whether it admits more than one process."""
        places = _CONTEXTS - 1 if self.card and not self.card.is_exclusive else 1
        return LockRequest((CPU, self.lock), () if self.lock == CPU else (f"{self.lock}.context{turn % places}",))

    @property
    def racing(self) -> LockRequest:
        return LockRequest(exclusive=(self.lock,))


@dataclass(frozen=True)
class TimerOptions:
    """How a sample is timed."""

    # By CUDA events, not by the wall clock.
    events: bool = False
    # With the L2 cache flushed before each call. It needs events.
    cold: bool = False

    @property
    def timer(self) -> str:
        return "events" if self.events else "wall"


@dataclass(frozen=True)
class Device:
    backend: Backend
    # All alike. Each runs one race at a time.
    pool: tuple[Hardware, ...]
    target: str
    # The same target without the GPU, for the default reference.
    cpu_target: str
    # For the header: why `auto` passed over each earlier backend, and the like.
    notes: tuple[str, ...] = ()
    # For the summary too, which a quiet run still prints: where it is less than was asked for.
    cautions: tuple[str, ...] = ()
    timer_options: TimerOptions = TimerOptions()
    # True when it only stands for a target, to build for.
    absent: bool = False
    # Empty if an option chose it.
    why_default: str = ""

    @property
    def hardware(self) -> Hardware:
        return self.pool[0]

    @property
    def name(self) -> str:
        return self.hardware.name

    @property
    def is_gpu(self) -> bool:
        """Whether it takes GPU schedules, as PoCL does too."""
        return self.backend is not Backend.CPU

    @property
    def emulated(self) -> bool:
        """Whether its times are not a GPU's. The emulated CUDA card says so in its name."""
        return self.is_gpu and not self.absent and (self.hardware.lock == CPU or self.name.startswith(EMULATED))

    @property
    def disclaimer(self) -> str:
        """For one that is emulated."""
        times = "its times are modelled, and are" if self.backend is Backend.CUDA else "its times are"
        return f"this device runs GPU schedules on the CPU; {times} not a GPU's"


def unsupported_type_advice(signature: Signature, device: Device) -> str:
    """Halide's own errors for these name the wrong type, or come from deep inside LLVM."""
    troublesome = {Backend.CUDA: {"bfloat16"}, Backend.OPENCL: {"bfloat16", "float16"}}.get(device.backend, set())
    if "cl_half" in device.target:
        troublesome.discard("float16")
    if found := [argument for argument in signature.arguments if argument.type in troublesome]:
        cure = "Keep the bits in a uint16, and convert them in the generator"
        if device.backend is Backend.CUDA:
            cure = "It can load and store one: convert with reinterpret() and a shift by 16 bits, not with cast()"
        return (
            f"\n{found[0].name} is {found[0].type}, which Halide can't compute with on {device.backend.value}. {cure}."
        )
    return ""
