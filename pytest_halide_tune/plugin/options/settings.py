"""Reads and checks options, from the command line, the ini file and the marker."""

import ast
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_halide_tune.common.failure import TuneError, error_context
from pytest_halide_tune.compile import weights_file
from pytest_halide_tune.compile.recipe import AUTOSCHEDULERS
from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.executor.local.executor import usable_cores, usable_memory
from pytest_halide_tune.executor.local.process import Limits
from pytest_halide_tune.executor.ray import connection
from pytest_halide_tune.frontend import parameter_sets
from pytest_halide_tune.frontend.variant import as_text
from pytest_halide_tune.gate.settings import GateSettings
from pytest_halide_tune.plugin.options import knobs, parsers, per_generator
from pytest_halide_tune.plugin.options.declarations import key
from pytest_halide_tune.plugin.options.per_generator import PerGenerator
from pytest_halide_tune.plugin.options.rootdir import rootdir
from pytest_halide_tune.report import usage_file
from pytest_halide_tune.report.usage_file import Profile
from pytest_halide_tune.retrain.ledger import Ledgers
from pytest_halide_tune.retrain.samples import Samples
from pytest_halide_tune.retrain.settings import TrainingSettings
from pytest_halide_tune.search.settings import SearchSettings
from pytest_halide_tune.store.device_kind import DeviceKind
from pytest_halide_tune.store.store import DEFAULT_FOLDER, Store
from pytest_halide_tune.store.weights import BUILT_IN
from pytest_halide_tune.verify.comparison import Tolerance

Parsed = TypeVar("Parsed")

_GIB = 2**30
_CACHE_GIB = 5.0


@dataclass(frozen=True)
class Settings:
    # None takes the target's backend, or else the first that works.
    backend: Backend | None
    device_option: str | None
    # None is the first, and empty is all.
    indices: tuple[int, ...] | None
    target: str | None
    cold: bool
    compile_only: bool
    # None without --halide-retrain.
    training: TrainingSettings | None
    # As the user gave them, and as a path. None is the store's.
    weights: tuple[str, Path] | None
    # None is all that suit the device.
    autoschedulers: tuple[str, ...] | None
    args: list[dict[str, str]]
    # From the command line, and from the configuration.
    knobs: dict[str, tuple[Any, ...]]
    configured_knobs: dict[str, tuple[Any, ...]]
    per_generator: PerGenerator
    # A CMake build folder.
    build: Path | None
    cxx: tuple[tuple[str, tuple[str, ...]], ...]
    # Empty is the wheel.
    halide_root: str
    tolerance: Tolerance
    search: SearchSettings
    gate: GateSettings
    usage: Profile | None
    profile: bool
    report: Path | None
    markdown: Path | None
    track: Path | None
    # The file that `halide-tune bisect` has given. With one, revisions are raced and nothing is gated.
    bisect: Path | None
    export: Path | None
    store: Path
    cache_bytes: int
    # None is one for each core, of this machine or of the cluster.
    jobs: int | None
    # None without a cluster.
    ray: str | None
    build_limits: Limits
    run_limits: Limits

    @property
    def leaves_the_device_open(self) -> bool:
        """No option names a device or implies one."""
        return not (self.device_option or self.target) and self.indices is None

    @property
    def needs_the_cpu(self) -> bool:
        """Only autoschedulers that can't schedule for a GPU are named."""
        named = [autoscheduler for autoscheduler in AUTOSCHEDULERS if autoscheduler.name in (self.autoschedulers or ())]
        return bool(named) and not any(autoscheduler.for_gpu for autoscheduler in named)

    def suited_to(self, backend: Backend) -> "Settings":
        """Settles the autoschedulers. A list may name some for each kind of device, but not none for this one."""
        is_gpu = backend is not Backend.CPU
        suitable = [autoscheduler.name for autoscheduler in AUTOSCHEDULERS if autoscheduler.suits(gpu=is_gpu)]
        named = suitable if self.autoschedulers is None else self.autoschedulers
        asked = [name for name in named if name in suitable]
        if self.autoschedulers and not asked:
            raise TuneError(
                f"{', '.join(self.autoschedulers)} can't schedule for the {backend.value} device. "
                f"These can: {', '.join(suitable)}."
            )
        return replace(self, search=replace(self.search, autoschedulers=tuple(asked)))

    def given_weights(self, store: Store, autoscheduler: str = "") -> bytes | None:
        """Those of --halide-weights, unless they are the built-in ones. With no autoscheduler, they need only exist."""
        if "weights_path" in self.search.params.get(autoscheduler, {}) and (self.training or self.weights):
            raise TuneError("Name the weights with --halide-weights alone, not with the parameter weights_path.")
        if self.weights is None or self.weights[0].lower() == BUILT_IN:
            return None
        name, path = self.weights
        with error_context("--halide-weights"):
            if re.fullmatch("[0-9a-f]{12}", name) and (content := store.weights.find(name)):
                if fault := autoscheduler and weights_file.fault_in(content, autoscheduler):
                    raise TuneError(f"{name} {fault}.")
                return content
            return weights_file.read(path, autoscheduler) if autoscheduler or not path.is_file() else None

    def with_weights(self, store: Store, device: DeviceKind, autoscheduler: str) -> "Settings":
        """Settles the weights, once for the run."""
        name = "" if self.weights else Ledgers(store).current(device)
        if content := self.given_weights(store, autoscheduler):
            Samples(store).prepare()
            name = store.weights.keep(content)
        return replace(self, search=replace(self.search, weights=name))

    def overridden(self, marker: Mapping[str, Any]) -> "Settings":
        """With a test's own settings, which win over the run's."""
        search, gate = self.search, self.gate
        if "threshold" in marker:
            gate = replace(gate, threshold=_checked("threshold", parsers.percent, marker["threshold"]))
        for name in marker.keys() & {"memory_threshold", "size_threshold", "compile_threshold", "min_speedup"}:
            parse = parsers.positive if name == "min_speedup" else parsers.percent
            limit: Any = None if marker[name] is None else _checked(name, parse, marker[name])
            gate = replace(gate, **{name: limit})
        if "autoscheduler_params" in marker:
            own = _checked("autoscheduler_params", parsers.marker_params, marker["autoscheduler_params"])
            search = replace(
                search, params={name: search.params.get(name, {}) | own.get(name, {}) for name in search.params | own}
            )
        tolerance = Tolerance(marker.get("rtol", self.tolerance.rtol), marker.get("atol", self.tolerance.atol))
        return replace(self, search=search, gate=gate, tolerance=tolerance)


