"""The plugin that --halide-tune registers: sets the run up, and sees each test through."""

import json
import signal
import threading
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import pytest

from pytest_halide_tune.common.failure import TuneError
from pytest_halide_tune.common.text import escape_lines
from pytest_halide_tune.compile.builder import Builder
from pytest_halide_tune.compile.programs import Programs
from pytest_halide_tune.compile.recipe import with_cost_model
from pytest_halide_tune.devices import selection
from pytest_halide_tune.devices.device import Backend, Device
from pytest_halide_tune.executor.local.executor import Executor, usable_cores
from pytest_halide_tune.frontend import inductor
from pytest_halide_tune.frontend.cmake.library import LISTS
from pytest_halide_tune.frontend.git.revisions import Revisions
from pytest_halide_tune.frontend.source_tree import SourceTree, TreeSettings
from pytest_halide_tune.gate.baselines import Baselines, Identity
from pytest_halide_tune.plugin import public
from pytest_halide_tune.plugin.collection import cmake_builds, lost_baselines
from pytest_halide_tune.plugin.collection.generator_files import GeneratorFile
from pytest_halide_tune.plugin.collection.obsolete_baselines import ObsoleteBaselineFinder
from pytest_halide_tune.plugin.collection.usage import weigh
from pytest_halide_tune.plugin.collection.variants import ItemVariant, Variants
from pytest_halide_tune.plugin.options import preflight, revision_settings, settings
from pytest_halide_tune.plugin.options.rootdir import rootdir
from pytest_halide_tune.plugin.output import terminal
from pytest_halide_tune.plugin.output.benchmark_rows import BenchmarkRows
from pytest_halide_tune.plugin.output.progress import TerminalProgress
from pytest_halide_tune.plugin.session import executors, reporting
from pytest_halide_tune.plugin.session.lookahead import Lookahead, searches_at_once
from pytest_halide_tune.plugin.session.tuner import NoResult, Shared, Tuner
from pytest_halide_tune.retrain.ledger import Ledgers
from pytest_halide_tune.retrain.samples import Samples
from pytest_halide_tune.runtime.runner import Runner
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.tune.self_check import with_best_timer
from pytest_halide_tune.verify.context import RunContext

_TUNER: pytest.StashKey[Tuner] = pytest.StashKey()


