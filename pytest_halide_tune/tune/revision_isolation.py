"""Sees to it that a git revision's generator reads that revision's files, and none of today's."""

import importlib.metadata
import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend.git.revisions import Checkout
from pytest_halide_tune.frontend.interface import BuildRequest, Trace
from pytest_halide_tune.frontend.source_tree import SourceTree, is_installed
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.context import RunContext

# A helper that is put right can import another that is not.
_ROUNDS = 5


def isolate(context: RunContext, export: Checkout, variant: Variant, autoschedulers: tuple[str, ...]) -> SourceTree:
    """The export's tree, importing its own copy of each helper package. Raises `TuneError` if that is not enough."""
    tree = export.tree
    for _ in range(_ROUNDS):
        trace = _trace(context, tree, variant, autoschedulers)
        helpers = dict(_helpers_from_today(context, export, trace))
        if not (more := {folder for folder in helpers.values() if folder and folder not in tree.import_paths}):
            break
        tree = replace(tree, import_paths=(*sorted(more), *tree.import_paths))
    for file in filter(is_installed, helpers):
        raise TuneError(
            f"the generator still imports {file}, which was installed from this repository and can't be taken from "
            "the revision. Its sources are not there, or it has compiled parts"
        )
    for file in map(Path, trace.files):
        # A Python generator's data may be kept out of git. What is linked into a C++ one is code.
        if _differs_today(context, export, file) and not (
            tree.file_of(variant).endswith(".py") and context.revisions.is_ignored(file)
        ):
            raise TuneError(
                f"the generator still reads today's {file.relative_to(export.top)}. Have it find that from its own "
                "file, the rootdir or pytest's pythonpath setting, not by an absolute path"
            )
    return tree


def require_submodules(
    context: RunContext, export: Checkout, variant: Variant, autoschedulers: tuple[str, ...]
) -> None:
    """Without one that today's generator uses, the earlier one might quietly build something else."""
    files = [context.tree.locate(variant.path)]
    files += map(Path, _trace(context, context.tree, variant, autoschedulers).files) if export.lacking else []
    for submodule in export.lacking:
        if any(file.is_relative_to(submodule) for file in files):
            name = submodule.relative_to(export.top)
            raise TuneError(f"the submodule {name} lacks its commit of that time. Fetch its history")


def _trace(context: RunContext, tree: SourceTree, variant: Variant, autoschedulers: tuple[str, ...]) -> Trace:
    requests = [BuildRequest(variant, context.device.target, name) for name in (None, *autoschedulers[:1])]
    traces = context.executor.map(lambda request: context.builder.pipelines.trace(tree, request), requests)
    return Trace(
        [file for trace in traces for file in trace.files], {k: v for trace in traces for k, v in trace.modules.items()}
    )


def _is_todays(store: Store, export: Checkout, file: Path) -> bool:
    ours = file.resolve().is_relative_to(store.folder)
    return file.is_relative_to(export.top) and not is_installed(file) and not ours


def _differs_today(context: RunContext, export: Checkout, file: Path) -> bool:
    return _is_todays(context.store, export, file) and digest.of_file(file) != digest.of_file(export.twin(file))


def _helpers_from_today(context: RunContext, export: Checkout, trace: Trace) -> Iterator[tuple[Path, Path | None]]:
    """Each module's file, with the folder of the export that it should have been imported from."""
    tracked = cache(context.revisions.tracked)
    for name, text in trace.modules.items():
        file, depth = Path(text), name.count(".") + (Path(text).stem == "__init__")
        if depth >= len(file.parents):
            continue
        folder, top_name = file.parents[depth], name.partition(".")[0]
        if _is_todays(context.store, export, file):  # By an editable install's own finder, say.
            yield file, export.twin(folder)
        elif is_installed(file):
            ending = file.relative_to(folder).parts
            copies = (path for path in tracked() if path.parts[-len(ending) :] == ending and path.is_file())
            is_copied = any(path.stat().st_size and digest.of_file(path) == digest.of_file(file) for path in copies)
            if is_copied or top_name in _installed_from(folder, export.top.resolve()):
                yield file, _folder_with(top_name, export.twin_top)


@cache
def _installed_from(site: Path, repository: Path) -> set[str]:
    """The top-level modules of what pip installed from a folder or a wheel in the repository."""
    names: set[str] = set()
    for distribution in importlib.metadata.distributions(path=[str(site)]):
        url = urlsplit(json.loads(distribution.read_text("direct_url.json") or "{}").get("url", ""))
        if url.scheme == "file" and Path(unquote(url.path)).resolve().is_relative_to(repository):
            names |= {file.parts[0].partition(".")[0] for file in distribution.files or ()}
    return names - {"pytest_halide_tune"}


@cache
def _folder_with(module: str, top: Path) -> Path | None:
    """The shallowest, which passes over a copy in build/lib. A package needs no __init__.py."""
    packages = (path for path in top.rglob(module) if path.is_dir() and any(path.rglob("*.py")))
    found = [*packages, *top.rglob(f"{module}.py")]
    is_plain = {path: path.is_file() or (path / "__init__.py").exists() for path in found}
    return min(found, key=lambda path: (not is_plain[path], len(path.parts), path)).parent if found else None
