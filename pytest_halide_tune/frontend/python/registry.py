"""Imports a Python generator file and reads Halide's registry. Only for use in a child.

This module and `front_end` are the only users of the private names of Halide's Python bindings.
"""

import ast
import importlib.util
import inspect
import os
import runpy
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import halide as hl
from halide import _generator_helpers as private

from pytest_halide_tune.common import installed
from pytest_halide_tune.common.failure import FailureKind, JobError, TuneError
from pytest_halide_tune.frontend import inductor
from pytest_halide_tune.frontend.python import functions as python_functions
from pytest_halide_tune.frontend.python.functions import KINDS
from pytest_halide_tune.frontend.source_tree import SourceTree, is_installed
from pytest_halide_tune.frontend.variant import Generator, Parameter, ParameterKind, as_text, with_preset

_ARGUMENTS = hl.InputBuffer | hl.InputScalar | hl.OutputBuffer


@dataclass(frozen=True)
class Registered:
    generator: Generator
    # A plain function or a class. Never a preset's class: one that names an autoscheduler can't be made under another.
    maker: Any


class _Registry(dict[str, Any]):
    """Also notes which file's import registered each name, and on what line. A class can't say."""

    def __init__(self) -> None:
        self.origins: dict[str, tuple[str, int]] = {}

    def __setitem__(self, name: str, cls: Any) -> None:
        super().__setitem__(name, cls)
        frame = next(frame for frame in reversed(traceback.extract_stack()) if frame.name == "<module>")
        self.origins[name] = (frame.filename, frame.lineno or 1)


def load(tree: SourceTree, path: str) -> dict[str, Registered]:
    file = tree.locate(path)
    registry = private._python_generators = _Registry()
    hl.main = lambda *_: None  # Called unguarded, it would read our command line and exit.
    os.chdir(tree.root)
    _ignore_stale_bytecode()
    python_functions.watch_inputs()
    try:
        if kernel := inductor.kernel_at(file):
            return {kernel.name: _read_kernel(kernel, file, registry)}
        module = _import(file, tree)
        classes = [_read(cls, *registry.origins[name], file) for name, cls in registry.items()]
        functions = python_functions.in_module(module, file, has_classes=bool(classes))
        entries = [*(Registered(*function) for function in functions), *classes]
    except (Exception, SystemExit) as error:
        raise JobError(FailureKind.GENERATOR, explain(error)) from None
    return {entry.generator.name: entry for entry in entries}


def _read_kernel(kernel: inductor.Kernel, file: Path, registry: _Registry) -> Registered:
    names: dict[str, Any] = {"__name__": file.stem}
    if "halide_helpers." in kernel.generator_source:
        if (torch := installed.location("torch")) is None:
            raise TuneError("This kernel calls PyTorch's helpers for Halide, and PyTorch is not installed.")
        helpers = runpy.run_path(str(torch / "_inductor" / "runtime" / "halide_helpers.py"))
        names["halide_helpers"] = SimpleNamespace(**helpers)
    exec(compile(kernel.generator_source, file, "exec"), names)
    ((name, cls),) = registry.items()
    read = _read(cls, *registry.origins[name], file)
    shipped: dict[str, Any] = {
        "autoscheduler": kernel.autoscheduler,
        "autoscheduler_params": kernel.autoscheduler_params,
    }
    return replace(read, generator=replace(read.generator, name=kernel.name, **shipped))


def _import(file: Path, tree: SourceTree) -> ModuleType:
    top, parts = file.parent, [file.stem]
    while (top / "__init__.py").exists() and top.name.isidentifier():
        top, parts = top.parent, [top.name, *parts]
    # On a cluster's node the tree's paths lead only to the files that were sent.
    installed = [path for path in sys.path if is_installed(Path(path, "module"))]
    sys.path[:] = dict.fromkeys(map(str, [top, *(tree.import_paths or sys.path), *installed, file.parent]))
    name = ".".join(parts)
    if len(parts) > 1:
        return importlib.import_module(name)
    # By location, since a file's name need not be an identifier, nor differ from a loaded module's.
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def _read(cls: Any, origin: str, line: int, file: Path) -> Registered:
    preset = cls.__dict__.get("_halide_alias_generator_params")
    base = cls if preset is None else cls.__mro__[1]
    generator = Generator(
        name=public_name(cls),
        parameters=dict(_parameters(base)),
        line=line,
        declared_here=origin == str(file),
        base=None if preset is None else public_name(base),
        arguments=tuple(name for name, member in private._unsorted_cls_dir(base) if isinstance(member, _ARGUMENTS)),
    )
    return Registered(with_preset(generator, preset or {}), base)


