"""Numbers as people read them."""

from pytest_halide_tune.gate.statistics import Ratio


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, scale = next(
        (pair for pair in (("s", 1), ("ms", 1e3), ("us", 1e6)) if seconds * pair[1] >= 0.9995), ("ns", 1e9)
    )
    value = seconds * scale
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f} {unit}"


def interval(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    digits = 3 if abs(ratio.value - 1) < 0.1 else 2
    high = f"{ratio.high:.{digits}f}" if ratio.high < 1000 * ratio.value else "inf"
    return f"{ratio.value:.{digits}f}x [{ratio.low:.{digits}f}, {high}]"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