def read(config: pytest.Config) -> Settings:
    def value(name: str, parse: Callable[[str], Parsed], default: Parsed) -> Parsed:
        if (given := config.getoption(key(name))) is not None:
            return _checked(f"--halide-{name}", parse, given)
        given = as_text(_ini(config, name))
        return _checked(key(name), parse, given) if given != "" else default

    def switch(name: str) -> bool:
        return bool(config.getoption(key(name)) or _ini(config, name))

    def listed(name: str, parse: Callable[[list[str]], Parsed]) -> Parsed:
        return _checked(key(name), parse, _ini(config, name))

    def repeated(name: str, parse: Callable[[list[str]], Parsed]) -> Parsed:
        return _checked(f"--halide-{name}", parse, config.getoption(key(name)) or [])

    device = value("device", parsers.device, None)
    jobs = value("jobs", parsers.count, None)
    memory = value("memory-limit", lambda text: parsers.in_bytes(parsers.positive(text)), None)
    params = [*_ini(config, "autoscheduler-params"), *(config.getoption(key("autoscheduler-params")) or [])]
    probes = value("candidates", parsers.whole, None)

    def base(name: str) -> Path:
        """A path on the command line is from where the user stands; one in the ini file is from that file."""
        return config.invocation_params.dir if config.getoption(key(name)) else rootdir(config)

    def path(name: str) -> Callable[[str], Path]:
        return lambda text: base(name) / Path(parsers.filled(text)).expanduser()

    def output_file(name: str) -> Path | None:
        return value(name, lambda text: parsers.output_file(path(name)(text)), None)

    training = value("training", lambda text: parsers.training(text, base("training")), TrainingSettings())
    imports = tuple(map(path("import-samples"), config.getoption(key("import-samples")) or ()))
    training = replace(training, imports=imports)
    export = config.getoption(key("export"))
    _refuse_contradictions(config)
    return Settings(
        backend=None if device in (None, "auto") else Backend(device),
        indices=value("devices", parsers.indices, None),
        cold=switch("cold"),
        compile_only=config.getoption(key("compile-only")),
        training=training if config.getoption(key("retrain")) else None,
        weights=value("weights", lambda text: (text, path("weights")(text)), None),
        device_option=device,
        target=value("target", str, None),
        autoschedulers=value("autoschedulers", parsers.autoschedulers, None),
        args=repeated("args", lambda texts: [some for text in texts for some in parameter_sets.parse(text)]),
        knobs=repeated("knobs", knobs.read),
        configured_knobs=listed("knobs", knobs.read),
        per_generator=PerGenerator(
            estimates=listed("estimates", per_generator.estimates)
            + repeated("estimates", partial(per_generator.estimates, needs_a_generator=False)),
            input=listed("input", partial(per_generator.inputs, base=rootdir(config)))
            + repeated("input", partial(per_generator.inputs, base=base("input"), needs_a_generator=False)),
            sizes=listed("sizes", per_generator.sizes),
            params=listed("params", per_generator.params),
            features=listed("features", per_generator.features),
            externs=listed("externs", per_generator.externs),
        ),
        build=value("build", lambda text: path("build")(text).resolve(), None),
        cxx=listed("cxx", lambda lines: tuple(map(parsers.cxx, lines))),
        halide_root=value("root", lambda text: os.path.normpath(path("root")(text)), ""),
        tolerance=Tolerance(value("rtol", parsers.not_negative, None), value("atol", parsers.not_negative, None)),
        search=SearchSettings(
            params=_checked("--halide-autoscheduler-params", parsers.params, params),
            probes=SearchSettings.probes if probes is None else probes,
            tries_all_probes=probes is not None,
            edits=value("edits", parsers.whole, SearchSettings.edits),
            budget=value("budget", parsers.not_negative, SearchSettings.budget),
            seed=value("seed", parsers.seed, SearchSettings.seed),
            from_scratch=switch("from-scratch"),
        ),
        gate=GateSettings(
            threshold=value("threshold", parsers.percent, GateSettings.threshold),
            memory_threshold=value("memory-threshold", parsers.percent, None),
            size_threshold=value("size-threshold", parsers.percent, None),
            compile_threshold=value("compile-threshold", parsers.percent, None),
            min_speedup=value("min-speedup", parsers.positive, None),
            strict=switch("strict"),
            same_outputs=switch("same-outputs"),
            update=config.getoption(key("update")),
            revision=config.getoption(key("baseline")),
            include_transfers=switch("transfers"),
            race_seconds=value("race-time", parsers.not_negative, GateSettings.race_seconds),
            suspect_seconds=value("race-time", parsers.not_negative, GateSettings.suspect_seconds),
        ),
        usage=value("usage", lambda text: usage_file.read(path("usage")(text)), None),
        profile=switch("profile"),
        report=output_file("report"),
        markdown=output_file("markdown"),
        track=output_file("track"),
        bisect=Path(file) if (file := config.getoption(key("bisect"))) else None,
        export=None if export is None else _checked("--halide-export", path("export"), export),
        store=value("store", path("store"), rootdir(config) / DEFAULT_FOLDER).resolve(),
        cache_bytes=parsers.in_bytes(value("cache-limit", parsers.not_negative, _CACHE_GIB)),
        jobs=jobs,
        ray=value("ray", connection.read_address, None),
        build_limits=Limits(
            value("build-timeout", parsers.positive, 120.0),
            memory or max(2 * _GIB, usable_memory() // 2 // (jobs or usable_cores())),
        ),
        run_limits=Limits(value("run-timeout", parsers.positive, 60.0), memory or usable_memory() * 3 // 4),
    )


def _refuse_contradictions(config: pytest.Config) -> None:
    def given(name: str) -> bool:
        return bool(config.getoption(key(name)))

    for name in ("update", "baseline", "export"):
        if given(name) and given("compile-only"):
            raise TuneError(f"--halide-{name} needs a race, and --halide-compile-only runs nothing. Drop one.")
    for name in ("update", "baseline", "export", "retrain", "compile-only"):
        if given(name) and given("bisect"):
            raise TuneError(f"halide-tune bisect only races revisions, so it can't take --halide-{name}.")
    if given("knobs") and given("from-scratch"):
        raise TuneError(
            "--halide-knobs chooses among manual schedules, and --halide-from-scratch ignores them. Drop one."
        )
    if given("import-samples") and (given("compile-only") or not given("retrain")):
        raise TuneError("--halide-import-samples needs --halide-retrain, without --halide-compile-only.")
    for name in ("retrain", "export"):
        if given(name) and config.getoption("numprocesses", None):
            raise TuneError(f"--halide-{name} works on all variants together, so it can't be split by xdist. Add -n0.")
    if (given("ray") or _ini(config, "ray")) and config.getoption("numprocesses", None):
        raise TuneError("--halide-ray holds the cluster's devices for one process, so xdist can't split it. Add -n0.")


def _ini(config: pytest.Config, name: str) -> Any:
    try:
        return config.getini(key(name))
    except ValueError as error:
        raise TuneError(f"{key(name)}: {error}") from None
    except (TypeError, pytest.UsageError) as error:
        # pytest's native TOML table is typed, and refuses a number or a list for an option that may be text.
        with suppress(SyntaxError, ValueError):
            if refused := re.search(r"expects a string, got \w+: (.*)", str(error)):
                return ast.literal_eval(refused[1])
        raise TuneError(str(error)) from None


def _checked(where: str, parse: Callable[[Any], Parsed], given: Any) -> Parsed:
    with error_context(where):
        return parse(given)
