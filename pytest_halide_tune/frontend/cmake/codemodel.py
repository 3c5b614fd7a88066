"""A build's targets, as CMake's file API describes them."""

import shlex
from pathlib import Path

import msgspec

from pytest_halide_tune.common.failure import TuneError

_CLIENT = "client-halide-tune"


class _Path(msgspec.Struct):
    path: str


class _Fragment(msgspec.Struct):
    fragment: str


class _Define(msgspec.Struct):
    define: str


class _Id(msgspec.Struct):
    id: str


class Folders(msgspec.Struct):
    source: str
    build: str


class CompileGroup(msgspec.Struct, rename="camel"):
    language: str
    source_indexes: list[int]
    compile_command_fragments: list[_Fragment] = []
    includes: list[_Path] = []
    defines: list[_Define] = []

    @property
    def flags(self) -> list[str]:
        own = [word for fragment in self.compile_command_fragments for word in shlex.split(fragment.fragment)]
        return [
            *own,
            *(f"-I{include.path}" for include in self.includes),
            *(f"-D{define.define}" for define in self.defines),
        ]


class _Node(msgspec.Struct):
    file: int
    line: int = 0


class _Backtraces(msgspec.Struct):
    files: list[str]
    nodes: list[_Node]


class Target(msgspec.Struct, rename="camel"):
    name: str
    id: str
    paths: Folders
    backtrace_graph: _Backtraces
    artifacts: list[_Path] = []
    dependencies: list[_Id] = []
    sources: list[_Path] = []
    compile_groups: list[CompileGroup] = []

    def line_in(self, file: Path) -> int:
        graph = self.backtrace_graph
        return next((node.line for node in graph.nodes if node.line and Path(graph.files[node.file]) == file), 1)


class CodeModel(msgspec.Struct):
    paths: Folders
    targets: list[Target]


def ask(build: Path) -> None:
    """The answer comes when CMake next runs there."""
    query = build / ".cmake/api/v1/query" / _CLIENT / "codemodel-v2"
    query.parent.mkdir(parents=True, exist_ok=True)
    query.touch()


def read(build: Path) -> CodeModel:
    replies = build / ".cmake/api/v1/reply"
    index = msgspec.json.decode(max(replies.glob("index-*.json")).read_bytes())
    model = msgspec.json.decode((replies / index["reply"][_CLIENT]["codemodel-v2"]["jsonFile"]).read_bytes())
    if len(model["configurations"]) > 1:
        raise TuneError(f"{build} holds several configurations. Make one with -G Ninja or -G 'Unix Makefiles'.")
    files = (replies / target["jsonFile"] for target in model["configurations"][0]["targets"])
    return CodeModel(
        msgspec.convert(model["paths"], Folders),
        [msgspec.json.decode(file.read_bytes(), type=Target) for file in files],
    )
