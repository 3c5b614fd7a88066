import pytest

from pytest_halide_tune.gate.baselines import Baseline, Identity
from pytest_halide_tune.gate.obsolete import Census, describe_obsolete
from pytest_halide_tune.generators.variant import Variant
from pytest_halide_tune.store.device_kind import DeviceKind


@pytest.fixture
def why(tmp_path):
    for name in ("blur.py", "test_blur.py"):
        (tmp_path / name).touch()

    def ask(path="blur.py", test="test_blur.py::test_it #2", gain=1, ad_hoc=False, complete=("test_blur.py",)):
        census = Census(set(complete))
        census.add(Variant("blur.py", "blur", {"gain": 1}), "test_blur.py::test_it")
        identity = Identity(Variant(path, "blur", {"gain": gain}), DeviceKind("cpu", "A CPU", ""), test)
        text = describe_obsolete(Baseline(identity, ad_hoc=ad_hoc), tmp_path, census)
        return text and text.rpartition(": ")[2]

    return ask


def test_only_what_is_known_to_be_gone_is_obsolete(why):
    assert why() is why(gain=2, ad_hoc=True) is why(gain=2, complete=()) is None
    assert why(gain=2) == why(test="test_blur.py::test_old") == "test_blur.py no longer has it"
    assert why(path="old.py", complete=()) == "old.py is gone"
