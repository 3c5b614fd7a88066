"""Numbers as people read them."""

import math


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, scale = next(
        (pair for pair in (("s", 1), ("ms", 1e3), ("us", 1e6)) if seconds * pair[1] >= 0.9995), ("ns", 1e9)
    )
    value = seconds * scale
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f} {unit}"


def size(count: float | None) -> str:
    if count is None:
        return ""
    power = next((power for power in (3, 2, 1) if count >= 1000 * 1024 ** (power - 1)), 0)
    return f"{count / 1024**power:.3g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def decimals(ratio: float, least: int = 2) -> int:
    """Enough for two significant digits."""
    return max(least, 1 - math.floor(math.log10(ratio))) if 0 < ratio < 1 else least


def times(ratio: float, least: int = 2) -> str:
    return f"{ratio:.{decimals(ratio, least)}f}x"
