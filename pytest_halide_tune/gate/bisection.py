"""Finds where, in a line of commits, the code became slower. It takes nothing but the verdicts of races."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    before: str
    after: str
    # Commits between the two, which either could not be raced or each add too little to be told apart.
    between: tuple[str, ...] = ()
    is_gradual: bool = False


def find_steps(
    commits: Sequence[str], works: Callable[[str], bool], is_slower: Callable[[str, str], bool]
) -> Iterator[Step]:
    """Oldest first. The last of `commits` is known to be slower than the first. Both halves are always raced."""
    inner = sorted(range(1, len(commits) - 1), key=lambda index: abs(2 * index - len(commits) + 1))
    middle = next((index for index in inner if works(commits[index])), None)
    halves = [] if middle is None else [commits[: middle + 1], commits[middle:]]
    slower = [half for half in halves if is_slower(half[0], half[-1])]
    for half in slower:
        yield from find_steps(half, works, is_slower)
    if not slower:
        yield Step(commits[0], commits[-1], tuple(commits[1:-1]), is_gradual=bool(halves))
