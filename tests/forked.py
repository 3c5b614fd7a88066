"""Runs pytest in a fork of a process that has imported it and the plugin, which is half of what a short run costs."""

import multiprocessing
import os
import sys
import tempfile

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["pytest", "pytest_benchmark.plugin", "xdist.plugin", "pytest_halide_tune.plugin.session"]
)


def run_pytest(arguments, folder, environment, seconds):
    """Gives the exit status and the output."""
    with tempfile.NamedTemporaryFile("r", errors="replace") as output:
        process = _FORKS.Process(target=_main, args=([*map(str, arguments)], str(folder), environment, output.name))
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        return process.exitcode, output.read()


def _main(arguments, folder, environment, output):
    import pytest

    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.argv = [pytest.__file__, *arguments]
    sys.path[:] = [
        folder,
        environment["PYTHONPATH"],
        *(one for one in sys.path if one.startswith((sys.prefix, sys.base_prefix))),
    ]
    sys.dont_write_bytecode, sys.pycache_prefix = False, environment["PYTHONPYCACHEPREFIX"]
    sys.exit(pytest.main(["-W", "ignore:Module already imported", *arguments]))
