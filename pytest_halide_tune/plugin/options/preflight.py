"""Finds the mistakes in a run's options that need no device, before one is looked for or a cluster is started."""

from pytest_halide_tune.common.compilers import c_compiler, cxx_compiler
from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.compile.recipe import with_cost_model
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import agreed_backend
from pytest_halide_tune.frontend.git.revisions import Revisions
from pytest_halide_tune.plugin.options.settings import Settings
from pytest_halide_tune.store.store import Store


def check(settings: Settings, store: Store, revisions: Revisions) -> None:
    c_compiler()
    cxx_compiler()
    if settings.gate.revision is not None:
        revisions.resolve(settings.gate.revision)
    if settings.export:
        from pytest_halide_tune.export.folder import earlier_manifest

        earlier_manifest(settings.export)
    for folder in settings.training.imports if settings.training else ():
        if not folder.is_dir():
            raise TuneError(f"--halide-import-samples: there is no folder {folder}.")
    settings.given_weights(store)
    if backend := agreed_backend(settings.backend, settings.target):
        check_for(backend, settings, store)


def check_for(backend: Backend, settings: Settings, store: Store) -> None:
    """Unless an option names the backend, these must wait for the device."""
    trained = with_cost_model(gpu=backend is not Backend.CPU).name
    settings.suited_to(backend).given_weights(store, trained)
    if settings.cold and backend is not Backend.CUDA and not settings.compile_only:
        raise TuneError("--halide-cold flushes a CUDA device's L2 cache, and needs --halide-device=cuda.")
    if settings.training and not settings.compile_only:
        from pytest_halide_tune.retrain.trainer import program

        program(trained, settings.training.programs)
