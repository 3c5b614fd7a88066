import tempfile

import pytest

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
