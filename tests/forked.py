"""Runs pytest or halide-tune in a fork of a process that has imported them, and lends it forkservers that are running.

Starting those processes is most of what a short run costs.
"""

import contextlib
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import _pytest.config
import pooled

from pytest_halide_tune import cli
from pytest_halide_tune.executor.local import children as jobs
from pytest_halide_tune.executor.local.child import WithHalide
from pytest_halide_tune.runtime.call import PipelineJob

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *(f"_pytest.{name}" for name in _pytest.config.default_plugins),
        *("pytest", "pytest_benchmark.plugin", "xdist.plugin", "xdist.looponfail", "pdb", "unittest"),
        "pytest_halide_tune.cli.commands",
        *(f"pytest_halide_tune.plugin.{name}" for name in ("session.tune_session", "session.exporting")),
        *(f"pytest_halide_tune.plugin.collection.{name}" for name in ("generator_files", "parametrization")),
    ]
)


_lent = {}

# Every run would compile the same few C files of ours.
_COMPILED_ONCE = """
from pathlib import Path
from pytest_halide_tune.common import digest
from pytest_halide_tune.runtime.linking import Linker
from pytest_halide_tune.store.files import write_atomically

def compile_c(self, source, *flags, compile=Linker.compile_c):
    kept = Path(__file__).with_name(f"compiled-{source.stem}-{digest.of_values(flags)}")
    library = self.folder / f"{source.stem}.so"
    if not kept.exists():
        write_atomically(kept, compile(self, source, *flags).read_bytes())
    elif not library.exists():
        write_atomically(library, kept.read_bytes())
    return library

Linker.compile_c = compile_c
"""


@contextlib.contextmanager
def lending_forkservers(environment):
    shared = Path(environment["PYTHONPATH"].partition(":")[0])
    (shared / "compiled_once.py").write_text(_COMPILED_ONCE)
    with contextlib.ExitStack() as cleanup:
        for job, more in ((WithHalide, ""), (PipelineJob, " compiled_once")):
            variables = jobs.environment_of(job, environment)
            server = cleanup.enter_context(contextlib.closing(jobs.Forkserver(shared, job.PRELOAD + more, variables)))
            _lent[jobs.forkserver_key(job.PRELOAD, variables)] = server.requests
        yield


def run(program, arguments, folder, environment, seconds, pool=None):
    """Gives the exit status and the output."""
    with tempfile.NamedTemporaryFile("r", errors="replace") as output:
        given = (program, [*map(str, arguments)], str(folder), environment, output.name, _lent, pool)
        process = _FORKS.Process(target=_main, args=given)
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        return process.exitcode, output.read()


def _main(program, arguments, folder, environment, output, lent, pool):
    import pytest

    if pool:
        pooled.use(pool)

    def requests(children, *asked, own=jobs.ChildProcesses._requests):
        return lent.get(jobs.forkserver_key(*asked)) or own(children, *asked)

    jobs.ChildProcesses._requests = requests
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.argv = [pytest.__file__, *arguments]
    sys.path[:] = [
        folder,
        *environment["PYTHONPATH"].split(":"),
        *(path for path in sys.path if path.startswith((sys.prefix, sys.base_prefix))),
    ]
    sys.dont_write_bytecode, sys.pycache_prefix = False, environment["PYTHONPYCACHEPREFIX"]
    if program == "halide-tune":
        import shortcuts

        shortcuts.take()
        sys.argv[0] = program
        sys.exit(cli.main())
    sys.exit(pytest.main(["-W", "ignore:Module already imported", *arguments]))
