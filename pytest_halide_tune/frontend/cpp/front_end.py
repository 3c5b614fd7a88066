"""The front end for C++ generators, which drives a generator program. Only for use in a child."""

import json
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind, JobError
from pytest_halide_tune.frontend import interface, reader
from pytest_halide_tune.frontend.cpp.compiler import SUFFIXES
from pytest_halide_tune.frontend.cpp.program import Driver, Program, drive, run
from pytest_halide_tune.frontend.installation import Installation, libraries_of
from pytest_halide_tune.frontend.interface import BuildRequest, CachedFailure, Catalog, Compiled, Trace
from pytest_halide_tune.frontend.reader import Command
from pytest_halide_tune.frontend.variant import Generator, Parameter, ParameterKind, as_text, with_preset
from pytest_halide_tune.ir.model import Model
from pytest_halide_tune.ir.signature import FUNCTION_NAME

_ARGUMENT = "argument"
_CUSTOM_LOWERING = "halide-tune found custom lowering"
_REGISTRATION = re.compile(r"^[ \t]*HALIDE_REGISTER_GENERATOR\(\s*[^,]+,\s*(\w+)", re.MULTILINE)
_ALIAS = re.compile(r"^[ \t]*HALIDE_REGISTER_GENERATOR_ALIAS\(\s*(\w+)\s*,\s*(\w+)\s*,(.*?\})\s*\)", re.M | re.DOTALL)
_STRING_PAIR = re.compile(r'\{\s*"([^"]*)"\s*,\s*"([^"]*)"\s*\}')
_REFUSAL = re.compile(r"(Assertion|Condition failed|failed:).{0,40}?(?<![!\w])using_autoscheduler\(\)")


def registered_in(source: str) -> set[str]:
    """By its text, for when compiling it is not worth while."""
    return {match[1] for pattern in (_REGISTRATION, _ALIAS) for match in pattern.finditer(source)}


def describe(driver: Driver, path: str) -> Catalog:
    listing = Path(tempfile.gettempdir(), "generators.json")
    drive(driver, [["describe", listing]])
    generators = {
        name: Generator(
            name,
            {member: _parameter(kind, literal) for member, kind, literal in own if kind != _ARGUMENT},
            arguments=tuple(member for member, kind, _ in own if kind == _ARGUMENT),
        )
        for name, own in json.loads(listing.read_text(encoding="utf-8", errors="replace")).items()
    }
    if path.endswith(SUFFIXES):
        generators = _with_source_details(generators, driver.tree.locate(path).read_text(errors="replace"))
    return Catalog(path, tuple(generators.values()))


def _parameter(c_type: str, literal: str) -> Parameter:
    kind = {"bool": ParameterKind.BOOL, "float": ParameterKind.FLOAT, "double": ParameterKind.FLOAT}.get(c_type)
    if kind is None:
        kind = ParameterKind.INT if re.fullmatch(r"u?int(\d+_t)?", c_type) else ParameterKind.TEXT
    text = literal.strip('"') if c_type == "std::string" else literal.rpartition("::")[2]
    with suppress(ValueError):
        return Parameter(kind, Parameter(kind, None).convert(text.removesuffix("f") if c_type == "float" else text))
    return Parameter(kind, None)


def _with_source_details(generators: dict[str, Generator], source: str) -> dict[str, Generator]:
    """The program knows neither lines, nor which names are presets, nor which came from an extra source."""

    def line(match: re.Match[str]) -> int:
        return source.count("\n", 0, match.start()) + 1

    named_here = {name for name in generators if re.search(rf"\b{name}\b", source)} or set(generators)
    detailed = {name: replace(generator, declared_here=name in named_here) for name, generator in generators.items()}
    for match in _REGISTRATION.finditer(source):
        if match[1] in detailed:
            detailed[match[1]] = replace(detailed[match[1]], line=line(match))
    for match in _ALIAS.finditer(source):
        only_literals = not _STRING_PAIR.sub("", match[3]).strip("{}, \t\r\n")
        if match[1] in detailed and match[2] in generators and only_literals:
            preset = replace(generators[match[2]], name=match[1], line=line(match), base=match[2])
            detailed[match[1]] = with_preset(preset, dict(_STRING_PAIR.findall(match[3])))
    return detailed


def fingerprint(driver: Driver, request: BuildRequest) -> str:
    return _generate(driver, request, [])


