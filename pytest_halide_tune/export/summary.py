"""What an export has to say."""

import os
from collections import defaultdict
from collections.abc import Iterator

from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.units import counted, duration
from pytest_halide_tune.devices.device import EMULATED
from pytest_halide_tune.export.exporting import Export
from pytest_halide_tune.export.manifest import Entry
from pytest_halide_tune.export.schedule_files import NO_PYTHON
from pytest_halide_tune.gate.statistics import Ratio, interval
from pytest_halide_tune.gate.verdict import DEFAULT_THRESHOLD

_LANGUAGES = {"h": "C++ header", "py": "Python file"}
_MOST_NAMES = 3
_COLUMNS = ["variant", "function", "target", "tuned at", "schedule", "time", "tuned's speedup", "schedule files"]


def describe(export: Export) -> list[str]:
    generators = export.manifest["generators"].values()
    variants = [(generator["function"], variant) for generator in generators for variant in generator["variants"]]
    count, notes = counted(len(variants), "variant"), [*_notes(variants), *export.notes]
    if export.was_up_to_date:
        return [f"{export.folder} is up to date, with {count}.", *notes]
    targets = [target for _, variant in variants for target in variant["targets"]]
    kinds = list(dict.fromkeys(target["device"]["target"] for target in targets))
    table = [_COLUMNS, *(row for function, variant in variants for row in _rows(function, variant, kinds))]
    legend = [f"target {number}: {kind}" for number, kind in enumerate(kinds, 1)]
    if len(kinds) == 1:
        table, legend = [[*row[:2], *row[3:]] for row in table], []
    if any(target["device"]["name"].startswith(EMULATED) for target in targets):
        legend.append("Times on an emulated card are modelled, and are not a GPU's.")
    workloads = [workload for target in targets for workload in target["workloads"]]
    if any(workload["role"] == "manual" and _speedup(workload) for workload in workloads):
        legend.append(f"Manual ships unless a fresh race shows tuned to be over {DEFAULT_THRESHOLD:g}% faster.")
    others = sum(len(target["verified_at"]) for target in targets)
    closing = [f"Exported {count} to {export.folder}. Each was verified and timed in the merged library."]
    if others:
        closing.append(f"It was also right at {counted(others, 'other shape')}.")
    if any(variant["drop_in"] for _, variant in variants):
        path = os.path.relpath(export.folder / "drop_in.cmake")
        closing.append(f'A CMakeLists.txt in this folder switches to it with one line:  include("{path}")')
    return [*as_text(table), *legend, "", *_calls_served(variants), *notes, *closing]


def _name(variant: Entry) -> str:
    return str(variant["variant"]).rpartition("::")[2]


def _speedup(workload: Entry) -> Ratio | None:
    """None if there was no tuned code but manual's own."""
    ratio = workload["speedup"] and Ratio(**workload["speedup"])
    return None if ratio == Ratio(1, 1, 1) else ratio


def _rows(function: str, variant: Entry, kinds: list[str]) -> Iterator[list[str]]:
    head = [_name(variant), variant["drop_in"]["function"] if variant["drop_in"] else function]
    for target in variant["targets"]:
        number = str(kinds.index(target["device"]["target"]) + 1)
        for workload in target["workloads"]:
            regions = [argument["region"] for argument in reversed(workload["arguments"]) if argument.get("region")]
            size = "x".join(str(extent) for _, extent in reversed(regions[0])) if regions else ""
            speedup = interval(ratio) if (ratio := _speedup(workload)) else ""
            files = " ".join(workload["schedule_files"])
            yield [*head, number, size, workload["schedule"], duration(workload["seconds"]), speedup, files]
            head = ["", ""]


def _calls_served(variants: list[tuple[str, Entry]]) -> Iterator[str]:
    """Variants whose winners serve the same calls are listed together."""
    alike = defaultdict(list)
    for _, variant in variants:
        for target in variant["targets"]:
            served = [route["serves"] for route in target["routes"] if route["role"] == "tuned"]
            served = [calls for calls in served if not calls.startswith("exactly ")] or served
            if served:
                is_open = served[-1].endswith(" of any size")
                alike[() if is_open else tuple(served), target["fallback"]["role"]].append(_name(variant))
    for (listed, fallback), names in alike.items():
        more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
        start = f"The tuned code of {', '.join(dict.fromkeys(names[:_MOST_NAMES]))}{more} serves"
        yield f"{start} calls with:" if listed else f"{start} every size that it can take."
        yield from (f"  {calls}" for calls in listed)
        if fallback == "manual":
            yield "  Other calls, larger ones too, get manual. To cover another size, tune at that size as well."
        elif fallback == "general":
            yield "  Other calls get plain loops, which are slow."


def _notes(variants: list[tuple[str, Entry]]) -> list[str]:
    found = []
    for _, variant in variants:
        first, last = (variant["targets"][place] for place in (0, -1))
        preferred, other = first["device"]["backend"], last["device"]["backend"]
        slow, fast = first["workloads"][0], last["workloads"][0]
        if preferred != other and slow["workload"] == fast["workload"] and slow["seconds"] > fast["seconds"]:
            found.append(
                f"{_name(variant)}: the library prefers {preferred}, though {other} was faster here. "
                f"To leave it out, export with --device={other}."
            )
        for target in variant["targets"]:
            for workload in target["workloads"]:
                for suffix, why in workload["withheld"].items():
                    if why != NO_PYTHON:
                        found.append(f"{_name(variant)}: the {_LANGUAGES[suffix]} is withheld, since {why}")
            found += [f"{_name(variant)}: {note}" for note in target["notes"]]
    return list(dict.fromkeys(found))
