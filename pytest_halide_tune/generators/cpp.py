"""The front end for C++ generators, which drives a generator program. Only for use in a child."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_halide_tune.common import digest
from pytest_halide_tune.common.failure import Failure, FailureKind, JobError
from pytest_halide_tune.generators import front_end, wheel
from pytest_halide_tune.generators.cpp_compiler import SUFFIXES
from pytest_halide_tune.generators.front_end import BuildRequest, Catalog, Compiled, Dissection, Refusal, Rehearsal
from pytest_halide_tune.generators.sources import Sources, SourceTree
from pytest_halide_tune.generators.variant import Generator, Parameter, ParameterKind, as_text, with_preset
from pytest_halide_tune.jobs.child import enter_stage
from pytest_halide_tune.jobs.process import describe_exit
from pytest_halide_tune.pipeline import anatomy
from pytest_halide_tune.pipeline.anatomy import Definition, Printed

_STAGE_LINE = "halide-tune: "
_KINDS = {
    front_end.GENERATING: FailureKind.GENERATOR,
    front_end.AUTOSCHEDULING: FailureKind.AUTOSCHEDULER,
    front_end.COMPILING: FailureKind.COMPILE,
}
_REGISTRATION = re.compile(r"^[ \t]*HALIDE_REGISTER_GENERATOR\(\s*[^,]+,\s*(\w+)", re.MULTILINE)
_ALIAS = re.compile(r"^[ \t]*HALIDE_REGISTER_GENERATOR_ALIAS\(\s*(\w+)\s*,\s*(\w+)\s*,(.*?\})\s*\)", re.M | re.DOTALL)
_STRING_PAIR = re.compile(r'\{\s*"([^"]*)"\s*,\s*"([^"]*)"\s*\}')
_REFUSAL = re.compile(r"(Assertion|Condition failed|failed:).{0,40}?(?<![!\w])using_autoscheduler\(\)")


@dataclass(frozen=True)
class Program:
    """A generator program, ours or the user's, with what it was compiled from."""

    path: Path
    plugin: Path
    sources: Sources


def describe(tree: SourceTree, path: str, program: Program) -> Catalog:
    listing = Path(tempfile.gettempdir(), "generators.tsv")
    _run(tree, program, ["-p", str(program.plugin)], [["describe", listing]])
    parameters: dict[str, dict[str, Parameter]] = {}
    for kind, name, *rest in (line.split("\t") for line in listing.read_text(errors="replace").splitlines()):
        if kind == "generator":
            own = parameters[name] = {}
        else:
            own[name] = _parameter(*rest)
    generators = {name: Generator(name, own) for name, own in parameters.items()}
    if path.endswith(SUFFIXES):
        generators = _with_source_details(generators, tree.locate(path).read_text(errors="replace"))
    return Catalog(path, tuple(generators.values()), program.sources)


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
    detailed = {name: replace(one, declared_here=name in named_here) for name, one in generators.items()}
    for match in _REGISTRATION.finditer(source):
        if match[1] in detailed:
            detailed[match[1]] = replace(detailed[match[1]], line=line(match))
    for match in _ALIAS.finditer(source):
        only_literals = not _STRING_PAIR.sub("", match[3]).strip("{}, \t\r\n")
        if match[1] in detailed and match[2] in generators and only_literals:
            preset = replace(generators[match[2]], name=match[1], line=line(match), base=match[2])
            detailed[match[1]] = with_preset(preset, dict(_STRING_PAIR.findall(match[3])))
    return detailed


def rehearse(tree: SourceTree, request: BuildRequest, program: Program, generator: Generator) -> Rehearsal:
    serialized = Path(tempfile.gettempdir(), "pipeline.hlpipe")
    _run(tree, program, ["-p", str(program.plugin)], [["serialize", serialized, *_words(request, generator)]])
    # A user's program may find another libHalide on another machine. Its size tells, and is quicker than a hash.
    halide = _loaded_halide(program)
    return Rehearsal(digest.of_values(digest.of_file(serialized), halide and halide.stat().st_size), program.sources)


def dissect(tree: SourceTree, request: BuildRequest, program: Program, generator: Generator) -> Dissection | Refusal:
    listing = Path(tempfile.gettempdir(), "funcs.tsv")
    loop_nest = _generate(tree, request, program, generator, [["dissect", listing]])
    if isinstance(loop_nest, Refusal):
        return loop_nest
    funcs: list[Printed] = []
    for kind, *words in (line.split("\t") for line in listing.read_text(errors="replace").splitlines()):
        if kind == "func":
            funcs.append(Printed(words[0], int(words[1]), words[2] == "1", ()))
        else:
            dimensions = int(words[0])
            values, *rvars = words[1 + dimensions :]
            definition = Definition(tuple(words[1 : 1 + dimensions]), values, tuple(rvars))
            funcs[-1] = replace(funcs[-1], definitions=(*funcs[-1].definitions, definition))
    return Dissection(anatomy.read(funcs, f"{loop_nest}\n"), program.sources)


