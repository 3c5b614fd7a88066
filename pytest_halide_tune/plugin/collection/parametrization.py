"""Makes an item of each variant of a marked test."""

from collections.abc import Callable

import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.frontend import parameter_sets
from pytest_halide_tune.plugin.collection import marker
from pytest_halide_tune.plugin.collection.generator_files import GeneratorFile
from pytest_halide_tune.plugin.collection.marker import FIXTURE, ParameterSet
from pytest_halide_tune.plugin.output import terminal

# Applies --halide-args to a test's own sets.
WithArgs = Callable[[marker.Marked, list[ParameterSet]], list[ParameterSet]]


def parametrize(metafunc: pytest.Metafunc, with_args: WithArgs | None) -> None:
    """Without --halide-tune this needs nothing but the marker, so that ids are the same and Halide stays unloaded."""
    try:
        marked = marker.read(metafunc.definition)
        sets = [ParameterSet(values) for values in parameter_sets.expand(marked.keywords.get("params"))]
    except TuneError as error:
        if with_args and metafunc.config.getoption("collectonly"):
            raise terminal.collection_error(f"{metafunc.definition.name}: {error}") from None
        return  # The test fails with this error when it runs, and the others in its file go on.
    if isinstance(file := metafunc.definition.parent, GeneratorFile):
        sets = file.sets[metafunc.definition.name]
    elif with_args:
        sets = with_args(marked, sets)
    if any(parameters.values for parameters in sets):
        if FIXTURE not in metafunc.fixturenames:
            metafunc.fixturenames.append(FIXTURE)
        metafunc.parametrize(FIXTURE, sets, ids=[parameters.id or "defaults" for parameters in sets], indirect=True)
