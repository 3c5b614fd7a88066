"""What each CUDA kernel of a candidate takes of an SM."""

import math
from dataclasses import dataclass

from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.compile.ptx import Resources
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.ir.kernel_names import stage_of_kernel
from pytest_halide_tune.ir.model import plain_name
from pytest_halide_tune.search.space.machine import WARP, Machine
from pytest_halide_tune.verify.gpu_limits import resources_of
from pytest_halide_tune.verify.prepared_variant import PreparedVariant


@dataclass(frozen=True)
class KernelUse:
    # The stage that it computes.
    name: str
    blocks: int
    threads: int
    # For one thread.
    registers: int
    spill_bytes: int
    shared_bytes: int
    # The share of an SM's warps that its blocks can fill.
    occupancy: float


def kernels_of(prepared: PreparedVariant, candidate: Candidate) -> tuple[KernelUse, ...]:
    """Those that the workload launches. Empty without CUDA or ptxas."""
    context, workload = prepared.context, prepared.raced.workload
    if context.device.backend is not Backend.CUDA:
        return ()
    if (used := context.store.cache.get(Resources, key := [candidate.code, workload.shape])) is None:
        if not isinstance(found := resources_of(context, candidate.code, workload), Resources):
            return ()
        context.store.cache.put(key, used := found)
    card, model, kernels = Machine.of(context.device.target, context.device).card, prepared.builder.any_model, []
    for kernel, own in used.by_kernel.items():
        func, stage = stage_of_kernel(kernel, (func.name for func in model.funcs) if model else ())
        threads, shared = own.threads or 0, own.shared_bytes or 0
        if threads:
            resident = card.resident_warps(threads, shared, 8 * math.ceil(own.registers / 8))
            warps = min(resident, math.ceil((own.blocks or 0) / card.sms) * math.ceil(threads / WARP))
            name = plain_name(func) + f".update({stage - 1})" * bool(stage)
            figures = (own.blocks or 0, threads, own.registers, own.spill_bytes, shared)
            kernels.append(KernelUse(name, *figures, warps / card.warps_per_sm))
    return tuple(kernels)
