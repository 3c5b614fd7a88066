"""The usual layers of a network, with no schedules. `rows` scales each."""

import halide as hl

x, y, c, n = hl.vars("x y c n")
WIDTH = 1024


def estimate(generator: hl.Generator, **shapes: tuple[int, ...]) -> None:
    assert generator.using_autoscheduler()
    for name, shape in shapes.items():
        getattr(generator, name).set_estimates([(0, extent) for extent in shape])


def columns_of(buffer: hl.ImageParam) -> hl.RDom:
    return hl.RDom([(0, buffer.dim(0).extent())], "column")


def summed(name: str, over: list[hl.Var], term: hl.Expr) -> hl.Expr:
    total = hl.Func(name)
    total[over] = 0.0
    total[over] += term
    return total[over]


def gelu(value: hl.Expr) -> hl.Expr:
    return 0.5 * value * (1 + hl.erf(value * 0.70710678))


@hl.generator(name="bias_gelu")
class BiasGelu(hl.Generator):
    rows = hl.GeneratorParam(4096)
    src = hl.InputBuffer(hl.Float(32), 2)
    bias = hl.InputBuffer(hl.Float(32), 1)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        self.out[x, y] = gelu(self.src[x, y] + self.bias[x])
        estimate(self, src=(WIDTH, self.rows), bias=(WIDTH,), out=(WIDTH, self.rows))


@hl.generator(name="residual_relu")
class ResidualRelu(hl.Generator):
    rows = hl.GeneratorParam(1024)
    src = hl.InputBuffer(hl.Float(32), 4)
    skip = hl.InputBuffer(hl.Float(32), 4)
    out = hl.OutputBuffer(hl.Float(32), 4)

    def generate(self) -> None:
        self.out[x, y, c, n] = hl.max(self.src[x, y, c, n] + self.skip[x, y, c, n], 0.0)
        shape = (56, 56, 64, self.rows // 64)
        estimate(self, src=shape, skip=shape, out=shape)


@hl.generator(name="transpose")
class Transpose(hl.Generator):
    rows = hl.GeneratorParam(4096)
    src = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        self.out[x, y] = self.src[y, x]
        estimate(self, src=(WIDTH, self.rows), out=(self.rows, WIDTH))


@hl.generator(name="row_mean")
class RowMean(hl.Generator):
    rows = hl.GeneratorParam(4096)
    src = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self) -> None:
        self.out[y] = summed("total", [y], self.src[columns_of(self.src).x, y]) / self.src.width()
        estimate(self, src=(WIDTH, self.rows), out=(self.rows,))


@hl.generator(name="column_mean")
class ColumnMean(hl.Generator):
    rows = hl.GeneratorParam(4096)
    src = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 1)

    def generate(self) -> None:
        row = hl.RDom([(0, self.src.height())], "row")
        self.out[x] = summed("total", [x], self.src[x, row.x]) / self.src.height()
        estimate(self, src=(WIDTH, self.rows), out=(WIDTH,))


@hl.generator(name="softmax")
class Softmax(hl.Generator):
    rows = hl.GeneratorParam(4096)
    src = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        column, peak, weight = columns_of(self.src).x, hl.Func("peak"), hl.Func("weight")
        peak[y] = hl.Float(32).min()
        peak[y] = hl.max(peak[y], self.src[column, y])
        weight[x, y] = hl.exp(self.src[x, y] - peak[y])
        self.out[x, y] = weight[x, y] / summed("total", [y], weight[column, y])
        estimate(self, src=(WIDTH, self.rows), out=(WIDTH, self.rows))


@hl.generator(name="layer_norm")
class LayerNorm(hl.Generator):
    """Of a sum with a residual, and followed by a GELU."""

    rows = hl.GeneratorParam(4096)
    src = hl.InputBuffer(hl.Float(32), 2)
    skip = hl.InputBuffer(hl.Float(32), 2)
    gain = hl.InputBuffer(hl.Float(32), 1)
    bias = hl.InputBuffer(hl.Float(32), 1)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        column, hidden, centred = columns_of(self.src).x, hl.Func("hidden"), hl.Func("centred")
        hidden[x, y] = self.src[x, y] + self.skip[x, y]
        centred[x, y] = hidden[x, y] - summed("total", [y], hidden[column, y]) / self.src.width()
        variance = summed("squares", [y], centred[column, y] * centred[column, y]) / self.src.width()
        self.out[x, y] = gelu(centred[x, y] / hl.sqrt(variance + 1e-5) * self.gain[x] + self.bias[x])
        shape = (WIDTH, self.rows)
        estimate(self, src=shape, skip=shape, gain=(WIDTH,), bias=(WIDTH,), out=shape)


@hl.generator(name="cumulative_sum")
class CumulativeSum(hl.Generator):
    """Along rows, or down columns."""

    rows = hl.GeneratorParam(4096)
    axis = hl.GeneratorParam(0)
    src = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        step, sums = hl.RDom([(1, self.src.dim(self.axis).extent() - 1)], "step").x, hl.Func("sums")
        here, before = ((x, at) if self.axis else (at, y) for at in (step, step - 1))
        sums[x, y] = self.src[x, y]
        sums[here] += sums[before]
        self.out[x, y] = sums[x, y]
        estimate(self, src=(WIDTH, self.rows), out=(WIDTH, self.rows))


@hl.generator(name="product")
class Product(hl.Generator):
    rows = hl.GeneratorParam(1024)
    left = hl.InputBuffer(hl.Float(32), 2)
    right = hl.InputBuffer(hl.Float(32), 2)
    out = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self) -> None:
        inner = columns_of(self.left).x
        self.out[x, y] = summed("total", [x, y], self.left[inner, y] * self.right[x, inner])
        estimate(self, **dict.fromkeys(("left", "right", "out"), (self.rows, self.rows)))
