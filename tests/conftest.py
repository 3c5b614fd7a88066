"""Fixtures for tests that run the product as a user does: a real pytest, real Halide and a real store."""

import ctypes
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import forked
import pooled
import pytest
from direct import Direct

from pytest_halide_tune.devices.device import Backend
from pytest_halide_tune.devices.selection import select
from pytest_halide_tune.frontend.source_tree import SourceTree
from pytest_halide_tune.store.files import write_atomically
from pytest_halide_tune.store.store import Store
from pytest_halide_tune.verify.context import plain_context, plain_executor

REPOSITORY = Path(__file__).parents[1]
# No search, unless a test asks for one.
QUICK = ("--halide-autoschedulers=none", "--halide-candidates=0", "--halide-edits=0")

# `work` makes it slower without changing its output, by so much that no amount of noise can hide it.
BLUR = """
import halide as hl
{prelude}

@hl.generator(name="blur")
class Blur:
    gain = hl.GeneratorParam(1.0)
    flip = hl.GeneratorParam(False)
    image = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        x, y, xi, yi = hl.vars("x y xi yi")
        value = (self.image[x, y] + self.image[x + 1, y]) * hl.f32(self.gain)
        work = {work}
        if work:
            ballast, r = hl.Func("ballast"), hl.RDom([(0, work)], "r")
            ballast[x, y] = value
            ballast[x, y] = hl.sin(ballast[x, y] + r.x)
            value = hl.select(ballast[x, y] > 2, 0.0, value)
        self.out[x, y] = {result}
        self.image.set_estimates([(0, 129), (0, 64)])
        self.out.set_estimates([(0, 128), (0, 64)])
        if self.using_autoscheduler():
            return
        if self.target().has_gpu_feature():
            self.out.gpu_tile(x, y, xi, yi, 8, 8, hl.TailStrategy.GuardWithIf)
        else:
            self.out.vectorize(x, 8, hl.TailStrategy.GuardWithIf)
"""

# These halve the time of most tests, and change nothing that one looks at. With NO_SHORTCUTS a race is as users get it.
SHORTCUTS = """
import dataclasses, gc, os, pytest

gc.disable()
gc.collect = lambda *_: 0

def hurried(race):
    gate = dataclasses.replace(race.gate, race_seconds=min(race.gate.race_seconds, 2), suspect_seconds=2)
    return dataclasses.replace(race, gate=gate)

def take():
    from pytest_halide_tune.export import checking, choice
    from pytest_halide_tune.gate import final_race
    from pytest_halide_tune.explain import profiling, roofline
    from pytest_halide_tune.measure import race
    from pytest_halide_tune.runtime import call

    race.RaceJob.PRELOAD = call.PipelineJob.PRELOAD  # Forks, in place of new processes.
    final_race._ASKED_SECONDS, final_race._REPORTED_SECONDS = (0.01, 0.04), 0.002
    final_race._CONTENDER_SECONDS = race._WARM_UP_SECONDS = 0.002
    # Code that is nearly as fast as the earlier would otherwise be raced for up to 90 s.
    final_race.Race.run = lambda self, run=final_race.Race.run: run(hurried(self))
    final_race._SPEEDUP_PROCESSES = 0
    profiling._BRIEF = profiling._THOROUGH = (1, 0.1)
    roofline.estimate = lambda *_: None  # Each store would measure the device again.
    choice._RACE_SECONDS, checking._TIMING_SECONDS = 0.3, 0.01

@pytest.hookimpl(tryfirst=True)
def pytest_benchmark_generate_machine_info():
    return {}  # py-cpuinfo takes a second.

def pytest_sessionstart(session):
    if session.config.pluginmanager.has_plugin("halide-tune-session") and "NO_SHORTCUTS" not in os.environ:
        take()
"""


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and the runs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.option.markexpr != "cuda":
        import hypothesis

        hypothesis.settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
        hypothesis.settings.load_profile("quick")


def pytest_ignore_collect(collection_path, config):
    """`-m cuda` is for a machine that may have only the product's own dependencies."""
    is_another = collection_path.name.startswith("test_") and collection_path.name != "test_card.py"
    return True if config.option.markexpr == "cuda" and (is_another or collection_path.name == "cluster") else None


def pytest_itemcollected(item):
    if "project" not in item.fixturenames and item.path.parent.name != "end_to_end":
        item.add_marker("quick")