def trace(driver: Driver) -> Trace:
    """What it was compiled from, and what it loads. What it opens as it runs can't be seen."""
    libraries = libraries_of(driver.program.path, driver.program.environment)
    files = [file for name, file in libraries.items() if file and not name.startswith("libHalide.so")]
    return Trace([*(str(driver.tree.locate(name)) for name in driver.program.inputs), *map(str, files)])


def model(driver: Driver, request: BuildRequest) -> Model:
    file = Path(tempfile.gettempdir(), "model.json")
    _generate(driver, request, [["model", file]])
    return reader.read_model(file)


def build(driver: Driver, request: BuildRequest) -> Compiled | CachedFailure:
    code, seconds, schedule, features, scheduled = (
        Path(tempfile.gettempdir(), name) for name in ("pipeline.o", "seconds", "schedule", "features", "model.json")
    )
    schedule.touch()
    features.touch()
    commands: list[Command] = [*request.preparation, ["compile", FUNCTION_NAME, code, seconds]]
    commands.append(["scheduled_model", scheduled] if request.is_rescheduled else ["loop_nest", schedule])
    plugins = []
    if request.replay is not None:
        commands += [["step", *step] for step in request.replay]
    elif request.applied.plugin:
        commands.append(["autoschedule", schedule, features, interface.EXPORTED])
        plugins.append(request.applied.plugin)
    elif request.autoscheduler:
        commands.append(["autoschedule", schedule, features, request.autoscheduler])
        plugins.append(_autoscheduler(driver.program.halide, request.autoscheduler))
    try:
        made = _generate(driver, request, commands, plugins, lambda: request.stop_if_known(features.read_bytes()))
    except JobError as error:
        if error.kind is not FailureKind.AUTOSCHEDULER:
            raise
        return CachedFailure(
            Failure(error.kind, str(error), interface.AUTOSCHEDULING), _fingerprint(driver.program, str(error))
        )
    lifted = reader.read_model(scheduled) if request.is_rescheduled else None
    source = schedule.read_text(errors="replace")
    return Compiled(code.read_bytes(), source, made, float(seconds.read_text()), features.read_bytes(), lifted)


def runtime(program: Program, target: str) -> bytes:
    folder = Path(tempfile.gettempdir())
    arguments = ["-r", "runtime", "-e", "object", "-o", str(folder), f"target={program.halide.spell(target)}"]
    run(program, folder, arguments, {})
    return (folder / "runtime.o").read_bytes()


def _autoscheduler(halide: Installation, name: str) -> Path:
    if library := halide.autoscheduler(name):
        return library
    raise JobError(
        FailureKind.AUTOSCHEDULER,
        f"the generator's Halide {halide.version} has no libautoschedule_{name.lower()}.so that can be found, and "
        "another Halide's won't do. Name its installation with --halide-root.",
    )


def _generate(
    driver: Driver,
    request: BuildRequest,
    commands: Sequence[Command],
    plugins: Sequence[Path] = (),
    before_compiling: Callable[[], None] = lambda: None,
) -> str:
    """Gives the pipeline's fingerprint."""
    folder, generator = Path(tempfile.gettempdir()), driver.generator
    assert generator
    target = driver.program.halide.spell(f"{driver.tree.target_for(request.variant, request.target)}-no_runtime")
    # Never by a preset's own name: one that names an autoscheduler can't be made under another.
    commands = [
        ["generate", generator.base or generator.name, target, request.shown_autoscheduler],
        ["serialize", folder / "serialized"],
        *(["param", name, as_text(value)] for name, value in (generator.preset | request.variant.params).items()),
        *(["autoscheduler_param", *pair] for pair in request.params_in(folder).items()),
        *commands,
    ]
    for argument, estimate in request.estimates.items():
        numbers = [number for span in estimate for number in span] if isinstance(estimate, tuple) else [float(estimate)]
        commands.append(["estimate", argument, *numbers])
    try:
        return _fingerprint(driver.program, drive(driver, commands, plugins, before_compiling))
    except JobError as error:
        if not request.autoscheduler and _REFUSAL.search(str(error)):
            raise JobError(FailureKind.NO_MANUAL, str(error)) from None
        raise


def _fingerprint(program: Program, output: str) -> str:
    # On a cluster's node, the program may find another libHalide. Its size tells, and is quicker than a hash.
    loaded = {} if program.halide.is_wheel else libraries_of(program.path, program.environment)
    sizes = [file.stat().st_size for name, file in loaded.items() if file and name.startswith("libHalide.so")]
    passes = digest.of_file(program.path) if _CUSTOM_LOWERING in output else None
    return digest.of_values(digest.of_file(Path(tempfile.gettempdir(), "serialized")), sizes, passes)
