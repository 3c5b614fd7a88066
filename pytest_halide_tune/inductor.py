"""Lets `torch.compile` run a model on Inductor's Halide backend without waiting for an autoscheduler."""

import importlib.metadata
import platform
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch._inductor.runtime.runtime_utils import cache_dir

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.candidate import Candidate
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.export import library
from pytest_halide_tune.export.dispatch import PREFIX, Member, Routing, Shipped, dispatchers
from pytest_halide_tune.export.machines import Machine
from pytest_halide_tune.export.standalone import halide_tuned_inductor as hook
from pytest_halide_tune.frontend import inductor
from pytest_halide_tune.frontend.interface import NO_SCHEDULE
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.search.editing import Editor
from pytest_halide_tune.search.rules import composing
from pytest_halide_tune.search.space.repair import with_safe_tails
from pytest_halide_tune.store.files import write_atomically
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.context import plain_context, plain_executor
from pytest_halide_tune.verify.prepared_variant import PreparedVariant, Verified


def use_rules(folder: str | Path | None = None) -> list[str]:
    """Each kernel that no export serves gets the rules' first schedule that is verified to be right.

    The kernels are written to `folder`, by default Inductor's cache, for `pytest --halide-tune FOLDER` to collect.
    The list that is returned gains the name of each.
    """
    used: list[str] = []

    def provide(meta: Any, source: str, submit_fn: Any) -> Any:
        if (kernel := inductor.parse(source)) is None:
            return None
        path = Path(folder or cache_dir(), kernel.name[-2:], f"{kernel.name}.halide", inductor.FILE_NAME).resolve()
        if not path.exists():
            write_atomically(path, source.encode())
        # The library is only good for this machine, this Halide and these rules.
        built = Path(cache_dir(), "halide-tune", digest.short(digest.of_values(source, platform.node(), _version())))
        if not built.exists() and not _build(path, kernel, built, is_dynamic=hook.is_dynamic(meta)):
            return None
        used.append(kernel.name)
        return hook.bind(meta, source, submit_fn, built, PREFIX + kernel.name)

    hook.providers().append(provide)
    return used


def _version() -> list[str]:
    return [importlib.metadata.version(name) for name in ("pytest-halide-tune", "halide")]


def _build(path: Path, kernel: inductor.Kernel, destination: Path, *, is_dynamic: bool) -> bool:
    """A library with that one schedule. False, with a warning, if there is none."""
    store, variant = Store(destination.parent / "store"), Variant(path.name, kernel.name)
    try:
        with plain_executor(store) as executor:
            device = select(executor, Backend(kernel.backend), None)
            context = plain_context(store, executor, SourceTree(path.parent), device)
            cases = CaseFactory.of(context, context.tree, variant, executor.scratch, seed=0)
            candidate = _first_schedule(cases.prepared(WorkloadSpec()), is_dynamic=is_dynamic)
            declared = context.inspector.declared(candidate.code)
            machine = Machine.for_code(context.device_kind, [declared.target])
            routing = Routing(machine, (Shipped(candidate, "tuned"),), ())
            configuration = cases.builder.generator.configuration({})
            member = Member(kernel.name, variant.path, configuration, declared.arguments, (routing,))
            (new := Path(tempfile.mkdtemp(dir=executor.scratch), "library")).mkdir()
            library.write(executor, store.objects, new, dispatchers([member]), candidate.code.runtime)
            with suppress(OSError):  # Another process may have built it meanwhile.
                new.rename(destination)
    except TuneError as error:
        warnings.warn(f"The rules can't schedule {kernel.name}, so Inductor will try to: {error}", stacklevel=1)
    return destination.exists()


def _first_schedule(prepared: PreparedVariant, *, is_dynamic: bool) -> Candidate:
    """With dynamic shapes every tail is guarded, since the library has no fallback."""
    editor, origin = Editor(prepared), Recipe(NO_SCHEDULE, by_rules=True)
    blank, failure = editor.as_generated(origin), "the rules can't read it"
    for tree in composing.starts(blank, editor.machine) if blank else ():
        for tried in [tree, *with_safe_tails(tree)][-1 if is_dynamic else 0 :]:
            if isinstance(result := prepared.attempt(editor.recipe(origin, tried)), Verified):
                return result.candidate
            failure = explain(result.failure)
    raise TuneError(failure)
