"""The hooks and fixtures that every pytest run loads. The rest is imported only when it is needed."""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_halide_tune.plugin.options import declarations

if TYPE_CHECKING:
    from pytest_halide_tune.plugin.public import HalideDevice, HalideVariant
    from pytest_halide_tune.plugin.session.tune_session import TuneSession
    from pytest_halide_tune.plugin.session.tuner import Tuner

SESSION: pytest.StashKey[TuneSession] = pytest.StashKey()
_SKIP_REASON = "needs --halide-tune"


def pytest_addoption(parser: pytest.Parser) -> None:
    declarations.add(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "halide(generator, params=None, **settings): tune this Halide generator, given as 'file::name', once for "
        "each set of parameters. Skipped without --halide-tune.",
    )
    if declarations.starts_a_run(config):
        from pytest_halide_tune.common.installed import require_a_fit_python
        from pytest_halide_tune.plugin.output.terminal import as_usage_error

        with as_usage_error():
            require_a_fit_python()
        from pytest_halide_tune.plugin.session.tune_session import TuneSession

        config.stash[SESSION] = TuneSession(config)
        config.pluginmanager.register(config.stash[SESSION], "halide-tune-session")
    elif idle := declarations.needing_a_run(config):
        raise pytest.UsageError(f"{idle} does nothing without --halide-tune.")


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, list[Any], list[Any]]:
    collectors = yield
    session = parent.config.stash.get(SESSION, None)
    if not (session or collectors) or any(file_path.match(pattern) for pattern in parent.config.getini("python_files")):
        return collectors
    is_named = parent.session.isinitpath(file_path)
    asked = (Path(os.path.normpath(parent.config.invocation_params.dir / word)) for word in parent.config.args)
    if session and not session.variants.is_wanted(file_path, asked, is_named=is_named):
        return collectors
    if not (session or is_named or file_path.stem.endswith(("_generator", "_generators"))):
        return collectors
    from pytest_halide_tune.plugin.collection.generator_files import collectors_for

    return collectors_for(file_path, parent, collectors, session.variants.in_file if session else None)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.get_closest_marker("halide"):
        from pytest_halide_tune.plugin.collection import parametrization

        session = metafunc.config.stash.get(SESSION, None)
        parametrization.parametrize(metafunc, session.variants.with_args if session else None)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if SESSION not in config.stash:
        for item in items:
            if item.get_closest_marker("halide"):
                item.add_marker(pytest.mark.skip(reason=_SKIP_REASON))


def _session(request: pytest.FixtureRequest) -> TuneSession:
    if SESSION not in request.config.stash:
        pytest.skip(_SKIP_REASON)
    return request.config.stash[SESSION]


@pytest.fixture(scope="session")
def halide_device(request: pytest.FixtureRequest) -> HalideDevice:
    """The device that this run tunes for: `backend`, `name` and `target`."""
    return _session(request).public_device()


@pytest.fixture
def halide_variant(request: pytest.FixtureRequest) -> HalideVariant:
    """The variant under test, from the `halide` marker: `path`, `generator` and `params`."""
    return _session(request).public_variant(request.node)


@pytest.fixture
def halide_tune(request: pytest.FixtureRequest, halide_variant: HalideVariant) -> Tuner:
    """Call it to tune, verify, race and gate the variant: `halide_tune(inputs=..., reference=...)`."""
    return _session(request).tuner(request.node)