class TuneSession:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)
        with terminal.as_usage_error():
            self._settings = settings.read(config)
            self._rows = BenchmarkRows(config)
        config.pluginmanager.register(self._rows)
        self._store = Store(self._settings.store)
        self._reporting: reporting.Reporting | None = None
        self._shared: Shared | None = None
        self._lookahead: Lookahead | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        config = self._config
        self._progress = TerminalProgress(config)
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            # A CI job that is cancelled or out of time then gets the summary of what it finished, as Ctrl-C does.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            self._cleanup.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
        with terminal.as_usage_error():
            if self._store.folder.is_file():
                raise TuneError(f"--halide-store: {self._store.folder} is a file, not a folder.")
            if not (config.getoption("collectonly") or self._is_worker):
                self._cleanup.callback(self._trim)  # It comes last, when this run's own scratch folder is gone.
            scratch = self._cleanup.enter_context(self._store.scratch())
            executor, device = Executor(scratch, self._settings.jobs or usable_cores(), self._progress), None
            self._cleanup.enter_context(closing(executor))
            revisions = Revisions(rootdir(config), scratch, partial(revision_settings.configure, config))
            Programs(self._store, executor, self._settings.build_limits).root(
                SourceTree(rootdir(config), halide_root=self._settings.halide_root)
            )
            libraries = cmake_builds.find(config, self._settings.build) if self._settings.build else ()
            # Listing items needs no device and no cluster, so that it works on any machine.
            if not config.getoption("collectonly"):
                preflight.check(self._settings, self._store, revisions)
                with self._progress.following("starting"):
                    executor, device = executors.find(self._settings, self._store, executor, self._cleanup)
            builder = Builder(self._store, executor, self._settings.build_limits)
            self.variants = Variants(rootdir(config), builder, self._settings, libraries)
            names_items = any("::" in argument for argument in config.args)
            if names_items or config.getoption("keyword") or config.getoption("deselect"):
                self.variants.put_off_building()
            self._collected_variants = ObsoleteBaselineFinder(config, self.variants)
            config.pluginmanager.register(self._collected_variants)
            if device:
                self._set_up_context(executor, builder, device, revisions)

    def _trim(self) -> None:
        with suppress(OSError):
            self._store.trim(self._settings.cache_bytes, Samples(self._store).anchors)

    def _set_up_context(self, executor: Executor, builder: Builder, device: Device, revisions: Revisions) -> None:
        given, plugins = self._settings, self._config.pluginmanager
        preflight.check_for(device.backend, given, self._store)
        runner = Runner(self._store, executor, device, given.run_limits)
        context = RunContext(self.variants.tree, self._store, executor, builder, device, runner, revisions)
        trained = with_cost_model(gpu=device.is_gpu)
        kind = Ledgers(self._store).only_kind_for(device.target) if device.absent else None
        self._settings = given.suited_to(device.backend).with_weights(
            self._store, kind or context.device_kind, trained.name
        )
        self._context = context if given.compile_only else with_best_timer(context, cold=given.cold)
        shared = self._shared = Shared(self._settings, self.variants)
        shared.host = selection.select(executor, Backend.CPU, None) if given.compile_only else None
        if not (self._is_worker or given.bisect):
            self._reporting = reporting.Reporting(self._config, self._settings, self._context, self._rows)
            plugins.register(self._reporting)
        if given.training and not given.compile_only:
            from pytest_halide_tune.plugin.session.retraining import RetrainingPlugin

            retraining = RetrainingPlugin(self._context, trained.name, given.training, self._settings.search.weights)
            shared.training_variants = retraining.training_variants
            plugins.register(retraining)
        if given.export:
            from pytest_halide_tune.plugin.session.exporting import ExportPlugin

            self._exporting = ExportPlugin(self._context, given.export)
            shared.export_inputs = self._exporting.export_inputs
            plugins.register(self._exporting)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """The store can hold exports of the user's own repository, and a build what it has fetched."""
        is_a_build = collection_path.resolve() == self._settings.build and not (collection_path / LISTS).exists()
        if self._settings.build and cmake_builds.is_another_test(collection_path, self._config):
            return True
        return True if is_a_build or collection_path.resolve() == self._store.cache.folder else None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.variants.build_for(session.items)
        # Under xdist a worker's usage error is an internal one; there, each test reports it instead.
        if not self._is_worker:
            with terminal.as_usage_error():
                self.variants.check_args()
        count = sum(item.get_closest_marker("halide") is not None for item in session.items)
        orphans, obsolete, with_baselines, remarks, spellings = self._collected_variants.count(Baselines(self._store))
        mistakes = self.variants.misspellings(with_baselines)
        for text in mistakes:
            terminal.warn_of_the_run(self._config, text)
        remarks += self.variants.oversights()
        if self._shared:
            backend = self._context.device.backend.value
            orphans = tuple(orphan for orphan in orphans if orphan.identity.device.backend == backend)
            gate = replace(self._settings.gate, variants_in_run=max(1, count), orphans=orphans)
            self._settings = replace(self._settings, gate=gate)
            # Collection has run the conftest.py files, which may add import paths.
            tree = self.variants.tree
            self._remember(tree)
            self._shared.settings, self._shared.spellings = self._settings, spellings
            if self._settings.export:
                self._exporting.context = replace(self._context, tree=tree)
            if self._settings.usage:
                baselines = Baselines(self._store)
                self._shared.usage = weigh(
                    self._settings.usage, session.items, self.variants, baselines, self._identity
                )
                remarks += self._shared.usage.remarks
            self._look_ahead(session.items)
        if listing := self._config.getoption("halide_list_obsolete"):
            Path(listing).write_text(json.dumps(obsolete))
        found = reporting.Collection(remarks, mistakes, obsolete)
        if self._shared and not (self._settings.compile_only or self._settings.bisect):
            if revision := self._settings.gate.revision:
                files = self._collected_variants.files
                found.renamed = lost_baselines.since(self._config, self._context.revisions, revision, files)
            else:
                found.orphans = [orphan.identity for orphan in orphans]
                found.lost = lost_baselines.in_the_store(self._config, orphans)
        if self._reporting:
            self._reporting.collection = found
        getattr(self._config, "workeroutput", {})[reporting.COLLECTION] = msgspec.json.encode(found).decode()

    def _remember(self, tree: SourceTree) -> None:
        """For `halide-tune export`, which can do without."""
        known = TreeSettings.of(tree)
        with suppress(OSError):
            if self._store.cache.get(TreeSettings, str(tree.root)) != known:
                self._store.cache.put(str(tree.root), known)

    def public_device(self) -> public.HalideDevice:
        device = self._context.device
        return public.HalideDevice(device.backend.value, device.name, device.target)

    def public_variant(self, item: pytest.Item) -> public.HalideVariant:
        with terminal.as_failure():
            self.variants.check_args()
            of = self.variants.of_item(item)
        device, path = self._context.device, self._context.tree.locate(of.variant.path)
        library, kernel = self._context.tree.library(of.variant), inductor.kernel_at(path)
        obstacle = cmake_builds.obstacle(library, device.target) if library else ""
        if obstacle := obstacle or (kernel.obstacle(device.backend.value, device.target) if kernel else ""):
            said = f"{of.variant.generator} was not gated: {obstacle}."
            if self._settings.gate.strict and not (library and library.obstacle):
                raise terminal.failure(f"{said} --halide-strict fails this.")
            terminal.warn(item, said)
            pytest.skip(obstacle)
        defaults = {name: parameter.default for name, parameter in of.generator.parameters.items()}
        return public.HalideVariant(path, of.variant.generator, public._Params(of.params, defaults))

    def tuner(self, item: pytest.Item) -> Tuner:
        item.stash[_TUNER] = self._tuner_of(item)
        return item.stash[_TUNER]

    def _tuner_of(self, item: pytest.Item) -> Tuner:
        assert self._shared
        return Tuner(item, self.variants.of_item(item), replace(self._context, tree=self.variants.tree), self._shared)

    def _look_ahead(self, items: Sequence[pytest.Item]) -> None:
        """An xdist worker does not know which items it will get, and the other workers overlap it anyway."""
        given, at_once = self._settings, searches_at_once(self._context.device, self._context.executor.workers)
        has_other_work = given.compile_only or given.bisect or given.gate.revision or self._is_worker
        if at_once > 1 and given.search.searches and not has_other_work:
            self._lookahead = Lookahead(items, self._tuner_of, self._context.executor, self._progress, at_once)
            self._cleanup.enter_context(self._lookahead.pool)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self._lookahead:
            self._lookahead.pool.cancel()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        if self._lookahead and _TUNER in item.stash:
            item.stash[_TUNER].search_notes = self._lookahead.reach(item)
        try:
            yield
        except NoResult:
            if not (isinstance(item.parent, GeneratorFile) or self._settings.bisect):
                pytest.skip("its candidates were built, but --halide-compile-only runs nothing")
        except (Exception, pytest.fail.Exception):  # noqa: TID251
            # The test's own failure is shown, but must not hide a regression.
            if _TUNER in item.stash and (verdict := item.stash[_TUNER].verdict_on_the_test()):
                item.add_report_section("call", "halide-tune", escape_lines(verdict))
            raise
        finally:
            for entry in item.stash[_TUNER].entries if _TUNER in item.stash else ():
                for text in entry.remarks.warnings:
                    terminal.warn(item, text)
        if item.get_closest_marker("halide") and not (_TUNER in item.stash and item.stash[_TUNER].entries):
            idle = "The test has a halide marker but never called halide_tune(), so nothing was gated."
            if self._settings.gate.strict:
                raise terminal.failure(f"{idle} --halide-strict fails this.")
            if self._has_a_baseline(item):
                raise terminal.failure(f"{idle} It has a baseline: call it, or remove the marker and prune the store.")
            terminal.warn(item, idle)
        if _TUNER in item.stash and (verdict := item.stash[_TUNER].verdict_on_the_test()):
            raise terminal.failure(verdict)

    def _has_a_baseline(self, item: pytest.Item) -> bool:
        with terminal.as_failure():
            of = self.variants.of_item(item)
        return Baselines(self._store).path(self._identity(of)).exists()

    def _identity(self, of: ItemVariant) -> Identity:
        assert self._shared
        return Identity(self._shared.stored_as(of), self._context.device_kind, of.test)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown" and _TUNER in item.stash:
            setattr(report, reporting.ENTRIES, msgspec.json.encode(item.stash[_TUNER].entries).decode())
            del item.stash[_TUNER]
        return report
