"""Calls the product's layers on a generator file, with no pytest and no race."""

import shutil
import textwrap
from pathlib import Path

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.compile.candidate import FailedCandidate
from pytest_halide_tune.compile.recipe import MANUAL
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.search import plan
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.verify.cases import CaseFactory, WorkloadSpec
from pytest_halide_tune.verify.thorough_checks import verify_thoroughly

AWKWARD = Path(__file__).with_name("awkward_generators")


class Direct:
    def __init__(self, context, folder, root=None):
        self.context, self.folder, self._root = context, folder, root or folder

    def on(self, backend, target=None):
        """`backend` may be the option that selects it."""
        device = select(self.context.executor, Backend(backend.rpartition("=")[2]), target)
        return Direct(self.context.on(device), self.folder)

    def source(self, text, **given):
        (self.folder / "generator.py").write_text(textwrap.dedent(text))
        return self.file("generator.py", **given)

    def awkward(self, name, **given):
        shutil.copy(AWKWARD / f"{name}_generator.py", self.folder)
        return self.file(f"{name}_generator.py", **given)

    def file(self, path, name=None, params=None, **spec):
        """Gives the prepared variant."""
        tree, builder = SourceTree(self._root), self.context.builder
        builder.forget()
        variant = Variant(path, builder.pipelines.describe(tree, path).find(name).name, params or {})
        return CaseFactory.of(self.context, tree, variant, self.folder, 0).prepared(WorkloadSpec(**spec))


def fault(prepared, autoscheduler=None):
    """Why manual, or an autoscheduler's schedule, would not be gated. Empty if it would."""
    recipe = plan.recipes(SearchSettings((autoscheduler,)), prepared.context.device)[0] if autoscheduler else MANUAL
    if isinstance(result := prepared.attempt(recipe), FailedCandidate):
        return explain(result.failure)
    manual = prepared.builder.build(MANUAL) if autoscheduler else None
    standard = manual.candidate.code if hasattr(manual, "candidate") else None
    failure = verify_thoroughly(prepared, result.candidate.code, result.verification, standard)
    return explain(failure) if failure else ""
