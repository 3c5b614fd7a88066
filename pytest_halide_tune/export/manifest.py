"""The entries of manifest.json. docs/export.md lists their keys."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import msgspec

from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.export.dispatch import Dispatcher, Member, Routing
from pytest_halide_tune.export.export_plan import ExportPlan, Winner
from pytest_halide_tune.ir.signature import ArgumentKind

Entry = dict[str, Any]


def of_generator(dispatcher: Dispatcher, variants: Sequence[Entry]) -> Entry:
    defaults = dispatcher.members[0].configuration.defaults
    return {
        "function": dispatcher.function,
        "parameters": [
            {"name": parameter.name, "kind": parameter.kind, "default": defaults.get(parameter.name)}
            for parameter in dispatcher.parameters
        ],
        "arguments": [{"name": slot.name, "type": slot.type} for slot in dispatcher.slots],
        "variants": list(variants),
    }


def of_variant(dispatcher: Dispatcher, member: Member, targets: Sequence[Entry], *, reads_outputs: bool) -> Entry:
    """It repeats the first workload of the first target, where programs that know of only one look for it."""
    function = member.configuration.function if member.routings_for_its_library else None
    return {
        "variant": member.name,
        "params": {parameter.name: parameter.value_in(member) for parameter in dispatcher.parameters},
        "drop_in": function and {"function": function.name, "header": f"{dispatcher.generator}.h"},
        "reads_outputs": reads_outputs,
        **targets[0]["workloads"][0],
        "targets": list(targets),
    }


def of_target(export_plan: ExportPlan, routing: Routing, workloads: Sequence[Entry], swept: Sequence[str]) -> Entry:
    schedules = [_of_schedule(shipped.role, shipped.candidate) for shipped in routing.schedules]
    return {
        "device": asdict(export_plan.context.device_kind),
        "workloads": list(workloads),
        "routes": [{"serves": route.serves, **schedules[route.schedule]} for route in routing.routes],
        "fallback": schedules[0],
        "verified_at": list(swept),
        "notes": export_plan.notes,
    }


def of_workload(winner: Winner, seconds: float, files: Sequence[str], withheld: dict[str, str]) -> Entry:
    return {
        "workload": winner.export_input.workload,
        **_of_schedule(winner.role, winner.candidate),
        "recipe": msgspec.to_builtins(winner.candidate.recipe),
        "origin": winner.export_input.origin,
        "speedup": winner.speedup and asdict(winner.speedup),
        "seconds": seconds,
        "schedule_files": list(files),
        "withheld": withheld,
        "arguments": [
            {"name": argument.name, "kind": argument.kind.name.lower(), "type": argument.type}
            | ({} if argument.kind is ArgumentKind.SCALAR else {"region": argument.region})
            for argument in winner.export_input.shape.arguments
        ],
    }


def _of_schedule(role: str, candidate: Candidate) -> Entry:
    name = "breadth-first" if role == "general" else str(candidate.recipe)
    return {"role": role, "schedule": name, "object": candidate.code.pipeline}
