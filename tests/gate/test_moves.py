import pytest

from pytest_halide_tune.frontend.variant import Variant
from pytest_halide_tune.gate.moves import Behaviour, MissingGenerator, follow, nearest_parameters

TODAY = Variant("new/soft.py", "blur", {"sigma": 1})
SAME, OTHER, CANNOT, UNKNOWN = Behaviour


def gone(path, name, **facts):
    return MissingGenerator(Variant(path, name, facts.pop("params", TODAY.params)), **facts)


def outcome(*candidates):
    behaviours = {missing.variant.path: behaviour for missing, behaviour in candidates}
    move = follow(TODAY, [missing for missing, _ in candidates], lambda variant: behaviours[variant.path])
    return move.match.path if move.match else [candidate.path for candidate in move.candidates]


@pytest.mark.parametrize(
    ("candidate", "behaviour", "expected"),
    [
        (gone("a.py", "blur", new_path="new/soft.py"), OTHER, "a.py"),
        (gone("old/soft.py", "blur"), CANNOT, "old/soft.py"),
        (gone("a.py", "box"), SAME, "a.py"),
        (gone("a.py", "blur"), OTHER, "a.py"),
        (gone("new/soft.py", "box"), OTHER, "new/soft.py"),
        (gone("a.py", "box", new_path="new/soft.py"), UNKNOWN, "a.py"),
        (gone("new/soft.py", "box"), CANNOT, "new/soft.py"),
        (gone("a.py", "box"), OTHER, "a.py"),
        (gone("a.py", "box"), CANNOT, []),
        (gone("a.py", "box", has_heir=True), SAME, []),
        (gone("old/soft.py", "blur", params={"sigma": 2}), SAME, "old/soft.py"),
        (gone("a.py", "box", params={"sigma": 2}), SAME, []),
    ],
)
def test_one_candidate_is_joined_or_left(candidate, behaviour, expected):
    assert outcome((candidate, behaviour)) == expected


def test_the_best_evidence_wins_and_a_tie_is_ambiguous():
    first, second, namesake = gone("a.py", "box"), gone("b.py", "mean"), gone("c.py", "blur")
    assert outcome((first, SAME), (second, SAME)) == ["a.py", "b.py"]
    assert outcome((first, SAME), (second, SAME), (namesake, SAME)) == "c.py"
    assert outcome((gone("a/soft.py", "blur"), OTHER), (gone("b/soft.py", "blur"), SAME)) == "b/soft.py"


def test_only_the_same_pipeline_passes_its_baseline_on():
    for behaviour in Behaviour:
        move = follow(TODAY, [gone("a.py", "blur")], lambda _, behaviour=behaviour: behaviour)
        assert move.is_another_pipeline == (behaviour is not SAME)


@pytest.mark.parametrize(
    ("today", "expected"),
    [({"sigma": 3, "fast": True}, 2), ({"sigma": 9, "fast": False}, 1), ({"radius": 8, "fast": False}, 1)],
)
def test_the_nearest_parameters_are_matched(today, expected):
    sets = [{"sigma": 2, "fast": False}, {"sigma": 8, "fast": False}, {"sigma": 2, "fast": True}]
    others = [Variant("a.py", "blur", params) for params in sets]
    assert nearest_parameters(Variant("a.py", "blur", today), others) == others[expected]
