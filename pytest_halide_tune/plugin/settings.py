"""Reads and checks options, from the command line, the ini file and the marker."""

import ast
import math
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_halide_tune.build.recipe import AUTOSCHEDULERS, autoscheduler_named, sort_params
from pytest_halide_tune.devices.device import Backend, Device
from pytest_halide_tune.failure import TuneError
from pytest_halide_tune.generators import parameter_sets
from pytest_halide_tune.jobs.executor import usable_cores, usable_memory
from pytest_halide_tune.jobs.process import Limits
from pytest_halide_tune.plugin.options import key
from pytest_halide_tune.run.comparison import Tolerance
from pytest_halide_tune.store.store import DEFAULT_FOLDER
from pytest_halide_tune.task import GateSettings, SearchSettings

Parsed = TypeVar("Parsed")

_GIB = 2**30


@dataclass(frozen=True)
class Settings:
    # None takes the target's backend, or else the first that works.
    backend: Backend | None
    device_option: str | None
    target: str | None
    # None is all that suit the device.
    autoschedulers: tuple[str, ...] | None
    args: list[dict[str, str]]
    # By generator.
    estimates: dict[str, dict[str, Any]]
    sizes: dict[str, list[dict[str, Any]]]
    cxx: tuple[tuple[str, tuple[str, ...]], ...]
    tolerance: Tolerance
    search: SearchSettings
    gate: GateSettings
    store: Path
    jobs: int
    build_limits: Limits
    run_limits: Limits

    def suited_to(self, device: Device) -> "Settings":
        """Settles the autoschedulers. A list may name some for each kind of device, but not none for this one."""
        suitable = [one.name for one in AUTOSCHEDULERS if one.suits(gpu=device.is_gpu)]
        asked = suitable if self.autoschedulers is None else [one for one in self.autoschedulers if one in suitable]
        if self.autoschedulers and not asked:
            raise TuneError(
                f"{', '.join(self.autoschedulers)} can't schedule for the {device.backend.value} device. "
                f"These can: {', '.join(suitable)}."
            )
        return replace(self, search=replace(self.search, autoschedulers=tuple(asked)))

    def overridden(self, marker: Mapping[str, Any]) -> "Settings":
        """With a test's own settings, which win over the run's."""
        search, gate = self.search, self.gate
        if "threshold" in marker:
            gate = replace(gate, threshold=_checked("threshold", _percent, marker["threshold"]))
        if "min_speedup" in marker:
            floor = marker["min_speedup"]
            gate = replace(gate, min_speedup=None if floor is None else _checked("min_speedup", _positive, floor))
        if "autoscheduler_params" in marker:
            own = _checked("autoscheduler_params", _marker_params, marker["autoscheduler_params"])
            search = replace(
                search, params={name: search.params.get(name, {}) | own.get(name, {}) for name in search.params | own}
            )
        tolerance = Tolerance(marker.get("rtol", self.tolerance.rtol), marker.get("atol", self.tolerance.atol))
        return replace(self, search=search, gate=gate, tolerance=tolerance)


