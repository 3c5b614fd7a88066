"""The table of a run with --halide-compile-only."""

from collections.abc import Sequence

from pytest_halide_tune.compile import ptx
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.report.summary import Entry


def cells(entries: Sequence[Entry]) -> list[list[str]]:
    lines = [["variant", "schedule", "kernels", "registers", "spilled bytes", "shared bytes"]]
    for entry in entries:
        if entry.compilation is None:
            lines.append([entry.name, "failed", "", "", "", ""])
        for index, built in enumerate(entry.compilation.built if entry.compilation else ()):
            used = built.resources
            figures = [used.kernels, used.registers, used.spill_bytes, used.shared_bytes] if used else [""] * 4
            texts = ("unknown" if figure is None else str(figure) for figure in figures)
            lines.append([entry.name * (index == 0), str(built.recipe), *texts])
    return lines if any(line[2] for line in lines[1:]) else [line[:2] for line in lines]


def on_assembly(backend: Backend) -> list[str]:
    if backend is not Backend.CUDA:
        return []
    if ptx.assembler() is None:
        return ["The PTX was not checked, since there is no ptxas (pip install nvidia-cuda-nvcc-cu12)."]
    return ["ptxas assembled each. A figure is the most that any one kernel uses, at Halide's limit on registers."]
