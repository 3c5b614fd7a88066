"""A candidate built once more, to report its Funcs. It is never verified, gated or shipped."""

from dataclasses import dataclass, replace

import msgspec

from pytest_halide_tune.build.recipe import Recipe
from pytest_halide_tune.common.failure import Failure, TuneError
from pytest_halide_tune.pipeline.outline import VERSION, Outline, outline_of
from pytest_halide_tune.store.objects import Code, Objects
from pytest_halide_tune.verify.subject import Subject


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


def build_profiled(subject: Subject, recipe: Recipe, candidate: Code) -> ProfiledBuild:
    """`candidate` is what the recipe gives when it is not profiled."""
    builder, target = subject.context.builder, subject.context.device.target
    halide = builder.pipelines.halide(subject.tree, subject.variant)
    build = builder.build(subject.tree, subject.variant, recipe, target, subject.estimates, patient=True, profiled=True)
    if isinstance(build, Failure):
        raise TuneError(f"it does not build with Halide's profiler: {build}")
    if isinstance(model := build.model or builder.pipelines.model(subject.tree, subject.request(recipe)), Failure):
        raise TuneError(f"it can't be read: {model}")
    arguments = subject.context.inspector.signature(candidate).arguments
    outline = replace(
        outline_of(model),
        arguments=tuple(one.name for one in arguments),
        target=subject.tree.target_for(subject.variant, target),
        halide=(halide.version, halide.digest),
    )
    return ProfiledBuild(build.candidate.code, outline)