def read(config: pytest.Config) -> Settings:
    def value(name: str, parse: Callable[[str], Parsed], default: Parsed) -> Parsed:
        if (given := config.getoption(key(name))) is not None:
            return _checked(f"--halide-{name}", parse, given)
        given = _ini(config, name)
        return _checked(key(name), parse, given) if given != "" else default

    def switch(name: str) -> bool:
        return bool(config.getoption(key(name)) or _ini(config, name))

    def listed(name: str, parse: Callable[[list[str]], Parsed]) -> Parsed:
        return _checked(key(name), parse, _ini(config, name))

    device, target = value("device", _device, None), value("target", str, None)
    jobs = value("jobs", _count, max(1, usable_cores()))
    memory = value("memory-limit", lambda text: int(_positive(text) * _GIB), None)
    params = [*_ini(config, "autoscheduler-params"), *(config.getoption(key("autoscheduler-params")) or [])]
    # A path on the command line is from where the user stands; one in the ini file is from that file.
    base = config.invocation_params.dir if config.getoption(key("store")) else config.rootpath
    return Settings(
        backend=None if device == "auto" or (target and not device) else Backend(device or "cpu"),
        device_option=device,
        target=target,
        autoschedulers=value("autoschedulers", _autoschedulers, None),
        args=[
            one
            for text in config.getoption(key("args")) or []
            for one in _checked("--halide-args", parameter_sets.parse, text)
        ],
        estimates=listed("estimates", _estimates),
        sizes=listed("sizes", _sizes),
        cxx=listed("cxx", lambda lines: tuple(map(_cxx, lines))),
        tolerance=Tolerance(value("rtol", _not_negative, None), value("atol", _not_negative, None)),
        search=SearchSettings(
            params=_checked("--halide-autoscheduler-params", _params, params),
            probes=value("candidates", _whole, SearchSettings.probes),
            budget=value("budget", _not_negative, SearchSettings.budget),
            seed=value("seed", _seed, SearchSettings.seed),
        ),
        gate=GateSettings(
            threshold=value("threshold", _percent, GateSettings.threshold),
            min_speedup=value("min-speedup", _positive, None),
            strict=switch("strict"),
            update=config.getoption(key("update")),
            revision=config.getoption(key("baseline")),
            include_transfers=switch("transfers"),
            race_seconds=value("race-time", _not_negative, GateSettings.race_seconds),
        ),
        store=value(
            "store", lambda text: base / Path(_filled(text)).expanduser(), config.rootpath / DEFAULT_FOLDER
        ).resolve(),
        jobs=jobs,
        build_limits=Limits(
            value("build-timeout", _positive, 120.0), memory or max(2 * _GIB, usable_memory() // 2 // jobs)
        ),
        run_limits=Limits(value("run-timeout", _positive, 60.0), memory or usable_memory() * 3 // 4),
    )


def _ini(config: pytest.Config, name: str) -> Any:
    try:
        return config.getini(key(name))
    except ValueError as error:
        raise TuneError(f"{key(name)}: {error}") from None
    except TypeError as error:
        # pytest's native TOML table is typed, and refuses `halide_threshold = 5` for a text option.
        given = getattr(config, "_inicfg", {}).get(key(name))
        if isinstance(getattr(given, "value", None), int | float):
            return str(given.value)  # type: ignore[union-attr]
        raise TuneError(str(error)) from None


def _checked(where: str, parse: Callable[[Any], Parsed], given: Any) -> Parsed:
    try:
        return parse(given)
    except TuneError as error:
        raise TuneError(f"{where}: {error}") from None


def _number(given: Any, wanted: str, accepts: Callable[[float], bool]) -> float:
    try:
        number = float(given)
    except (TypeError, ValueError):
        number = math.nan
    if not (math.isfinite(number) and accepts(number)):
        raise TuneError(f"expected {wanted}, not {given!r}.")
    return number


def _positive(given: Any) -> float:
    return _number(given, "a number above 0", lambda number: number > 0)


def _not_negative(given: Any) -> float:
    return _number(given, "a number, 0 or more", lambda number: number >= 0)


def _percent(given: Any) -> float:
    return _not_negative(given.strip().removesuffix("%") if isinstance(given, str) else given)


def _whole(given: Any) -> int:
    return int(_number(given, "a whole number from 0 to 99999", lambda number: number in range(100_000)))


def _seed(given: Any) -> int:
    return int(_number(given, "a whole number from 0 to 9999", lambda number: number in range(10_000)))


def _count(given: Any) -> int:
    return int(_number(given, "a whole number, 1 or more", lambda number: number >= 1 and number.is_integer()))


def _filled(text: str) -> str:
    if not text.strip():
        raise TuneError("it is empty.")
    return text


def _device(text: str) -> str:
    names = ["auto", *(backend.value for backend in Backend)]
    if text.strip().lower() not in names:
        raise TuneError(f"expected one of {', '.join(names)}, not {text!r}.")
    return text.strip().lower()


def _autoschedulers(text: str) -> tuple[str, ...]:
    names = _filled(text.replace(",", " ")).lower().split()
    return (
        ()
        if names == ["none"]
        else tuple(dict.fromkeys(autoscheduler_named(name).name for name in text.replace(",", " ").split()))
    )


def _params(texts: list[str]) -> dict[str, dict[str, str]]:
    return sort_params(
        {name: value for text in texts for one in parameter_sets.parse(text) for name, value in one.items()}
    )


def _marker_params(given: Any) -> dict[str, dict[str, str]]:
    """Flat, as on the command line, or a dict for each autoscheduler."""
    if not isinstance(given, Mapping):
        raise TuneError(f"expected a dict such as {{'Adams2019': {{'beam_size': 8}}}}, not {given!r}.")
    flat: dict[str, Any] = {}
    for name, value in given.items():
        flat |= (
            {f"{name}.{inner}": one for inner, one in value.items()} if isinstance(value, Mapping) else {name: value}
        )
    return sort_params(flat)


def _cxx(line: str) -> tuple[str, tuple[str, ...]]:
    pattern, equals, words = (part.strip() for part in line.partition("="))
    with suppress(ValueError):
        if equals and pattern and not pattern.startswith("-"):
            return pattern, tuple(shlex.split(words))
    raise TuneError(f"can't read the line {line!r}. Write it like: *_generator.cpp = taps.cpp -Iinclude")


def _literal(line: str, example: str) -> tuple[str, Any]:
    name, _, text = line.partition("=")
    try:
        return name.strip(), ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, TypeError):
        raise TuneError(f"can't read the line {line!r}. Write it like: {example}") from None


def _estimates(lines: list[str]) -> dict[str, dict[str, Any]]:
    example = "blur.image = (1080, 1920)"
    estimates: dict[str, dict[str, Any]] = {}
    for line in lines:
        name, value = _literal(line, example)
        generator, _, argument = name.partition(".")
        if not argument:
            raise TuneError(f"the line {line!r} needs a generator and an argument, like: {example}")
        estimates.setdefault(generator, {})[argument] = value
    return estimates


def _sizes(lines: list[str]) -> dict[str, list[dict[str, Any]]]:
    example = "blur = {'image': (33, 47)}"
    sizes: dict[str, list[dict[str, Any]]] = {}
    for line in lines:
        generator, size = _literal(line, example)
        if not isinstance(size, dict):
            raise TuneError(f"the line {line!r} needs a dict of shapes, like: {example}")
        sizes.setdefault(generator, []).append(size)
    return sizes