class Run:
    def __init__(self, done, json_file):
        self.status, self.text = done.returncode, done.stdout
        self.benchmarks = json.loads(json_file.read_text() or "{}").get("benchmarks", []) if json_file.exists() else []
        self.rows = [benchmark["extra_info"]["halide"] for benchmark in self.benchmarks]
        assert "INTERNALERROR" not in self.text, self.text
        assert "a fault in halide-tune" not in self.text or "planted fault" in self.text, self.text
        assert not re.search(r"pytest_halide_tune/\S+\.py(:\d+:|\", line)", self.text), self.text

    def expect(self, status, *phrases):
        assert self.status == status, self.text
        for phrase in phrases:
            assert phrase in self.text, f"{phrase!r} is not in:\n{self.text}"
        return self

    def row(self, role):
        (row,) = (row for row in self.rows if row["role"] == role)
        return row

    @property
    def verdicts(self):
        return {row["role"]: row["verdict"] for row in self.rows if row["verdict"]}

    @property
    def ids(self):
        return [line for line in self.text.splitlines() if re.fullmatch(r"\S.*::\S+", line)]


class Project:
    """A user's folder."""

    def __init__(self, folder, environment, pool=None):
        self.folder, self._pool = folder, pool
        self.environment = self._usual_environment = environment
        self.store = folder / ".halide-tune"
        self.write("pytest.ini", "[pytest]\n")

    def always(self, variables):
        self.environment = self._usual_environment = self.environment | variables
        self._pool = None

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = text.splitlines()
        indent = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
        path.write_text("\n".join(line[indent:] for line in lines) + "\n")
        return path

    def blur(self, name="blur_generator.py", work=0, result="-value if self.flip else value", prelude=""):
        return self.write(name, BLUR.format(work=work, result=result, prelude=prelude))

    def awkward(self, name):
        (path,) = REPOSITORY.glob(f"tests/awkward_generators/{name}_generator.*")
        shutil.copy(path, self.folder)

    def run(self, *command, **environment):
        json_file = self.folder.parent / "rows.json"
        json_file.unlink(missing_ok=True)
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        return Run(done, json_file)

    def pytest(self, *arguments, **environment):
        return self._python("pytest", arguments, environment) or self.run(
            sys.executable, "-m", "pytest", *arguments, **environment
        )

    def cli(self, *arguments):
        return self._python("halide-tune", arguments, {}) or self.run(
            Path(sys.executable).with_name("halide-tune"), *arguments
        )

    def _python(self, program, arguments, environment):
        """Runs it in a fork. None if the run depends on how its process starts or ends."""
        is_special = any(name.startswith(("LD_", "PYTHON", "NO_SHORTCUTS")) for name in environment)
        is_special |= "NO_SHORTCUTS" in self.environment or self.environment is not self._usual_environment
        if is_special or any(str(argument).startswith(("--halide-ray", "-n", "-W")) for argument in arguments):
            return None
        (json_file := self.folder.parent / "rows.json").unlink(missing_ok=True)
        pool = self._pool if pooled.suits(arguments, self.folder, environment) else None
        status, text = forked.run(program, arguments, self.folder, self.environment | environment, 600, pool)
        return Run(subprocess.CompletedProcess(arguments, status, text), json_file)

    def tune_arguments(self, *arguments):
        return ["--halide-tune", f"--benchmark-json={self.folder.parent / 'rows.json'}", *QUICK, *arguments]

    def tune(self, *arguments, **environment):
        return self.pytest(*self.tune_arguments(*arguments), **environment)

    def start(self, *arguments):
        command = [sys.executable, "-m", "pytest", "--halide-tune", *QUICK, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **pipes)

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return self.run("git", *identity, *arguments).expect(0).text

    def commit(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "Work")

    def baselines(self):
        return {path: path.read_bytes() for path in sorted(self.store.glob("baselines/*/*/*.json"))}

    def builds(self):
        """Changes whenever anything is built."""
        return {path: path.stat().st_mtime_ns for path in self.store.glob("cache/*/build/*/*.entry")}

    def candidates(self):
        """As `builds`, without the profiled ones that a baseline keeps."""

        def is_profiled(entry):
            name = json.loads(entry.read_bytes().partition(b"\n")[2])["candidate"]["code"]["pipeline"]
            return b"halide_profiler_thread_state" in (self.store / "objects" / f"{name}.o").read_bytes()

        return {path: time for path, time in self.builds().items() if not is_profiled(path)}

    def children(self):
        """Live processes that work for this project's store."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                # A fork of a lent forkserver shows whose it is only by its folder.
                signs = (process / "cmdline").read_bytes() + bytes((process / "cwd").readlink())
                if os.fsencode(self.store) in signs:
                    found.append(int(process.name))
            except OSError:
                continue
        return found


@pytest.fixture(scope="session")
def environment(tmp_path_factory, _children_keep_bytecode):
    shared = tmp_path_factory.mktemp("shared")
    (shared / "shortcuts.py").write_text(SHORTCUTS)
    unwanted = ("PYTEST_", "GITHUB_", "HL_", "RAY_", "EMULATED_CUDA_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)} | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(shared),
        "PYTEST_ADDOPTS": "-p no:hypothesispytest",
        "PYTEST_PLUGINS": "shortcuts",
        # Device locks of its own, so that parallel tests don't queue. None depends on a quiet machine.
        "TMPDIR": str(shared),
        "COLUMNS": "200",
        # So that the default device is the CPU on a machine with a card too.
        "CUDA_VISIBLE_DEVICES": "",
        "OPENBLAS_NUM_THREADS": "1",  # Its threads spin after each import of numpy.
    }
    with forked.lending_forkservers(variables):
        yield variables


@pytest.fixture(scope="session", autouse=True)
def _children_keep_bytecode(tmp_path_factory):
    """In CI nothing is installed with any, so each job's process would compile numpy."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("PYTHONPYCACHEPREFIX", str(_for_all_workers(tmp_path_factory) / "bytecode"))
        yield


