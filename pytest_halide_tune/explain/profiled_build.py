"""A candidate built once more, to report its Funcs. It is never verified, gated or shipped."""

from dataclasses import dataclass, replace

import msgspec

from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.compile.recipe import Recipe
from pytest_halide_tune.compile.variant_builder import VariantBuilder
from pytest_halide_tune.explain.outline import VERSION, Outline, outline_of
from pytest_halide_tune.ir.signature import Signature
from pytest_halide_tune.store.objects import Code, Objects


@dataclass(frozen=True)
class ProfiledBuild:
    code: Code
    outline: Outline

    def keep(self, objects: Objects) -> str:
        """Gives the outline's name there. The code is there already."""
        return objects.add(msgspec.json.encode(self.outline))

    @classmethod
    def kept(cls, objects: Objects, code: Code | None, outline: str) -> "ProfiledBuild | None":
        if code is None or not objects.intact(code.pipeline, code.runtime, outline):
            return None
        content = msgspec.json.decode(objects.read(outline))
        return cls(code, msgspec.convert(content, Outline)) if content.get("version") == VERSION else None


def build_profiled(builder: VariantBuilder, recipe: Recipe, signature: Signature) -> ProfiledBuild:
    build = builder.build(recipe, patient=True, profiled="funcs")
    if isinstance(build, Failure):
        raise TuneError(f"it does not build with Halide's profiler: {build}")
    if isinstance(model := build.model or builder.model(recipe), Failure):
        raise TuneError(f"it can't be read: {model}")
    outline = replace(
        outline_of(model),
        arguments=tuple(argument.name for argument in signature.arguments),
        target=builder.tree.target_for(builder.variant, builder.target),
        halide=(builder.halide.version, builder.halide.digest),
    )
    return ProfiledBuild(build.candidate.code, outline)
