"""What is said of peak memory, code size, compile time, and the device's limit."""

from pytest_halide_tune.common.units import duration, size, times
from pytest_halide_tune.explain.roofline import Roofline
from pytest_halide_tune.gate.baselines import Costs
from pytest_halide_tune.gate.costs import Cost, CostChange
from pytest_halide_tune.gate.decision import Role
from pytest_halide_tune.gate.statistics import interval
from pytest_halide_tune.gate.verdict import Verdict


def describe_change(role: Role, change: CostChange) -> str:
    """Empty for one that is gated, and has not moved."""
    subject, unit = f"{role.value}'s {change.cost.value}", duration if change.cost is Cost.COMPILING else size
    if change.verdict is Verdict.INCOMPARABLE:
        return f"{subject} was not gated, since {'it' if change.now is None else 'the earlier one'} is not known."
    if change.now is None or change.earlier is None or change.now == change.earlier:
        return ""
    if change.verdict is Verdict.UNCHANGED and change.cost is Cost.COMPILING:
        return ""
    verbs: dict[Verdict | None, str] = {Verdict.REGRESSED: "regressed", Verdict.INCONCLUSIVE: "is inconclusive"}
    verb = verbs.get(change.verdict, "grew" if change.now > change.earlier else "fell")
    text = f"{subject} {verb}: {unit(change.now)} now, {unit(change.earlier)} earlier"
    if change.ratio or change.earlier:
        text += f", {interval(change.ratio) or times(change.now / change.earlier)}"
    if change.cost is Cost.COMPILING and not change.ratio:
        text += ", each timed once"
    return text + (f". The threshold is {change.threshold:g}%." if change.threshold is not None else ".")


def is_unraced(change: CostChange) -> bool:
    return change.cost is Cost.COMPILING and bool(change.verdict and change.earlier) and change.ratio is None


def describe(costs: Costs) -> str:
    amounts = (size(costs.peak_bytes), size(costs.code_bytes), duration(costs.compile_seconds))
    return ", ".join(f"{cost.value} {amount}" for cost, amount in zip(Cost, amounts, strict=True) if amount)


def share_of(limit: Roofline | None, seconds: float) -> str:
    if limit is None or not limit.seconds:
        return ""
    share = f"{100 * limit.seconds / seconds:.{0 if limit.seconds > 0.0095 * seconds else 1}f}"
    return f"~{share}% of {'bandwidth' if limit.bound_by == 'memory' else 'compute'}"


def describe_limit(limit: Roofline) -> str:
    return (
        f"By an estimate, any schedule must move {size(limit.bytes)}, which takes this device "
        f"{duration(limit.memory_seconds)}, and do {limit.operations:.2g} operations, which take "
        f"{duration(limit.arithmetic_seconds)}."
    )
