"""A process that has imported what a kind of job needs, and forks a child for each.

Starting Python and importing Halide or numpy is a third of a small build, and most of a verification. A fork of a
process that has done nothing else is as good as a fresh one, except that its memory lies where its siblings' does.
"""

import fcntl
import gc
import importlib
import json
import os
import resource
import select
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from pytest_halide_tune.executor.local import child

# `-m` would let a file in the user's folder stand in for numpy or halide.
_BOOTSTRAP = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv[1]];"
    "from pytest_halide_tune.executor.local.{} import main; main(*sys.argv[2:])"
)


def command(module: str, *arguments: object) -> list[str]:
    return [sys.executable, "-c", _BOOTSTRAP.format(module), str(Path(__file__).parents[3]), *map(str, arguments)]


def main(_scratch: str, descriptor: str, preload: str) -> None:
    """With nothing to preload, each child starts Python afresh. The scratch folder only shows in `ps` whose this is."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        for module in preload.split():
            importlib.import_module(module)
    except Exception:
        preload = ""  # Each job then meets the same error, and reports it.
    gc.freeze()  # A collection in a child would otherwise copy every page.
    requests = socket.socket(fileno=int(descriptor))
    # By child: a pipe that gets two lines, its id and how it ended, and is closed once it is gone.
    news: dict[int, int] = {}
    signal.signal(signal.SIGCHLD, lambda *_: _reap(news))
    while (request := socket.recv_fds(requests, 1 << 16, 6))[0]:
        folder, (pipe, *descriptors), *_ = request
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        if not (pid := os.fork()):
            try:
                for unwanted in (requests.detach(), pipe, *news.values()):
                    os.close(unwanted)
                _become_child(os.fsdecode(folder), bool(preload), *descriptors)
            finally:
                os._exit(1)
        news[pid] = pipe
        _tell(pipe, pid)
        for received in descriptors:
            os.close(received)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    os._exit(0)


def _reap(news: dict[int, int]) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            with suppress(OSError):
                os.killpg(ended[0], signal.SIGKILL)  # Whatever the job started and left.
            _tell(pipe := news.pop(ended[0]), os.waitstatus_to_exitcode(ended[1]))
            os.close(pipe)


def _tell(pipe: int, number: int) -> None:
    with suppress(BrokenPipeError):
        os.write(pipe, b"%d\n" % number)


def _become_child(
    folder: str, is_warm: bool, lifeline: int, stage: int, channel: int, log: int, variables: int
) -> NoReturn:
    os.setsid()
    _die_with_parent(lifeline)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    for stream in (1, 2):
        os.dup2(log, stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(json.loads(os.pread(variables, os.fstat(variables).st_size, 0)))
    os.close(variables)
    tempfile.tempdir = None
    if is_warm:
        child.main(folder, str(stage), str(channel))
    os.execv(sys.executable, command("child", folder, stage, channel))


def _die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this whole process group when the parent's end of the pipe closes.

    PR_SET_PDEATHSIG would spare the compilers and generator programs that a job starts.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    poller = select.poll()
    poller.register(lifeline)
    if poller.poll(0):
        os._exit(1)
