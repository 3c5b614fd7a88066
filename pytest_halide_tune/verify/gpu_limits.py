"""What a CUDA candidate would ask of a card, found without one."""

import math
from dataclasses import replace
from typing import TypeVar

from pytest_halide_tune.common.failure import Failure, FailureKind
from pytest_halide_tune.compile import ptx
from pytest_halide_tune.compile.ptx import KernelResources, Resources
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.runtime.jobs import Launch, LaunchesJob
from pytest_halide_tune.schedule.tree import MOST_BLOCKS_IN_Y_OR_Z
from pytest_halide_tune.store.objects import Code
from pytest_halide_tune.verify.context import RunContext
from pytest_halide_tune.workload.workload import Workload

Used = TypeVar("Used", bound=KernelResources)
# Its host code only launches kernels, unless a stage was left on the CPU.
_DRY_RUN_SECONDS = 10
# For a block, on every card. Halide never asks for more shared memory.
MOST_THREADS = 1024
_REGISTERS = 64 << 10
MOST_SHARED_BYTES = 48 << 10
# For a thread: twice what its registers hold.
_HEAVY_SPILL_BYTES = 512


def resources_of(context: RunContext, code: Code, workload: Workload | None) -> Resources | Failure | None:
    """None without ptxas, or for another backend. The host code is run only if there is a workload."""
    if context.device.backend is not Backend.CUDA or (assembler := ptx.assembler()) is None:
        return None
    job = ptx.AssembleJob(assembler, context.store.objects, code.pipeline)
    if isinstance(used := context.executor.run(job, context.builder.limits), Failure):
        return used
    if workload and used.kernels:
        dry_run = LaunchesJob(context.runner.linker, Backend.CUDA, code, workload)
        asked = context.executor.run(dry_run, Limits(_DRY_RUN_SECONDS, context.runner.limits.memory_bytes))
        if isinstance(asked, list):
            return _as_launched(used, asked)
    return replace(used, shared_bytes=None)


def _as_launched(used: Resources, launches: list[Launch]) -> Resources:
    def most(own: Used, some: list[Launch]) -> Used:
        return replace(
            own,
            shared_bytes=(own.shared_bytes or 0) + max((launch.shared_bytes for launch in some), default=0),
            threads=max((launch.threads for launch in some), default=0),
            blocks=max((math.prod(launch.blocks) for launch in some), default=0),
            blocks_in_y_or_z=max((count for launch in some for count in launch.blocks[1:]), default=0),
        )

    by_kernel = {
        name: most(own, some)
        for name, own in used.by_kernel.items()
        if (some := [launch for launch in launches if launch.kernel == name])
    }
    return replace(most(used, launches), by_kernel=by_kernel)


def exceeded_limit(used: Resources | Failure | None) -> Failure | None:
    """Why it is not worth a card's time."""
    if not isinstance(used, Resources):
        return used
    if (used.threads or 0) > MOST_THREADS:
        reason = f"a block has {used.threads} threads, and a card takes {MOST_THREADS}"
    elif (used.shared_bytes or 0) > MOST_SHARED_BYTES:
        reason = f"a block asks for {used.shared_bytes} bytes of shared memory, and a card gives {MOST_SHARED_BYTES}"
    elif (used.blocks_in_y_or_z or 0) > MOST_BLOCKS_IN_Y_OR_Z:
        reason = f"a kernel has {used.blocks_in_y_or_z} blocks along y or z, and a card takes {MOST_BLOCKS_IN_Y_OR_Z}"
    elif greedy := next(
        (own for own in used.by_kernel.values() if own.registers * (own.threads or 0) > _REGISTERS), None
    ):
        reason = f"a block has {greedy.threads} threads of {greedy.registers} registers, and a card has {_REGISTERS}"
    elif used.spill_bytes > _HEAVY_SPILL_BYTES:
        reason = f"a kernel spills {used.spill_bytes} bytes of registers"
    else:
        return None
    return Failure(FailureKind.COMPILE, f"not run, since {reason}")
