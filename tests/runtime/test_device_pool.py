import pytest

from pytest_halide_tune.devices.device import Hardware
from pytest_halide_tune.runtime.device_pool import DeviceLostError, DevicePool

GPUS = [Hardware("A GPU", 80, index=index) for index in range(2)]


def test_a_job_goes_to_the_least_busy():
    pool = DevicePool(GPUS)
    with pool.take() as busy:
        assert busy not in (pool.pick(), pool.pick())


def test_the_last_device_is_never_retired():
    pool = DevicePool(GPUS)
    assert [pool.retire(gpu, "it smokes") for gpu in GPUS] == [True, False]
    assert (pool.pick(), len(pool.news()), pool.news()) == (GPUS[1], 1, [])
    with pytest.raises(DeviceLostError), pool.take(GPUS[0]):
        pass