def public_name(cls: Any) -> str:
    """An unnamed generator is registered as module.Class, which depends on how its file was imported."""
    return str(cls._halide_registered_name).rpartition(".")[2]


def _parameters(cls: Any) -> list[tuple[str, Parameter]]:
    found = []
    for name, member in private._unsorted_cls_dir(cls):
        if isinstance(member, hl.GeneratorParam):
            kind = KINDS.get(type(member._value), ParameterKind.TEXT)
            found.append((name, Parameter(kind, member._value if kind in KINDS.values() else as_text(member._value))))
        elif isinstance(member, _ARGUMENTS):
            types, dimensions = member._get_types_and_dimensions()
            if not types:
                found.append((f"{name}.type", Parameter(ParameterKind.TEXT, None)))
            if dimensions < 0:
                found.append((f"{name}.dim", Parameter(ParameterKind.INT, None)))
    return found


def explain(error: BaseException) -> str:
    """The error, then the frames of the user's own code that led to it."""
    headline = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, hl.HalideError | TuneError):
        headline = str(error).strip().removeprefix("Error: ")
    return "\n".join([headline, *(line.rstrip() for line in traceback.format_list(_user_frames(error)))])


def _user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    not_the_users = (f"{Path(__file__).parents[2]}/", f"{hl.install_dir()}/", "<frozen", importlib.__file__)
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(not_the_users)]


def insists_on_an_autoscheduler(error: BaseException) -> bool:
    """Whether the generator refused on purpose, as against a manual schedule with a mistake in it.

    That is `assert self.using_autoscheduler()`, or a branch on it that holds nothing but the refusal.
    """
    for frame in _user_frames(error)[-1:]:
        with suppress(OSError, SyntaxError):
            for node in ast.walk(ast.parse(Path(frame.filename).read_bytes())):
                if isinstance(node, ast.Assert | ast.If) and "using_autoscheduler" in ast.unparse(node.test):
                    branches = [[node]] if isinstance(node, ast.Assert) else [node.body, node.orelse]
                    if any(_is_lone_refusal(branch, frame.lineno) for branch in branches):
                        return True
    return False


def _is_lone_refusal(branch: list[Any], line: int | None) -> bool:
    if len(branch) != 1 or not isinstance(branch[0], ast.Assert | ast.Raise):
        return False
    return line in range(branch[0].lineno, (branch[0].end_lineno or 0) + 1)


def locate(cls: Any) -> tuple[Path, str]:
    """The file and name of a class or a function that the caller has already imported."""
    if isinstance(function := inspect.unwrap(cls), FunctionType):
        if function.__qualname__ != function.__name__ or not function.__name__.isidentifier():
            raise TuneError(f"generator= takes a function at the top level of its file, not {function.__qualname__}.")
        return Path(function.__code__.co_filename), function.__name__
    if not (isinstance(cls, type) and hasattr(cls, "_halide_registered_name")):
        raise TuneError(f"generator= takes a class decorated with @hl.generator, or a function, not {cls!r}.")
    # The decorator returns a subclass that reports `abc` as its module.
    users = next(base for base in cls.__mro__ if "_halide_registered_name" not in base.__dict__)
    return Path(sys.modules[users.__module__].__file__ or ""), public_name(cls)


def _ignore_stale_bytecode() -> None:
    """A .pyc goes by size and whole seconds, so Python can miss an edit."""
    get_code = SourceFileLoader.get_code
    is_installed(Path())  # Its first call imports a module, which would come back here.

    def from_source(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if is_installed(Path(loader.path)):
            return get_code(loader, fullname)
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    SourceFileLoader.get_code = from_source  # type: ignore[method-assign,assignment]
