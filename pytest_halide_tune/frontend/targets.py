"""Joins the device's Halide target with the features that one generator or library asks for."""

import re
from collections.abc import Sequence

_INSTRUCTIONS = re.compile(r"sse|avx|fma|f16c|tune_|arm(v|_)|sve")
# These belong to the device, or only say how the code is packaged.
_NOT_THE_PIPELINES = re.compile(r"cuda|opencl|cl_|no_runtime|jit")
_DEVICE_DETAILS = re.compile(r"cuda_capability|cl_|x86apx|vector_bits")
_OTHER_DEVICES = ("cuda", "opencl", "metal", "vulkan", "d3d12compute", "webgpu", "hvx")
_UNCHECKED = ("no_asserts", "no_bounds_query")


def merged(device: str, wanted: str) -> str:
    """`wanted` is `host` with features, or a whole target, whose instruction sets then replace the device's."""
    own, (base, features) = device.split("-"), _parts(wanted)
    kept = [word for word in own if base == ["host"] or not _INSTRUCTIONS.match(word)]
    return "-".join(dict.fromkeys([*kept, *(word for word in features if not _NOT_THE_PIPELINES.match(word))]))


def first_that_runs(device: str, wanted: Sequence[str]) -> str:
    """As a library for several targets chooses."""
    return next((target for target in wanted if not why_unrunnable(device, target)), wanted[-1])


def why_unrunnable(device: str, wanted: str) -> str:
    """Why code for `wanted` can't be raced on the device. Empty if it can."""
    own, (base, features) = device.split("-"), _parts(wanted)
    if base not in (["host"], own[:3]):
        return f"it is built for {'-'.join(base)}. Configure a build for this machine, or run it on such a one"
    if lacking := [
        feature
        for feature in features
        if _INSTRUCTIONS.match(feature) and "tune_" not in feature and feature not in own
    ]:
        return f"it is built for {', '.join(lacking)}, which this CPU lacks. Run it on one that has that"
    asked = [feature for feature in features if feature in _OTHER_DEVICES]
    if asked and not set(asked) & set(own):
        cure = (
            f"Pass --halide-device={asked[0]}" if asked[0] in _OTHER_DEVICES[:2] else "Only CUDA and OpenCL can be run"
        )
        return f"it is built for {asked[0]}. {cure}"
    return ""


def generic_target(targets: Sequence[str]) -> str:
    """For a runtime that serves them all, and that runs on any processor of their architecture."""
    words = dict.fromkeys(word for target in targets for word in target.split("-"))
    return "-".join(word for word in words if not (_INSTRUCTIONS.match(word) or _DEVICE_DETAILS.match(word)))


def with_checks(target: str) -> str:
    return "-".join(word for word in target.split("-") if word not in _UNCHECKED)


def _parts(target: str) -> tuple[list[str], list[str]]:
    words = target.split("-")
    count = 1 if words[0] == "host" else 3
    return words[:count], words[count:]
