"""The share of an application's time that tuning saves."""

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_halide_tune.common.tables import as_text
from pytest_halide_tune.common.units import times
from pytest_halide_tune.gate.decision import Role
from pytest_halide_tune.report.summary import Entry


@dataclass(frozen=True)
class Uplift:
    # The header, and then a line for each variant.
    table: tuple[tuple[str, ...], ...] = ()
    sentences: tuple[str, ...] = ()

    @property
    def lines(self) -> list[str]:
        return [*([*as_text(self.table), ""] if self.table else []), *self.sentences]


def describe(entries: Sequence[Entry], *, counts_calls: bool) -> Uplift:
    weighed = [(entry, entry.outcome) for entry in entries if entry.outcome and entry.usage is not None]
    shares = [
        (entry.usage or 0) * ((outcome.row(Role.MANUAL) or outcome.rows[0]).seconds if counts_calls else 1)
        for entry, outcome in weighed
    ]
    if not sum(shares):
        return Uplift((), ("No time saved can be given: no variant that was raced has a share in the usage file.",))
    if counts_calls:
        shares = [share / sum(shares) for share in shares]
    table, savings = [["variant", "share", "speedup", "time saved"]], []
    for (entry, outcome), share in zip(weighed, shares, strict=True):
        speedup = outcome.speedup.value if outcome.speedup else 1.0
        savings.append(share * (1 - 1 / speedup))
        table.append([entry.name, f"{share:.1%}", times(speedup) if outcome.speedup else "", f"{savings[-1]:.1%}"])
    whole = (
        "the time spent in these variants"
        if counts_calls
        else f"the total time, {sum(shares):.1%} of which is in these variants"
    )
    lines = [f"Time saved: {sum(savings):.1%} of {whole}."]
    if min(savings) < 0:
        lines.append(
            f"With manual kept where it is faster, as an export keeps it: "
            f"{sum(max(0, saving) for saving in savings):.1%}."
        )
    return Uplift(tuple(map(tuple, table)), tuple(lines))
