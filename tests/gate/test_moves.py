import pytest

from pytest_halide_tune.gate.moves import Behaviour, Gone, follow
from pytest_halide_tune.generators.variant import Variant

TODAY = Variant("new/soft.py", "blur", {"sigma": 1})
SAME, OTHER, CANNOT, UNKNOWN = Behaviour


def gone(path, name, **facts):
    return Gone(Variant(path, name, facts.pop("params", TODAY.params)), **facts)


def outcome(*candidates):
    behaviours = {one.variant.path: behaviour for one, behaviour in candidates}
    move = follow(TODAY, [one for one, _ in candidates], lambda variant: behaviours[variant.path])
    return move.match.path if move.match else [one.path for one in move.candidates]


@pytest.mark.parametrize(
    ("candidate", "behaviour", "expected"),
    [
        (gone("a.py", "blur", new_path="new/soft.py"), OTHER, "a.py"),
        (gone("old/soft.py", "blur"), CANNOT, "old/soft.py"),
        (gone("a.py", "box"), SAME, "a.py"),
        (gone("a.py", "blur"), OTHER, ["a.py"]),
        (gone("new/soft.py", "box"), OTHER, ["new/soft.py"]),
        (gone("a.py", "box", new_path="new/soft.py"), UNKNOWN, ["a.py"]),
        (gone("new/soft.py", "box"), CANNOT, []),
        (gone("a.py", "box"), OTHER, []),
        (gone("a.py", "box", has_heir=True), SAME, []),
        (gone("old/soft.py", "blur", params={"sigma": 2}), SAME, []),
    ],
)
def test_one_candidate_is_joined_doubted_or_left(candidate, behaviour, expected):
    assert outcome((candidate, behaviour)) == expected


def test_the_best_evidence_wins_and_a_tie_is_ambiguous():
    first, second, namesake = gone("a.py", "box"), gone("b.py", "mean"), gone("c.py", "blur")
    assert outcome((first, SAME), (second, SAME)) == ["a.py", "b.py"]
    assert outcome((first, SAME), (second, SAME), (namesake, SAME)) == "c.py"
    assert outcome((gone("a/soft.py", "blur"), OTHER), (gone("b/soft.py", "blur"), SAME)) == "b/soft.py"


def test_one_that_only_takes_the_same_arguments_is_named_and_holds_nothing_back():
    move = follow(
        TODAY, [gone("a.py", "box"), gone("b.py", "mean")], lambda one: OTHER if one.path == "a.py" else CANNOT
    )
    assert not (move.match or move.is_ambiguous)
    assert "a.py::box" in str(move) and "b.py" not in str(move)
