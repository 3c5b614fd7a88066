"""Connects pytest's items with the variants that they stand for."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from pytest_halide_tune.common.failure import TuneError, error_context
from pytest_halide_tune.compile.builder import Builder
from pytest_halide_tune.compile.recipe import Recipe, autoscheduler_named
from pytest_halide_tune.frontend import detection, inductor, parameter_sets
from pytest_halide_tune.frontend.cmake.library import Library, is_a_build
from pytest_halide_tune.frontend.cpp.compiler import SUFFIXES
from pytest_halide_tune.frontend.interface import Catalog
from pytest_halide_tune.frontend.source_tree import Extras, SourceTree
from pytest_halide_tune.frontend.variant import Generator, Value, Variant
from pytest_halide_tune.plugin.collection import cmake_builds, marker, misspellings
from pytest_halide_tune.plugin.collection.generator_files import GeneratorFile
from pytest_halide_tune.plugin.collection.marker import FIXTURE, Marked, ParameterSet
from pytest_halide_tune.plugin.options import knobs, per_generator
from pytest_halide_tune.plugin.options.per_generator import Line
from pytest_halide_tune.plugin.options.rootdir import rootdir
from pytest_halide_tune.plugin.options.settings import Settings

_MOST_NAMED = 5


@dataclass(frozen=True)
class ItemVariant:
    variant: Variant
    generator: Generator
    catalog: Catalog
    # Names the test among those of one variant. Empty for an item with no test.
    test: str
    ad_hoc: bool
    keywords: dict[str, Any]

    @property
    def params(self) -> dict[str, Value]:
        return self.generator.preset | self.variant.params

    @property
    def preset_recipes(self) -> tuple[Recipe, ...]:
        """Its own, if it is a preset that names an autoscheduler, and those of presets that do nothing else."""
        recipes = []
        for generator in sorted(self.catalog.generators, key=lambda generator: generator is not self.generator):
            if generator.autoscheduler and (
                generator is self.generator or (generator.only_names_a_recipe and generator.base == self.generator.name)
            ):
                autoscheduler = autoscheduler_named(generator.autoscheduler)
                recipes.append(Recipe(autoscheduler.name, autoscheduler.check(generator.autoscheduler_params)))
        return tuple(recipes)


class Variants:
    def __init__(self, root: Path, builder: Builder, settings: Settings, libraries: tuple[Library, ...]) -> None:
        self._root = root
        self._builder = builder
        self._args = settings.args
        self._lines, self._libraries = settings.per_generator, libraries
        self._configured = self._lines.names
        self._extras: dict[Extras, None] = {}
        self._passed_over: dict[Path, None] = {}
        # For each of Inductor's caches: the file that stands for each kernel.
        self._kernels: dict[Path, dict[str, Path]] = {}
        self._knobs, self._configured_knobs = settings.knobs, settings.configured_knobs
        self._configured["halide_knobs"] = [name.partition(".")[0] for name in self._configured_knobs if "." in name]
        self._empty_files: list[str] = []
        self._cxx, self._halide_root = settings.cxx, settings.halide_root
        self._catalogs: dict[Path, Catalog | TuneError] = {}
        self._offered: dict[str, Generator] = {}
        self._most_asked = 0
        self._args_are_sound = False
        # The libraries whose generators are built. None is all of them.
        self._built: set[str] | None = None

    def put_off_building(self) -> None:
        """Until it is known which libraries are selected, but for those that collection needs the parameters of."""
        lines = [line for some in vars(self._lines).values() for line in some]
        named = {line.generator for line in lines if line.params or line in self._lines.params or not line.generator}
        named |= {name.rpartition(".")[0] for name in self._configured_knobs}
        if not (self._args or self._knobs or "" in named):
            self._built = {library.name for library in self._libraries if named & {library.name, library.generator}}

    def build_for(self, items: list[pytest.Item]) -> None:
        if self._built is not None:
            for item in (item for item in items if item.get_closest_marker("halide")):
                with suppress(TuneError):
                    marked = marker.read(item)
                    self._built |= {marked.name} if marked.name else {library.name for library in self._libraries}
            for file in [path for path in self._catalogs if is_a_build(path)]:
                del self._catalogs[file]
                with suppress(TuneError):
                    self._catalog(file)

    @property
    def tree(self) -> SourceTree:
        """Generators import what tests can, which conftest.py files and the pythonpath setting add to."""
        return SourceTree(
            self._root,
            tuple(Path(os.path.normpath(Path(path).absolute())) for path in sys.path),
            self._cxx,
            self._halide_root,
            self._libraries,
            tuple(self._extras),
        )

    def is_wanted(self, file: Path, asked: Iterable[Path], *, is_named: bool) -> bool:
        """Whether to look for generators in it. `asked` are the paths that the run was given."""
        tree = SourceTree(self._root, libraries=self._libraries)
        if is_a_build(file):
            return is_named or any(tree.locate(library.path) == file for library in self._libraries)
        if is_named or cmake_builds.is_the_builds(file, tree):
            return is_named
        if kernel := inductor.kernel_at(file):
            if (cache := file.parent.parent.parent) not in self._kernels:
                self._kernels[cache] = inductor.originals(cache, list(asked))
            return self._kernels[cache].get(kernel.name, file) == file
        if not detection.is_named_as_one(file) and file.suffix in (".py", *SUFFIXES):
            self._passed_over[file] = None
        return detection.is_named_as_one(file)

    def optional(self, lines: list[Line]) -> dict[str, bool]:
        """The bare names that may be meant for another generator, each with whether one is known to have it."""
        known = list(self._offered.values())
        bare = (line for line in lines if not line.generator and len(known) > 1)
        return {line.argument: any(map(line.is_declared_by, known)) for line in bare}

    def in_file(self, file: Path) -> list[tuple[Generator, ParameterSet]]:
        listed: dict[str, tuple[Generator, ParameterSet]] = {}
        for generator in self._catalog(file).own:
            own = (line for line in self._lines.params if line.generator == generator.name)
            configured = [ParameterSet(values) for line in own for values in line.value]
            parameter_sets.require_few(len(configured))
            for parameters in self._apply_args(generator, configured or [ParameterSet({})]):
                # --halide-args can override all that tells a preset from its generator.
                same = (generator.base or generator.name, sorted((generator.preset | parameters.values).items()))
                by_value = parameters.ad_hoc and not generator.is_library
                key = repr(same) if by_value else f"{generator.name}[{parameters.id}]"
                listed.setdefault(key, (generator, parameters))
        if all(generator.is_helper for generator in self._catalog(file).generators):
            self._empty_files.append(self._catalog(file).path)
        return list(listed.values())

    def oversights(self) -> list[str]:
        """What looks as if it was meant to be gated, and was not."""
        known = [generator for catalog in self._loaded() for generator in catalog.generators]
        # A line for another generator, or for any that has the name, may be meant for one that this run leaves out.
        named = {
            key: some
            for key, some in self._configured_knobs.items()
            if any(key.startswith(f"{generator.name}.") for generator in known)
        }
        return (
            [f"halide_knobs names {key}, and there is no such parameter." for key in knobs.unclaimed(named, known)]
            + [
                f"{path} registers no generator. Is @hl.generator or HALIDE_REGISTER_GENERATOR missing?"
                for path in self._empty_files
            ]
            + self._unseen()
        )

    def _unseen(self) -> list[str]:
        linked = {SourceTree(self._root).locate(word) for _, words in self._cxx for word in words}
        left = (path for path in self._passed_over if path not in self._catalogs and path not in linked)
        names = [
            os.path.relpath(path, self._root)
            for path in left
            if os.access(path, os.R_OK) and detection.registers_a_generator(path)
        ]
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        return [
            f"Passed over, though they register generators: {', '.join(names[:_MOST_NAMED])}{more}. Name them on the "
            "command line, or end their names in _generator."
        ] * bool(names)

    def generators_by_file(self) -> dict[str, set[str]]:
        return {catalog.path: {generator.name for generator in catalog.generators} for catalog in self._loaded()}

    def _loaded(self) -> list[Catalog]:
        return [catalog for catalog in self._catalogs.values() if isinstance(catalog, Catalog)]

    def misspellings(self, with_baselines: set[str]) -> list[str]:
        """A generator that has a baseline exists, even if only an executable that was not named holds it."""

        def load(file: Path) -> set[str] | None:
            with suppress(TuneError):
                return {generator.name for generator in self._catalog(file).generators}
            return None

        known = with_baselines.union(*self.generators_by_file().values())
        known |= {name for library in self._libraries for name in (library.name, library.generator)}
        return misspellings.find(self._configured, known, self._root, load)

    def with_args(self, marked: Marked, sets: list[ParameterSet]) -> list[ParameterSet]:
        if self._args or self._knobs or self._lines.estimates or self._lines.input:
            with suppress(TuneError):  # The test fails with this error when it runs.
                return self._apply_args(self._catalog(marked.file).find(marked.name), sets)
        return sets

    def _apply_args(self, generator: Generator, sets: list[ParameterSet]) -> list[ParameterSet]:
        """A set goes to each generator that has all its names. One that takes none runs as it would have."""
        self._offered[repr(generator)] = generator
        taken = [args for args in self._args if set(args) <= set(generator.parameters)]
        if len(taken) * len(sets) > parameter_sets.MOST_VARIANTS:
            self._most_asked = max(self._most_asked, len(taken) * len(sets))
            return sets
        merged = (ParameterSet(parameters.values | args, ad_hoc=True) for args in taken for parameters in sets)
        return list({parameters.id: parameters for parameters in merged}.values()) or sets

    def check_args(self) -> None:
        """Once everything is collected: a set that no generator takes is a mistake, not an empty selection."""
        if self._args_are_sound:
            return
        with error_context("--halide-args"):
            parameter_sets.require_few(self._most_asked)
        generators = list(self._offered.values())
        listed = "\n".join(
            f"  {generator.name}: {', '.join(generator.parameters) or 'none'}" for generator in generators
        )
        for args in self._args if generators else ():
            takers = [generator for generator in generators if set(args) <= set(generator.parameters)]
            if not takers:
                raise TuneError(f"--halide-args: no generator has {' and '.join(args)}. Their parameters:\n{listed}")
            for generator in takers:
                generator.normalise(args)
        with error_context("--halide-knobs"):
            for name in knobs.unclaimed(self._knobs, generators) if generators else ():
                raise TuneError(f"no generator has {name}. Their parameters:\n{listed}")
        for generator in generators:
            knobs.fitted(self._knobs, {}, generator)
        self._args_are_sound = True

    def of_item(self, item: pytest.Item) -> ItemVariant:
        marked = marker.read(item)
        catalog = self._catalog(marked.file)
        generator = catalog.find(marked.name)
        parameters, test = _parameters_and_test(item, marked.keywords)
        variant = Variant(catalog.path, generator.name, generator.normalise(parameters.values))
        self._note_extras(variant, generator)
        return ItemVariant(variant, generator, catalog, test, parameters.ad_hoc, marked.keywords)

    def _note_extras(self, variant: Variant, generator: Generator) -> None:
        """Also for a variant that gets none, so that it does not take those of one with fewer parameters."""
        lines = (self._lines.features, self._lines.externs)
        if any(line.generator in (generator.base, generator.name) for some in lines for line in some):
            features, externs = (
                tuple(word for line in per_generator.select(some, generator, variant.params) for word in line.value)
                for some in lines
            )
            self._extras[Extras(variant.generator, tuple(variant.params.items()), features, externs)] = None

    def _catalog(self, file: Path) -> Catalog:
        if file not in self._catalogs:
            try:
                with self._builder.executor.progress.following(path := os.path.relpath(file, self._root)):
                    self._builder.executor.progress.say("loading this file")
                    self._catalogs[file] = self._builder.pipelines.describe(self.tree, path, self._built)
            except TuneError as error:
                self._catalogs[file] = error
        if isinstance(catalog := self._catalogs[file], TuneError):
            raise catalog
        return catalog


def _parameters_and_test(item: pytest.Item, keywords: Mapping[str, Any]) -> tuple[ParameterSet, str]:
    # Not the node id, which leaves out the path of a file outside the rootdir.
    path = os.path.relpath(item.path, rootdir(item.config))
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    name = item.name
    callspec = getattr(item, "callspec", None)
    if callspec and isinstance(parameters := callspec.params.get(FIXTURE), ParameterSet):
        # The variant's part of the id is spelled as the user likes. The rest may change the workload.
        position = list(callspec.params).index(FIXTURE)
        function, _, ids = name.removesuffix("]").partition("[")
        own = (parameters.id or "defaults").encode("unicode_escape").decode()
        rest = ids.replace(f"-{own}" if position else own, "", 1).strip("-")
        name = f"{function}[{rest}]" if rest else function
    else:
        sets = parameter_sets.expand(keywords.get("params"))
        if len(sets) > 1:
            raise TuneError("A halide marker inside pytest.param() takes one set of parameters, not several.")
        parameters = ParameterSet(sets[0])
    return parameters, "" if isinstance(item.parent, GeneratorFile) else "::".join([path, *classes, name])
