import os
import re
import subprocess
import sys
import tempfile

import pytest

from pytest_halide_tune.executor.local import locks
from pytest_halide_tune.executor.local.locks import CPU, LockRequest, holding

BUILD, RACE, GPU_RACE = LockRequest(), LockRequest(exclusive=(CPU,)), LockRequest(exclusive=("gpu",))


def waits(first, second):
    def refuse():
        raise TimeoutError

    try:
        with holding(first, refuse), holding(second, refuse):
            return False
    except TimeoutError:
        return True


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (BUILD, BUILD, False),
        (BUILD, RACE, True),
        (RACE, BUILD, True),
        (GPU_RACE, BUILD, False),
        (GPU_RACE, GPU_RACE, True),
    ],
)
def test_a_race_has_its_device_to_itself(first, second, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert waits(first, second) == expected


def test_the_run_that_is_waited_for_is_named(tmp_path):
    script = "import os, sys; from pytest_halide_tune.executor.local import locks\n"
    script += (
        "if not os.fork():\n with locks.holding(locks.LockRequest(), print): print(os.getpid(), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    # The fork outlives its parent, so it is no child of ours.
    with (
        subprocess.Popen(
            [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes
        ) as other,
        pytest.MonkeyPatch.context() as patch,
    ):
        pid, _ = other.stdout.readline().strip(), other.wait()
        assert not locks.other_holder().startswith(f"process {pid} ")
        patch.setattr(tempfile, "tempdir", str(tmp_path))
        assert re.fullmatch(rf"process {pid} \(python.*, in {tmp_path}\)", locks.other_holder())
        other.stdin.write("\n")
