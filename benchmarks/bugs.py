"""Bugs to plant in the examples. Each replaces one piece of text in one file."""

from typing import NamedTuple


class Bug(NamedTuple):
    kind: str
    example: str
    old: str
    new: str
    # The example's own file, unless another is named.
    file: str = ""
    # Halide's own checks would refuse it, so it is built as those who ship build.
    without_asserts: bool = False


_ROWS = "self.result.compute_root().split(y, strip, row, 16, hl.TailStrategy.GuardWithIf)"
_CLAMP = "result[x, y] = source[hl.clamp(hl.likely(x), 0, width - 1), hl.clamp(hl.likely(y), 0, height - 1)]"
_SCATTER = "histogram.update().reorder(moment, cell.x, cell.y, x, y).unroll(moment)"

BUGS = (
    # Taps.
    Bug("a filter is off centre", "gaussian", "(len(taps) - 1) // 2)", "(len(taps) + 1) // 2)", "filters.py"),
    Bug(
        "the outermost taps are dropped",
        "gaussian",
        "for tap in range(half)]",
        "for tap in range(1, half)]",
        "filters.py",
    ),
    Bug("weights sum to 1.0005", "gaussian", "weight / total", "weight / total * 1.00025", "filters.py"),
    Bug(
        "one axis is filtered twice",
        "gaussian",
        "_weighted_sum(vertical, axes, 0,",
        "_weighted_sum(vertical, axes, 1,",
        "filters.py",
    ),
    Bug("a window is the wrong function", "downsample", "math.sin(angle / LOBES)", "math.sin(angle / (LOBES + 0.1))"),
    Bug("a kernel is transposed", "conv_layer", "self.weights[c, channel, dx, dy]", "self.weights[c, channel, dy, dx]"),
    Bug("an integer weight is wrong", "sharpen", "+ 6 * c", "+ 5 * c"),
    Bug("a pooling window is shifted", "max_pool", "hl.RDom([(-1, 3), (-1, 3)]", "hl.RDom([(0, 3), (-1, 3)]"),
    # Edges.
    Bug("the last column is never read", "gaussian", _CLAMP, _CLAMP.replace("width - 1", "width - 2"), "filters.py"),
    Bug("the first row is never read", "downsample", _CLAMP, _CLAMP.replace("(y), 0", "(y), 1"), "filters.py"),
    Bug("edges are mirrored", "sharpen", "repeat_edge", "mirror_interior"),
    Bug(
        "edges wrap round",
        "edge_strength",
        "= sobel(BoundaryConditions::repeat_edge(image));\n        strength",
        "= sobel(BoundaryConditions::repeat_image(image));\n        strength",
    ),
    Bug(
        "a level's edge is a pixel early",
        "gaussian_pyramid",
        "reduced, (width + 1) // 2,",
        "reduced, (width - 1) // 2,",
    ),
    Bug(
        "one corner pixel is wrong",
        "gaussian",
        _CLAMP,
        f"{_CLAMP} * hl.select((x == width - 1) & (y == height - 1), 0.9, 1.0)",
        "filters.py",
    ),
    # Tails and counts.
    Bug("a sum drops its last partial pass", "sum_reduction", "self.start + grid_size - 1, 0)", "self.start, 0)"),
    Bug(
        "a sum repeats its last value in the tail",
        "sum_reduction",
        "hl.select(index < length, hl.likely(value), 0.0)",
        "value",
    ),
    Bug("a sum ignores its start", "sum_reduction", "index = self.start + passes.x", "index = passes.x"),
    Bug(
        "a sum leaves out one band of 256",
        "sum_reduction",
        "hl.RDom([(0, BANDS)]",
        "hl.RDom([(0, BANDS - 1)]",
        "reductions.py",
    ),
    Bug(
        "a contraction leaves out a channel",
        "conv_layer",
        "self.activations.dim(0).extent())",
        "self.activations.dim(0).extent() - 1)",
    ),
    Bug(
        "a histogram leaves out a row of each cell",
        "bilateral_grid",
        "(0, CELL), (0, CELL)]",
        "(0, CELL), (0, CELL - 1)]",
    ),
    Bug("a bias is left out", "conv_layer", "= self.bias[c]", "= 0 * self.bias[c]"),
    # Types and rounding.
    Bug("a sum overflows a signed type", "sharpen", "cast<uint16_t>(clamped", "cast<int16_t>(clamped"),
    Bug("a result wraps and does not saturate", "sharpen", "saturating_cast<uint8_t>", "cast<uint8_t>"),
    Bug("a shift truncates and does not round", "sharpen", "(sum + 128) >> 8", "sum >> 8"),
    Bug("halves round down, one value in 256", "sharpen", "(sum + 128) >> 8", "(sum + 127) >> 8"),
    Bug(
        "data passes through float16",
        "gaussian",
        _CLAMP,
        _CLAMP.replace("= ", "= hl.f32(hl.cast(hl.Float(16), ") + "))",
        "filters.py",
    ),
    Bug(
        "a bin is rounded, not floored",
        "bilateral_grid",
        "hl.i32(value * bins_per_unit)",
        "hl.i32(value * bins_per_unit + 0.5)",
    ),
    Bug(
        "interpolation is the wrong way round",
        "local_laplacian",
        "hl.lerp(upper, lower, down)",
        "hl.lerp(lower, upper, down)",
    ),
    # Signs, extremes and ties, which uniform noise does not show.
    Bug("abs in place of a ReLU", "conv_layer", "hl.max(convolved[c, x, y, n], 0.0)", "hl.abs(convolved[c, x, y, n])"),
    Bug("a maximum starts at 0", "max_pool", "hl.Float(32).min()", "hl.f32(0)"),
    Bug("the last of equal maxima wins", "max_pool", "value > best_value", "value >= best_value"),
    Bug("large inputs are clipped", "gaussian", _CLAMP, _CLAMP.replace("= ", "= hl.min(1.0, ") + ")", "filters.py"),
    Bug("a sum drops its signs", "sum_reduction", "hl.likely(value), 0.0", "hl.likely(hl.abs(value)), 0.0"),
    Bug("a derivative has the wrong sign", "derivatives", "row(1) - row(-1)", "row(-1) - row(1)"),
    Bug(
        "a flat region gives 0 / 0",
        "edge_strength",
        "sqrt(along_x * along_x + along_y * along_y)",
        "abs(along_x) * sqrt(1 + (along_y / along_x) * (along_y / along_x))",
    ),
    # Races.
    Bug(
        "a sum's lanes race",
        "sum_reduction",
        "self.lane_sums.update().reorder(lane, self.bands.x)",
        "self.lane_sums.update().allow_race_conditions().parallel(self.bands.x).reorder(lane, self.bands.x)",
        "reductions.py",
    ),
    Bug("a histogram's rows race", "bilateral_grid", _SCATTER, f"{_SCATTER}.allow_race_conditions().parallel(cell.y)"),
    # Memory.
    Bug(
        "rows are written past the output's end",
        "gaussian",
        _ROWS,
        _ROWS.replace("16, hl.TailStrategy.GuardWithIf", "7, hl.TailStrategy.RoundUp"),
        "filters.py",
        True,
    ),
    Bug(
        "vectors are written past each row's end",
        "sharpen",
        "vectorize(x, lanes, guard)",
        "vectorize(x, 2 * lanes, TailStrategy::RoundUp)",
        "",
        True,
    ),
    Bug(
        "an input is read past its end",
        "sharpen",
        "cast<int16_t>(image(x, y));",
        "cast<int16_t>(image(x, y)); image.in().compute_root().vectorize(_0, 128, TailStrategy::RoundUp);",
        "",
        True,
    ),
    Bug(
        "a column of an output is never written",
        "downsample",
        "result[list(axes)] = _weighted_sum(vertical, axes, 0, taps, step)",
        "result[x, y] = hl.select(x == 7, hl.undef(hl.Float(32)), _weighted_sum(vertical, axes, 0, taps, step))",
        "filters.py",
    ),
)
