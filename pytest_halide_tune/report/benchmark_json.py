"""What a row carries in `extra_info["halide"]` of pytest-benchmark's JSON. docs/reference.md lists the keys."""

from dataclasses import asdict
from typing import Any

from pytest_halide_tune.explain.stages import Profile
from pytest_halide_tune.gate.decision import EARLIER_OF, Role, Row
from pytest_halide_tune.tune.outcome import Outcome

VERSION = 1


def extra_info(outcome: Outcome, row: Row) -> dict[str, Any]:
    judgement = outcome.judgements.get(row.role)
    costs, stages = outcome.costs.get(row.role), outcome.profiles.get(row.role, Profile()).stages
    device, launch = row.device_and_launch or (None, None)
    return {
        "version": VERSION,
        "path": outcome.variant.path,
        "generator": outcome.variant.generator,
        "params": outcome.params,
        "role": row.role.value,
        "schedule": row.candidate.recipe.scheduler,
        "autoscheduler_params": row.candidate.recipe.params,
        "weights": row.candidate.recipe.weights or None,
        "edited": bool(row.candidate.recipe.edited),
        "by_rules": row.candidate.recipe.by_rules,
        "knobs": row.candidate.recipe.knobs or None,
        "changes": [asdict(change) for change in row.candidate.changes] or None,
        "object": row.candidate.code.pipeline,
        "backend": outcome.device.backend,
        "device": outcome.device.name,
        "target": outcome.device.target,
        "device_index": outcome.hardware.index,
        "gpu": _gpu(outcome),
        "timer": outcome.conditions.timer,
        "cold": outcome.conditions.cold,
        "wall_seconds": [sample for timing in row.timings for sample in timing.wall] or None,
        "device_seconds": device,
        "launch_seconds": launch,
        "parallelism": outcome.conditions.parallelism,
        "workload": outcome.conditions.workload,
        "ran_on": row.placement.value,
        "transfers_included": outcome.conditions.transfers_included,
        "transfer_seconds": asdict(outcome.transfers) if outcome.transfers else None,
        "first_call_seconds": row.first_call,
        "samples_per_process": [len(samples) for samples in row.samples],
        "verdict": judgement.verdict.value if judgement else None,
        "same_outputs": judgement.same_outputs if judgement else None,
        "halide_version": None if row.role in EARLIER_OF.values() else outcome.halide,
        "earlier_from": judgement.origin.value if judgement and judgement.origin else None,
        "ratio": asdict(judgement.ratio) if judgement and judgement.ratio else None,
        "speedup": asdict(outcome.speedup) if outcome.speedup and row.role is Role.TUNED else None,
        "stages": [_only(stage, "name", "seconds", "earlier_seconds") for stage in stages] or None,
        "profile": [_only(stage, "name", "threads", "allocations", "peak_bytes", "holds") for stage in stages] or None,
        "costs": _only(costs, "peak_bytes", "code_bytes", "compile_seconds") if costs else None,
        "limit": _only(outcome.limit, "seconds", "bound_by", "bytes", "operations") if outcome.limit else None,
    }


def _only(value: object, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def _gpu(outcome: Outcome) -> dict[str, Any] | None:
    hardware = outcome.hardware
    if hardware.card is None or outcome.sensor_readings is None:
        return None
    return {
        "name": hardware.name,
        "uuid": hardware.card.uuid,
        "driver": hardware.driver,
        **asdict(outcome.sensor_readings),
    }