def build(tree: SourceTree, request: BuildRequest, program: Program, generator: Generator) -> Compiled | Refusal:
    folder = Path(tempfile.gettempdir())
    commands: list[Sequence[object]] = [["results", folder / "schedule", folder / "featurization"]]
    commands += [["inline", name] for name in request.inline]
    if request.replay is not None:
        commands += [["replay"], *(["step", *step] for step in request.replay)]
    if isinstance(refusal := _generate(tree, request, program, generator, commands), Refusal):
        return refusal
    code = (folder / "pipeline.o").read_bytes()
    if request.autoscheduler:
        schedule = (folder / "schedule").read_text(errors="replace")
        return Compiled(code, schedule, program.sources, (folder / "featurization").read_bytes())
    return Compiled(code, _loop_nest(tree, program, _words(request, generator)), program.sources)


def _words(request: BuildRequest, generator: Generator) -> list[str]:
    """What the plugin makes a pipeline of."""
    name, target, params = _invocation(request, generator)
    return [name, target, request.autoscheduler or "", *(word for pair in params.items() for word in pair)]


def _invocation(request: BuildRequest, generator: Generator) -> tuple[str, str, dict[str, str]]:
    # Never by a preset's own name: one that names an autoscheduler can't be made under another.
    params = {key: as_text(value) for key, value in (generator.preset | request.variant.params).items()}
    return generator.base or generator.name, f"{request.target}-no_runtime", params


def _generate(
    tree: SourceTree, request: BuildRequest, program: Program, generator: Generator, commands: list[Sequence[object]]
) -> str | Refusal:
    folder = Path(tempfile.gettempdir())
    name, target, params = _invocation(request, generator)
    arguments = ["-g", name, "-f", front_end.FUNCTION_NAME, "-n", "pipeline", "-e", "object", "-o", str(folder)]
    arguments += [f"target={target}", *(f"{key}={value}" for key, value in params.items())]
    if request.autoscheduler:
        # The list is split at commas, which a folder's name may hold.
        plugins = [folder / "autoscheduler.so", folder / "plugin.so"]
        plugins[0].symlink_to(_autoscheduler_library(program, request.autoscheduler))
        plugins[1].symlink_to(program.plugin)
        if request.applied.plugin:
            plugins.insert(1, folder / "applied.so")
            plugins[1].symlink_to(request.applied.plugin)
        arguments += ["-p", ",".join(map(str, plugins)), f"autoscheduler={request.autoscheduler}"]
        arguments += [f"autoscheduler.{key}={value}" for key, value in request.params_in(folder).items()]
        for argument, estimate in request.estimates.items():
            numbers = [one for span in estimate for one in span] if isinstance(estimate, tuple) else [float(estimate)]
            commands = [*commands, ["estimate", argument, *numbers]]
    try:
        return _run(
            tree, program, arguments, commands, lambda: request.stop_if_known((folder / "featurization").read_bytes())
        )
    except JobError as error:
        if error.kind is FailureKind.AUTOSCHEDULER:
            return Refusal(Failure(error.kind, str(error), front_end.AUTOSCHEDULING), program.sources)
        if not request.autoscheduler and _REFUSAL.search(str(error)):
            return Refusal(Failure(FailureKind.NO_MANUAL, str(error)), program.sources)
        raise


def _loop_nest(tree: SourceTree, program: Program, words: list[str]) -> str:
    with suppress(JobError):
        return _run(tree, program, ["-p", str(program.plugin)], [["loops", *words]])
    return ""


def _autoscheduler_library(program: Program, autoscheduler: str) -> Path:
    """A plugin only works with its own libHalide, and the user's program may have another than the wheel's."""
    ours = wheel.autoscheduler_library(autoscheduler)
    beside = (_loaded_halide(program) or ours).with_name(ours.name)
    return beside if beside.exists() else ours


def _loaded_halide(program: Program) -> Path | None:
    environment = _environment() | {"LD_TRACE_LOADED_OBJECTS": "1"}
    loaded = subprocess.run([program.path], env=environment, capture_output=True, text=True, errors="replace").stdout
    match = re.search(r"libHalide\.so\S* => (.+) \(0x", loaded)
    return Path(match[1]) if match else None


def _environment() -> dict[str, str]:
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(wheel.library("libHalide.so").parent)]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def _run(
    tree: SourceTree,
    program: Program,
    arguments: list[str],
    commands: Iterable[Sequence[object]],
    before_compiling: Callable[[], None] = lambda: None,
) -> str:
    """Gives what the program wrote to stderr."""
    command_file = Path(tempfile.gettempdir(), "request.tsv")
    command_file.write_text("\n".join("\t".join(map(str, words)) for words in commands), errors="surrogateescape")
    stage, lines = front_end.GENERATING, []
    enter_stage(stage)
    with subprocess.Popen(
        [program.path, *arguments],
        cwd=tree.root,
        env=_environment() | {"HALIDE_TUNE_REQUEST": str(command_file)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stderr or ():
            if (announced := line.rpartition(_STAGE_LINE)[2].strip()) in _KINDS:
                enter_stage(stage := announced)
                if stage == front_end.COMPILING:
                    with ExitStack() as on_error:
                        on_error.callback(process.kill)
                        before_compiling()
                        on_error.pop_all()
            else:
                lines.append(line)
    output = "".join(lines).strip()
    if process.returncode < 0:
        raise JobError(FailureKind.CRASH, f"{describe_exit(process.returncode)}\n{output}".strip())
    if process.returncode:
        raise JobError(_KINDS[stage], re.sub(r"Unhandled exception: (Error: ?)?", "", output).strip())
    return output
