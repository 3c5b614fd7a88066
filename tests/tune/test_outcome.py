from pytest_halide_tune.gate.decision import Role, Row
from pytest_halide_tune.measure.race import Timing
from pytest_halide_tune.tune.outcome import Outcome


def test_thinned_samples_still_pair_up():
    rows = tuple(
        Row(role, None, None, (Timing(tuple(range(start, start + 100)), 1, 0),))
        for role, start in ((Role.MANUAL, 0), (Role.TUNED, 1000))
    )
    outcome = Outcome(**dict.fromkeys(Outcome.__dataclass_fields__) | {"rows": rows})
    assert outcome.thinned(1) is outcome
    (manual,), (tuned,) = (row.samples for row in outcome.thinned(10**6).rows)
    assert (len(manual), {b - a for a, b in zip(manual, tuned, strict=True)}) == (10, {1000})
