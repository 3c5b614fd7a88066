import pytest

from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.baselines import Acceptance, Baseline, Identity, Record
from pytest_halide_tune.gate.obsolete import CollectedVariants, describe_obsolete, orphans
from pytest_halide_tune.store.device_kind import DeviceKind


@pytest.fixture
def why(tmp_path):
    for name in ("blur.py", "test_blur.py"):
        (tmp_path / name).touch()

    def ask(path="blur.py", test="test_blur.py::test_it #2", gain=1, ad_hoc=False, complete=("test_blur.py",)):
        collected = CollectedVariants(set(complete))
        collected.add(Variant("blur.py", "blur", {"gain": 1}), "test_blur.py::test_it")
        identity = Identity(Variant(path, "blur", {"gain": gain}), DeviceKind("cpu", "A CPU", ""), test)
        text = describe_obsolete(Baseline(identity, ad_hoc=ad_hoc), tmp_path, collected)
        return text and text.rpartition(": ")[2]

    return ask


def test_only_what_is_known_to_be_gone_is_obsolete(why):
    assert why() is why(gain=2, ad_hoc=True) is why(gain=2, complete=()) is None
    assert why(gain=2) == why(test="test_blur.py::test_old") == "test_blur.py no longer has it"
    assert why(path="old.py", complete=()) == "old.py is gone"


@pytest.mark.parametrize(("seconds", "has_heir"), [(1.0, True), (1.01, False)])
def test_an_equal_pipeline_that_was_recorded_in_the_same_second_is_no_heir(tmp_path, seconds, has_heir):
    def baseline(path, seconds):
        history = (Acceptance("2026-01-01T00:00:00+00:00", None, "manual", seconds, None, "a" * 64),)
        record = Record(None, "21.0.0", None, ((seconds,),), history)
        return Baseline(Identity(Variant(path, "blur", {}), DeviceKind("cpu", "A CPU", "")), {"manual": record})

    (tmp_path / "kept.py").write_text("blur")
    (orphan,) = orphans([baseline("gone.py", 1.0), baseline("kept.py", seconds)], tmp_path, CollectedVariants())
    assert orphan.has_heir is has_heir
