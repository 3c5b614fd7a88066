import pytest

from pytest_halide_tune.common.diagnosis import explain
from pytest_halide_tune.common.failure import Failure, FailureKind


@pytest.mark.parametrize(
    "failure",
    [
        Failure(FailureKind.HANG, "all its threads are waiting for each other"),
        Failure(FailureKind.RUN, "The folded storage dimension y of b was accessed out of order by loop out.s0.y."),
        Failure(FailureKind.RUN, "The fold factor (2) of dimension y of b is too small to store the required region"),
    ],
)
def test_a_fold_that_is_too_tight_is_named_whichever_thread_wins(failure):
    assert all(word in explain(failure) for word in ("hangs", "async()", "fold_storage()"))
