"""What is said of a run as a whole, before it and after it."""

from collections.abc import Sequence

from pytest_halide_tune.common.units import counted
from pytest_halide_tune.devices.device import Backend, Device
from pytest_halide_tune.gate.verdict import Verdict
from pytest_halide_tune.plugin.options.settings import Settings
from pytest_halide_tune.report.summary import Entry


def header(settings: Settings, device: Device) -> list[str]:
    chosen = f" (the default, since {device.why_default})" if device.why_default else ""
    if settings.device_option == "auto" and not settings.target:
        chosen = " (auto: the first that works)"
    if settings.indices is not None:
        chosen = f" (devices {', '.join(str(hardware.index) for hardware in device.pool)})"
    unsuited = [name for name in settings.autoschedulers or () if name not in settings.search.autoschedulers]
    return [
        f"building for {device.backend.value}, with no device"
        if device.absent
        else f"device {device.backend.value}, {device.name}{chosen}",
        *device.notes,
        *device.cautions,
        *[device.disclaimer] * device.emulated,
        *(f"{name} is left out, since it can't schedule for this device" for name in unsuited),
        f"target {device.target}",
        *([f"weights {settings.search.weights}"] if settings.search.weights else []),
        f"store {settings.store}",
    ]


def shortcomings(entries: Sequence[Entry], settings: Settings, device: Device, mistakes: list[str]) -> list[str]:
    """What --halide-strict fails the run for, beyond any one test."""
    found = list(mistakes)
    if not any(entry.outcome for entry in entries):
        found.append("Nothing was gated: no variant was raced.")
    if settings.device_option == "auto" and device.backend is Backend.CPU and not settings.target:
        found.append("--halide-device=auto found no GPU, and fell back to the CPU.")
    return found


def closing(entries: Sequence[Entry], settings: Settings, device: Device, mistakes: list[str]) -> list[str]:
    outcomes = [entry.outcome for entry in entries if entry.outcome]
    lines = [
        f"{text} --halide-strict fails this." if settings.gate.strict else text
        for text in shortcomings(entries, settings, device, mistakes)
    ]
    if recorded := sum(bool(outcome.recorded) for outcome in outcomes):
        lines.append(f"Recorded the baseline of {counted(recorded, 'variant')} in {settings.store}.")
    verdicts = [judgement.verdict for outcome in outcomes for judgement in outcome.judgements.values()]
    if verdicts and all(verdict in (Verdict.NEW, Verdict.INCOMPARABLE) for verdict in verdicts):
        lines.append("There was nothing to compare with, so this run could not have caught a regression.")
    return lines + [f"{text[0].upper()}{text[1:]}." for text in device.cautions]
