"""Puts an export's kernels in the place of those that Inductor's Halide backend would autoschedule.

Inductor has no public hook for that, so this uses private names, which `_code_cache` checks.
"""

import ctypes
import hashlib
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

# Is given what generate_halide_async is. Returns what that does, or None for a kernel that it does not know.
Provider = Callable[[Any, str, Any], Any]
_METHODS = {
    "generate_halide_async": {"meta", "source_code", "submit_fn"},
    "_codegen_glue": {"meta", "headerfile"},
    "load_pybinding_async": {"argtypes", "main_code", "device_type", "submit_fn", "extra_flags"},
}
_FIELDS = {
    "HalideMeta": ("argtypes", "cuda_device"),
    "HalideInputSpec": ("alias_of", "bindings_type", "is_buffer", "offset"),
}


def use_export(loader: ModuleType) -> list[str]:
    generators, used = loader._manifest()["generators"], list[str]()

    def provide(meta: Any, source: str, submit_fn: Any) -> Any:
        if not (name := next((name for name in generators if name.endswith(f"_{digest(meta, source)}")), None)):
            return None
        backend = "cpu" if meta.cuda_device is None else "cuda"
        targets = [target["device"]["target"] for target in generators[name]["variants"][0]["targets"]]
        can_run = any(loader._library().halide_tuned_can_run(target.encode()) for target in targets)
        if not can_run or (backend == "cuda" and _may_reach_the_fallback(meta)):
            return None
        used.append(name)
        return bind(meta, source, submit_fn, loader._HERE, generators[name]["function"])

    providers().insert(0, provide)
    return used


def digest(meta: Any, source: str) -> str:
    """The end of a kernel's name."""
    kernel = source.partition('\nif __name__ == "__main__":')[0].strip()
    return hashlib.sha256(f"{'cpu' if meta.cuda_device is None else 'cuda'} {kernel}".encode()).hexdigest()[:12]


def is_dynamic(meta: Any) -> bool:
    return not all(argument.is_buffer() for argument in meta.argtypes)


def _may_reach_the_fallback(meta: Any) -> bool:
    """That runs on the host. It gets other sizes, and outputs whose addresses are not multiples of 16."""
    offsets = (int(argument.offset.rstrip("L")) for argument in meta.argtypes if "out" in argument.name)
    return is_dynamic(meta) or any(offset % 16 for offset in offsets)


def providers() -> list[Provider]:
    """They are asked in order, and then Inductor is. Every export in the process shares the list."""
    code_cache = _code_cache()
    if not hasattr(code_cache, "halide_tuned_providers"):
        code_cache.halide_tuned_providers, usual = [], code_cache.generate_halide_async

        def generate_halide_async(meta: Any, source_code: str, submit_fn: Any = None) -> Any:
            offers = (provide(meta, source_code, submit_fn) for provide in code_cache.halide_tuned_providers)
            return next(filter(None, offers), None) or usual(meta, source_code, submit_fn)

        code_cache.generate_halide_async = staticmethod(generate_halide_async)
    return code_cache.halide_tuned_providers


def bind(meta: Any, source: str, submit_fn: Any, folder: Path, function: str) -> Any:
    """Inductor's own glue turns tensors into Halide's buffers, and halide_tuned_inductor.h takes them from there."""
    if is_cuda := meta.cuda_device is not None:
        ctypes.CDLL(str(folder / "lib" / "libhalide_tuned.so")).halide_tuned_use_primary_context(meta.cuda_device)
    types = [argument.bindings_type() for argument in meta.argtypes if argument.alias_of is None]
    return _code_cache().load_pybinding_async(
        [*types, *["uintptr_t"] * is_cuda],
        glue(meta, source, folder, function),
        device_type="cuda" if is_cuda else "cpu",
        submit_fn=submit_fn,
        extra_flags=("-ldl",),
    )


def glue(meta: Any, source: str, folder: Path, function: str) -> str:
    is_cuda, header = meta.cuda_device is not None, folder / "include" / "halide_tuned.h"
    buffers = [argument.name for argument in meta.argtypes if argument.is_buffer()]
    declared = [
        f"{'halide_buffer_t *' if argument.is_buffer() else 'long '}{argument.name}" for argument in meta.argtypes
    ]
    passed = [
        f"buffers + {buffers.index(argument.name)}" if argument.is_buffer() else argument.name
        for argument in meta.argtypes
    ]
    passed, stream = (["stream", *passed], "stream") if is_cuda else (passed, "nullptr")
    inputs = sum("out" not in name for name in buffers)
    lines = [
        f"#define HALIDE_TUNED_LIBRARY {json.dumps(str(folder / 'lib' / 'libhalide_tuned.so'), ensure_ascii=False)}",
        f"#define HALIDE_TUNED_CUDA {is_cuda:d}",
        f'#include "{header}"',
        f'#include "{header.with_name("HalideRuntimeCuda.h")}"' * is_cuda,
        Path(__file__).with_name("halide_tuned_inductor.h").read_text(),
        f"static int halide_kernel({', '.join(['void *stream'] * is_cuda + declared)}) {{",
        f"    halide_buffer_t buffers[] = {{{', '.join(f'*{name}' for name in buffers)}}};",
        f"    auto kernel = [&](halide_buffer_t *buffers) {{ return TUNED({function})({', '.join(passed)}); }};",
        f"    return halide_tuned::run(buffers, {inputs}, {'undef(' in source:d}, {stream}, kernel);",
        "}",
    ]
    return "\n".join([*lines, _code_cache()._codegen_glue(meta, header)])


def _code_cache() -> Any:
    from torch._inductor import codecache
    from torch._inductor.runtime import hints

    code_cache = getattr(codecache, "HalideCodeCache", None)
    lacking = [
        f"HalideCodeCache.{name}({', '.join(sorted(wanted))})"
        for name, wanted in _METHODS.items()
        if not (hasattr(code_cache, name) and wanted <= {*inspect.signature(getattr(code_cache, name)).parameters})
    ]
    lacking += [
        f"{owner}.{name}"
        for owner, names in _FIELDS.items()
        for name in names
        if not hasattr(getattr(hints, owner, None), name)
    ]
    if lacking:
        raise RuntimeError(
            f"PyTorch {torch.__version__} lacks {', '.join(lacking)}, so its kernels can't be replaced. "
            "PyTorch 2.13 is known to work"
        )
    return code_cache
