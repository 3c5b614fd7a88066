"""Between recipes and trees, for one variant."""

from dataclasses import replace

from msgspec import structs

from pytest_halide_tune.common.failure import Failure
from pytest_halide_tune.compile.builder import Build
from pytest_halide_tune.compile.recipe import MANUAL, Recipe
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.schedule import directives
from pytest_halide_tune.schedule.lifting import lift
from pytest_halide_tune.schedule.rendering import render
from pytest_halide_tune.schedule.tree import Tree
from pytest_halide_tune.search.space import shared_memory
from pytest_halide_tune.search.space.machine import Machine
from pytest_halide_tune.verify.prepared_variant import PreparedVariant
from pytest_halide_tune.workload import specializations


class Editor:
    def __init__(self, prepared: PreparedVariant) -> None:
        device = prepared.context.device
        self.machine = Machine.of(prepared.tree.target_for(prepared.variant, device.target), device)
        self.builder, self._prepared = prepared.builder, prepared
        # A generator may set its estimates only under an autoscheduler, so the workload's are given.
        self._estimates = (not prepared.is_earlier and prepared.raced.workload.shape.estimates) or prepared.estimates

    def tree_of(self, recipe: Recipe, known: Build | Failure | None = None) -> Tree | None:
        """None if it does not build, or can't be lifted."""
        if isinstance(build := known or self.builder.build(recipe), Failure):
            return None
        if not recipe.is_manual:
            return build.tree
        if (own := self.as_generated(recipe)) is None or not recipe.edited:
            return own
        return build.tree and _with_extents(build.tree, own)

    def as_generated(self, recipe: Recipe) -> Tree | None:
        """The pipeline that the recipe is given, with whatever schedule the generator put on it."""
        model = self.builder.model(recipe, self._estimates)
        return lift(model) if isinstance(model, Model) else None

    def unspecialized(self) -> Tree | None:
        """Manual, with the branches that the workload takes as the only ones. None if that frees no Func for edits."""
        if not isinstance(
            model := self.builder.model(MANUAL, self._estimates), Model
        ) or not specializations.conditions(model):
            return None
        tree = lift(specializations.as_reached(model, self._prepared.raced.workload.shape))
        return tree if any(node.is_kept and not tree[node.name].is_kept for node in lift(model).nodes) else None

    def recipe(self, start: Recipe, tree: Tree) -> Recipe:
        bare = start.bare
        model = self.builder.model(bare)
        assert isinstance(model, Model)
        schedule = render(shared_memory.padded(tree) if self.machine.gpu else tree)
        return structs.replace(bare, edited=directives.to_lines(schedule, model), by_rules=start.by_rules)


def _with_extents(tree: Tree, source: Tree) -> Tree:
    """A manual build is told no estimates."""
    return tree.with_nodes(
        replace(
            node,
            args=known.args,
            nests=tuple(replace(a, work=b.work) for a, b in zip(node.nests, known.nests, strict=True)),
        )
        for node in tree.nodes
        if (known := source.by_name.get(node.name))
    )