def _for_all_workers(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture
def project(tmp_path, environment, tmp_path_factory):
    return Project(tmp_path / "project", environment, _for_all_workers(tmp_path_factory) / "pool")


@pytest.fixture
def cpp_programs(project, tmp_path_factory):
    """Shares compiled C++ among the tests that are not about compiling it. The cache checks each by its hash."""
    pool = _for_all_workers(tmp_path_factory) / "cpp_programs"

    def copy(source, destination):
        for entry in source.glob("cache/v*/storedbinary/*/*.entry"):
            name = json.loads(entry.read_bytes().partition(b"\n")[2])["name"]
            for file in (source / "objects" / f"{name}.o", entry):
                write_atomically(destination / file.relative_to(source), file.read_bytes())

    copy(pool, project.store)
    yield
    copy(project.store, pool)


def _need(what, present):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


@pytest.fixture(scope="session")
def need():
    return _need


@pytest.fixture(scope="session")
def opencl():
    """The option that selects it."""
    try:
        ctypes.CDLL("libOpenCL.so.1")
        present = any(Path("/etc/OpenCL/vendors").glob("*.icd"))
    except OSError:
        present = False
    _need("OpenCL (pocl-opencl-icd and ocl-icd-libopencl1)", present)
    return "--halide-device=opencl"


@pytest.fixture(scope="session")
def program():
    """Gives the path of a program that a test can't do without."""

    def find(name):
        _need(name, path := shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}"))
        return path

    return find


@pytest.fixture(scope="session")
def emulated_cuda(program, environment):
    """Variables that give a process a container's libraries: libcuda.so.1 and no libcuda.so; NVML; and cupy."""
    program("g++")
    command = [REPOSITORY / "scripts" / "emulated-cuda", "printenv", "LD_LIBRARY_PATH", "EMULATED_CUDA_PTXAS"]
    folders, ptxas = subprocess.check_output(command, env=environment, text=True).splitlines()
    _need("ptxas (nvidia-cuda-nvcc-cu12)", ptxas)
    variables = {
        "LD_LIBRARY_PATH": ":".join(folder for folder in folders.split(":") if not folder.endswith("/development")),
        "PYTHONPATH": f"{environment['PYTHONPATH']}:{REPOSITORY / 'tests' / 'emulated_cuda' / 'stand_in'}",
        "EMULATED_CUDA_PTXAS": ptxas,
        "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5",
    }
    with forked.lending_forkservers(environment | variables):
        yield variables


@pytest.fixture(scope="session")
def cuda_header(need):
    wheels = importlib.util.find_spec("nvidia")
    found = [path for folder in wheels.submodule_search_locations for path in Path(folder).glob("*/include/cuda.h")]
    need("cuda.h (nvidia-cuda-runtime-cu12)", found)
    return found[0]


@pytest.fixture(scope="session")
def halide_19(repository):
    """The 19 wheel, unpacked, as a team's own Halide. scripts/test fetches it."""
    folder = Path(sys.prefix, "halide-19", "halide")
    _need(f"Halide 19, in {folder},", folder.is_dir())
    return folder


@pytest.fixture(scope="session")
def context(tmp_path_factory, repository):
    """The product's machinery on the CPU, with the repository as its tree, for tests that start no pytest."""
    with plain_executor(store := Store(tmp_path_factory.mktemp("context"))) as executor:
        yield plain_context(store, executor, SourceTree(repository), select(executor, Backend.CPU, None))


@pytest.fixture
def direct(context, tmp_path):
    return Direct(context, tmp_path)


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    return request.getfixturevalue("opencl") if request.param == "opencl" else "--halide-device=cpu"


@pytest.fixture(scope="session")
def repository():
    return REPOSITORY
