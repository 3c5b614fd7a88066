import math

from hypothesis import given
from hypothesis import strategies as st

from pytest_halide_tune.gate.bisection import Step, find_steps


def search(times):
    """None is a commit that does not build."""
    races = []

    def is_slower(before, after):
        races.append((before, after))
        return times[int(after)] > 1.03 * times[int(before)]

    return list(
        find_steps([str(n) for n in range(len(times))], lambda commit: bool(times[int(commit)]), is_slower)
    ), races


@given(st.integers(2, 300), st.sets(st.integers(1, 299), min_size=1, max_size=4))
def test_every_step_is_found_in_few_races(count, slow):
    slow = sorted({1 + step % (count - 1) for step in slow})
    steps, races = search([1.1 ** sum(step <= n for step in slow) for n in range(count)])
    assert steps == [Step(str(step - 1), str(step)) for step in slow]
    assert len(races) <= 2 * len(slow) * math.ceil(math.log2(count))


def test_commits_that_do_not_build_are_stepped_over_or_shared_in_the_blame():
    assert search([1, 1, None, None, 1, 2, 2])[0] == [Step("4", "5")]
    assert search([1, 1, None, None, 2, 2])[0] == [Step("1", "4", ("2", "3"))]


def test_a_gradual_slowdown_is_not_pinned_on_one_commit():
    assert search([1, 1.02, 1.04])[0] == [Step("0", "2", ("1",), is_gradual=True)]
