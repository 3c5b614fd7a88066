"""What the space needs to know of the target."""

from dataclasses import dataclass

from pytest_halide_tune.schedule.tree import Node


@dataclass(frozen=True)
class Machine:
    gpu: bool
    vector_bits: int
    cores: int

    @classmethod
    def of(cls, target: str, *, gpu: bool, cores: int) -> "Machine":
        return cls(gpu, 512 if "avx512" in target else 256 if "avx" in target else 128, cores)

    @property
    def registers(self) -> int:
        return 32 if self.vector_bits == 512 else 16

    def lanes(self, node: Node) -> int:
        return self.vector_bits // max(8, node.bits)
