"""Where the marks of the report's charts go. The template draws them; nothing here is markup."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pytest_halide_tune.common.units import duration, times
from pytest_halide_tune.gate.statistics import Ratio

WIDTH = 520
_ROW = 26
_TOP = 8
_BOTTOM = 36
_RIGHT = 24
_PLOT_HEIGHT = 190
_BINS = 48
_MOST_TICKS = 6
_LONGEST_LABEL = 20
_MOST_ROWS = 20


@dataclass(frozen=True)
class Mark:
    """A dot if it has one point, and otherwise a line or an outline. `style` is a class of the page."""

    style: str
    points: tuple[tuple[float, float], ...]
    title: str = ""


@dataclass
class Chart:
    caption: str
    height: int
    left: int
    x_title: str
    # Positions, with their labels.
    x_ticks: list[tuple[float, str]] = field(default_factory=list)
    y_ticks: list[tuple[float, str]] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    # Styles, with their names.
    legend: list[tuple[str, str]] = field(default_factory=list)

    @property
    def bottom(self) -> int:
        return self.height - _BOTTOM


class _Scale:
    def __init__(
        self, values: Iterable[float], start: float, end: float, *, log: bool = True, least_margin: float = 0.02
    ) -> None:
        self._warp: Callable[[float], float] = math.log if log else float
        warped = sorted(map(self._warp, values))
        margin = max(0.05 * (warped[-1] - warped[0]), least_margin)
        self._low, self._high = warped[0] - margin, warped[-1] + margin
        self._start, self._end, self._log = start, end, log

    def __call__(self, value: float) -> float:
        share = (self._warp(value) - self._low) / (self._high - self._low)
        return round(self._start + min(1, max(0, share)) * (self._end - self._start), 1)

    def ticks(self, label: Callable[[float], str]) -> list[tuple[float, str]]:
        low, high = (math.exp(self._low), math.exp(self._high)) if self._log else (self._low, self._high)
        if self._log and high > 5 * low:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            options = [
                [d * 10.0**p for p in powers[::skip] for d in digits]
                for digits, skip in (((1, 2, 5), 1), ((1,), 1), ((1,), 3))
            ]
        else:
            power = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
            steps = [digit * power for digit in (1, 2, 5, 10)]
            options = [[step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)] for step in steps]
        within = [[value for value in values if low <= value <= high] for values in options]
        chosen = next((some for some in within if len(some) <= _MOST_TICKS), within[-1])
        return [(self(tick), label(tick)) for tick in chosen]


def _rows(caption: str, x_title: str, labels: Sequence[str]) -> tuple[Chart, list[float]]:
    chart = Chart(caption, _TOP + _ROW * len(labels) + _BOTTOM, 150, x_title)
    short = (
        label if len(label) <= _LONGEST_LABEL else f"{label[:8]}\u2026{label[9 - _LONGEST_LABEL :]}" for label in labels
    )
    chart.y_ticks = [(_TOP + _ROW * (index + 0.5), label) for index, label in enumerate(short)]
    return chart, [y for y, _ in chart.y_ticks]


def intervals(caption: str, x_title: str, ratios: Sequence[tuple[str, str, Ratio]]) -> Chart:
    """Each is a label, a style and a ratio."""
    chart, ys = _rows(f"{caption}, with 95% intervals", x_title, [label for label, *_ in ratios])
    # An interval from a noisy race can be endless, and must not squeeze the others.
    ends = [min(max(end, ratio.value / 3), ratio.value * 3) for *_, ratio in ratios for end in (ratio.low, ratio.high)]
    x = _Scale([0.95, 1.05, *ends], chart.left, WIDTH - _RIGHT)
    chart.x_ticks = x.ticks(lambda value: f"{value:.3g}x")
    chart.marks.append(Mark("rule", ((x(1), _TOP), (x(1), chart.bottom))))
    for y, (label, style, ratio) in zip(ys, ratios, strict=True):
        value, low, high = ratio.value, ratio.low, ratio.high
        title = f"{label}: {times(value, 3)}, from {times(low, 3)} to {times(high, 3)}"
        chart.marks += [Mark(f"line {style}", ((x(low), y), (x(high), y)), title), Mark(style, ((x(value), y),), title)]
    return chart


def distributions(samples: Sequence[tuple[str, str, Sequence[float]]]) -> Chart:
    """Each is a label, a style and seconds."""
    labels = [label for label, *_ in samples]
    chart, ys = _rows("Samples, with their medians", "time for one call; the slowest 2% are left out", labels)
    kept = [sorted(values)[: math.ceil(0.98 * len(values))] for *_, values in samples]
    x = _Scale((end for values in kept for end in (values[0], values[-1])), chart.left, WIDTH - _RIGHT)
    chart.x_ticks, step = x.ticks(duration), (WIDTH - _RIGHT - chart.left) / _BINS
    for y, (label, style, values), shown in zip(ys, samples, kept, strict=True):
        bins = [int((x(value) - chart.left) / step) for value in shown]
        counts = [bins.count(index) for index in range(bins[0], bins[-1] + 1)]
        half = [
            (chart.left + step * (bins[0] + i + edge), 0.42 * _ROW * n / max(counts))
            for i, n in enumerate(counts)
            for edge in (0, 1)
        ]
        outline = [(round(at, 1), round(y + side * reach, 1)) for side in (-1, 1) for at, reach in half[::-side]]
        median = statistics.median_high(values)
        title = f"{label}: {len(values)} samples, median {duration(median)}"
        chart.marks += [Mark(f"area {style}", tuple(outline), title), Mark(style, ((x(median), y),), title)]
    return chart


def stages(caption: str, some: Sequence[tuple[str, float, float | None]], style: str) -> Chart:
    """Each is a name, and its seconds now and earlier."""
    chart, ys = _rows(caption, "time for one call", [point[0] for point in some])
    longest = max(seconds or 0 for _, *both in some for seconds in both) or 1
    x = _Scale([0, longest], chart.left, WIDTH - _RIGHT, log=False, least_margin=0)
    chart.x_ticks = x.ticks(lambda value: duration(value) if value else "0")
    is_paired = any(earlier is not None for *_, earlier in some)
    chart.legend = [(style, "now"), ("earlier", "earlier")] * is_paired
    for y, (name, now, earlier) in zip(ys, some, strict=True):
        for seconds, own, shift, when in ((now, style, -4 * is_paired, "now"), (earlier, "earlier", 4, "earlier")):
            if seconds:
                ends = ((x(0), y + shift), (x(seconds), y + shift))
                chart.marks.append(Mark(f"bar {own}", ends, f"{name}: {duration(seconds)} {when}"))
    return chart


def variants(name: str, some: Sequence[tuple[str, dict[str, float]]]) -> Iterator[Chart]:
    """Each is a label, and seconds by role. Many make several charts, which all have the same axis."""
    everything = [seconds for _, by_role in some for seconds in by_role.values()]
    for start in range(0, len(some), _MOST_ROWS):
        own = some[start : start + _MOST_ROWS]
        which = f"Variants {start + 1} to {start + len(own)}" if len(own) < len(some) else f"The {len(own)} variants"
        chart, ys = _rows(f"{which} of {name}", "time for one call", [label for label, _ in own])
        x = _Scale(everything, chart.left, WIDTH - _RIGHT)
        chart.x_ticks = x.ticks(duration)
        chart.legend = [(role, role) for role in dict.fromkeys(role for _, by_role in own for role in by_role)]
        for y, (label, by_role) in zip(ys, own, strict=True):
            # A little apart, since tuned is often manual's own.
            for shift, (role, seconds) in zip((-2, 2), by_role.items(), strict=False):
                chart.marks.append(Mark(role, ((x(seconds), y + shift),), f"{label}, {role}: {duration(seconds)}"))
        yield chart


def _plot(
    caption: str, x_title: str, xs: Iterable[float], ys: Iterable[float], *, log_x: bool
) -> tuple[Chart, _Scale, _Scale]:
    chart = Chart(caption, _PLOT_HEIGHT, 64, x_title)
    return chart, _Scale(xs, chart.left, WIDTH - _RIGHT, log=log_x), _Scale(ys, chart.bottom, _TOP)


def search_progress(points: Sequence[tuple[float, float]], manual_seconds: float | None) -> Chart:
    """Each point is seconds of search, and the best time by then."""
    times = [time for _, time in points] + ([manual_seconds] if manual_seconds else [])
    chart, x, y = _plot("Best time against search time", "seconds of search", [0, points[-1][0]], times, log_x=False)
    chart.x_ticks, chart.y_ticks = x.ticks(lambda value: f"{value:g}"), y.ticks(duration)
    steps = [
        (x(at), y(time)) for index, (at, _) in enumerate(points) for _, time in points[max(0, index - 1) : index + 1]
    ]
    chart.marks = [Mark("line tuned", tuple(steps))] * (len(steps) > 1)
    chart.marks += [Mark("tuned", ((x(at), y(time)),), f"{duration(time)} after {at:.0f} s") for at, time in points]
    chart.legend = [("tuned", "the search's best")]
    if manual_seconds:
        chart.marks.append(Mark("line manual", ((chart.left, y(manual_seconds)), (WIDTH - _RIGHT, y(manual_seconds)))))
        chart.legend.append(("manual", "manual"))
    return chart


def history(series: dict[str, list[tuple[str, str, float]]]) -> Chart:
    """By role, each point's date, commit and seconds."""
    commits = dict(sorted((date, commit) for points in series.values() for date, commit, _ in points))
    dates, times = list(commits), [time for points in series.values() for *_, time in points]
    x_title = "each is placed by its race with the one before"
    chart, x, y = _plot("History across commits", x_title, [0.5, len(dates) + 0.5], times, log_x=False)
    labelled = range(len(dates) - 1, -1, -math.ceil(len(dates) / _MOST_TICKS))
    chart.x_ticks, chart.y_ticks = [(x(index + 1), commits[dates[index]]) for index in labelled], y.ticks(duration)
    for role, points in series.items():
        placed = [(x(dates.index(date) + 1), y(time)) for date, _, time in points]
        chart.marks += [Mark(f"line {role}", tuple(placed))] * (len(placed) > 1)
        chart.marks += [
            Mark(role, (at,), f"{role} at {commit}: {duration(time)}")
            for at, (_, commit, time) in zip(placed, points, strict=True)
        ]
        chart.legend.append((role, role))
    return chart


def predictions(caption: str, points: Sequence[tuple[float, float, bool]]) -> Chart:
    """Each is measured seconds, predicted seconds, and whether it was held out of training."""
    everything = [value for *pair, _ in points for value in pair]
    chart, x, y = _plot(
        caption, "measured; the line is a perfect prediction", [point[0] for point in points], everything, log_x=True
    )
    chart.x_ticks, chart.y_ticks = x.ticks(duration), y.ticks(duration)
    ends = min(point[0] for point in points), max(point[0] for point in points)
    chart.marks = [Mark("rule", tuple((x(end), y(end)) for end in ends))]
    for measured, predicted, held_out in points:
        title = f"measured {duration(measured)}, predicted {duration(predicted)}"
        chart.marks.append(Mark("tuned" if held_out else "earlier", ((x(measured), y(predicted)),), title))
    chart.legend = [("tuned", "held out"), ("earlier", "trained on")]
    return chart
